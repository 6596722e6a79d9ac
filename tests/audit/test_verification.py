import pytest
from sqlalchemy import select

from tercet import InvalidInput, TercetError
from tercet_server.sessions.tables import entries, holdings, sessions
from tercet_server.storage.texts import texts

# The story's entries: 1 is a message, 2 its context and 3 the reply, and so on up to 15.


def entry(session, number):
    return entries.c.session_id == session.id, entries.c.number == number


def text_of(session, number):
    return texts.c.id == select(entries.c.text_id).where(*entry(session, number)).scalar_subquery()


def shown(source):
    return texts.c.id.in_(select(holdings.c.text_id).where(holdings.c.source == source))


def row(session):
    return sessions.update().where(sessions.c.id == session.id)


TAMPERINGS = {
    "details": (5, lambda s: entries.update().where(*entry(s.session, 5)).values(details="{}")),
    "time": (4, lambda s: entries.update().where(*entry(s.session, 4)).values(time=s.added)),
    "blame": (5, lambda s: entries.update().where(*entry(s.session, 5)).values(agent="someone")),
    "gap": (7, lambda s: entries.delete().where(*entry(s.session, 7))),
    "tail": (15, lambda s: entries.delete().where(*entry(s.session, 15))),
    "hidden": (6, lambda s: entries.update().where(*entry(s.session, 6)).values(live=False)),
    "message": (3, lambda s: texts.update().where(text_of(s.session, 3)).values(body=b'{"role":"user"}')),
    "record": (5, lambda s: texts.update().where(text_of(s.session, 5)).values(body=b"x")),
    "lost text": (3, lambda s: texts.delete().where(text_of(s.session, 3))),
    "emptied": (3, lambda s: texts.update().where(text_of(s.session, 3)).values(body=None)),
    "false erasure": (3, lambda s: texts.update().where(text_of(s.session, 3)).values(body=None, erasure="era_x")),
    "system text": (8, lambda s: texts.update().where(shown(s.rule)).values(body=b'"Drop the old tables"')),
    "emptied note": (5, lambda s: texts.update().where(shown(s.note)).values(body=None)),
    "made-up erasure": (5, lambda s: texts.update().where(shown(s.note)).values(body=None, erasure="era_x")),
    "holdings": (8, lambda s: holdings.update().where(holdings.c.source == s.rule).values(text_id=None)),
    "agent": (1, lambda s: row(s.session).values(agent="someone")),
    "short row": (13, lambda s: row(s.session).values(length=12)),
    "head": (None, lambda s: row(s.session).values(head=3)),
    "no row": (None, lambda s: sessions.delete().where(sessions.c.id == s.session.id)),
}


@pytest.mark.parametrize("name", TAMPERINGS)
def test_the_first_fault_is_named(story, memory, tamper, name):
    number, statement = TAMPERINGS[name]
    tamper(statement(story))
    result = memory.verify(story.session)
    assert (result.ok, result.broken_at) == (False, number), result
    assert [(r.id, r.ok) for r in memory.verify_all()] == [(story.session.id, False), (story.task.id, True)]


def test_sound_chains_verify_through_any_earlier_head(story, memory, tamper):
    kept = memory.verify(story.session)
    assert (kept.ok, kept.length, kept.head) == (True, 15, memory.find_sessions()[0].head)
    story.session.rewind("m6")
    story.session.assemble([{"role": "user", "content": "again"}])
    assert memory.verify(story.session, kept.head).ok
    assert not memory.verify(story.session, "another head").ok
    assert memory.verify(memory.session("empty")).ok
    assert [result.id for result in memory.verify_all(subject="ann")] == [story.session.id]
    tamper(entries.update().where(*entry(story.session, 9)).values(live=True))
    assert memory.verify(story.session).broken_at == 9
    with pytest.raises(InvalidInput):
        memory.verify(story.rule)


def test_only_a_kept_head_shows_a_neat_cut_or_a_removal(story, memory, tamper):
    heads = {result.id: result.head for result in memory.verify_all()}
    story.task.set_fact("later", 1)
    assert all(result.ok for result in memory.verify_all(heads))
    tamper(row(story.session).values(length=14, hash=memory.transcript(story.session)[13].hash, head=13, version=13))
    tamper(entries.delete().where(*entry(story.session, 15)))
    assert memory.verify(story.session).ok
    assert [result.id for result in memory.verify_all(heads) if not result.ok] == [story.session.id]
    tamper(entries.delete().where(entries.c.session_id == story.session.id))
    tamper(sessions.delete().where(sessions.c.id == story.session.id))
    assert [result.problem for result in memory.verify_all(heads) if not result.ok] == ["The whole chain is missing."]


def test_damage_is_never_shown_as_an_erasure(story, memory, tamper):
    tamper(texts.update().where(text_of(story.session, 3)).values(body=b"{"))
    assert [entry.text for entry in memory.transcript(story.session)][2:4] == ["[damaged]", "two"]
    tamper(texts.update().where(text_of(story.session, 2)).values(body=None))
    with pytest.raises(TercetError, match="audit verify"):
        memory.explain(story.ids[0])
