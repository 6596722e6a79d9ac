import pytest
from sqlalchemy import select

from tercet_server.sessions.tables import entries
from tercet_server.storage.texts import texts


def test_an_erased_session_keeps_its_shape(story, memory):
    heads = {result.id: result.head for result in memory.verify_all()}
    before = memory.find_contexts(session=story.session)
    erasure = memory.erase(subject="ann").id
    assert [result.ok for result in memory.verify_all(heads)] == [True, True]
    assert [(s.id, s.erasure, s.subject) for s in memory.find_sessions()] == [(story.session.id, erasure, None)]
    after = memory.find_contexts(task=story.task)
    assert [(c.id, c.tokens, c.erasure) for c in after] == [(c.id, c.tokens, erasure) for c in before]
    messages = [entry for entry in memory.transcript(story.session) if entry.kind == "message"]
    assert {(entry.text, entry.message, entry.erasure) for entry in messages} == {("[erased]", None, erasure)}
    assert [part.text for part in memory.explain(story.ids[0]).parts] == ["[erased]"]
    assert [memory.told("coder", at, story.rule).rule.held for at in story.moments] == [False, False, True, True, False]


def test_an_erased_note_leaves_a_tombstone_in_its_contexts(story, memory):
    holdings = memory.holdings(story.note)
    memory.erase(note=story.note)
    assert memory.verify(story.session).ok
    assert memory.holdings(story.note) == holdings
    told = memory.told("coder", story.moments[1], story.note)
    assert (told.rule.held, told.rule.text) == (True, "[erased]")
    assert "5433" not in repr(told)


@pytest.mark.parametrize("format", ["openai", "responses", "anthropic"])
def test_an_erased_task_leaves_tombstones_in_its_contexts(memory, format):
    task = memory.create_task("Secret goal", steps=["Secret step"])
    rule = task.add_constraint("Secret rule")
    context = memory.session("s", task=task, format=format).assemble([{"role": "user", "content": "go"}], budget=900)
    memory.erase(task=task)
    assert [result.ok for result in memory.verify_all()] == [True, True]
    told = memory.told("admin", rule=rule, task=task)
    assert (told.context.id, told.rule.held, told.rule.text) == (context.id, True, "[erased]")
    assert [part.text for part in told.parts] == ["[erased]", "[erased]", "go"]
    assert "Secret" not in repr(told)


def test_a_real_erasure_does_not_cover_another_sessions_text(story, memory, tamper):
    erasure = memory.erase(note=story.note).id
    reply = select(entries.c.text_id).filter_by(session_id=story.session.id, number=3).scalar_subquery()
    tamper(texts.update().where(texts.c.id == reply).values(body=None, salt=None, erasure=erasure))
    assert memory.verify(story.session).broken_at == 3
