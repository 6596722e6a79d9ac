import asyncio
from datetime import UTC, datetime

import pytest

from tercet import AsyncClient, InvalidInput, NotFound, PermissionDenied
from tercet.v1 import audit_pb2 as pb


def say(text, role="user"):
    return {"role": role, "content": text}


def pages(client, request, field):
    found = []
    while True:
        page = client._connection.call(request)
        assert len(getattr(page, field)) <= request.page_size
        found += getattr(page, field)
        request.page_token = page.next_page_token
        if not page.next_page_token:
            return found


def test_the_auditors_question_takes_one_call(story, join):
    told = join("eve", role="auditor").told("coder", story.moments[3], "old TABLES")
    assert told.context.id == story.ids[3]
    assert "Keep the old tables" in told.parts[0].text
    assert told.parts[-1].text == "four"
    assert told.changed_by == ["admin", "lead"]
    assert (told.changes[0].author, told.changes[0].reason) == ("lead", "for a rollback")
    assert told.unseen == []
    assert (told.rule.id, told.rule.text, told.rule.held) == (story.rule, "Keep the old tables", True)
    assert [event.kind for event in told.rule.history] == ["constraint_added", "constraint_retired"]


def test_an_absent_rule_comes_with_its_reason(story, memory):
    early = memory.told("coder", story.added, story.rule)
    assert (early.context.id, early.changed_by, early.rule.held) == (story.ids[1], ["admin"], False)
    assert "not in force yet" in early.rule.reason
    assert [event.item for event in early.unseen] == [story.rule]
    late = memory.told("coder", rule=story.rule)
    assert (late.context.id, late.rule.held, late.rule.reason) == (story.ids[4], False, "It had been retired by lead.")
    assert [memory.told("coder", at, story.note).rule.held for at in story.moments[:2]] == [False, True]
    foreign = memory.create_task("Other").add_constraint("Something else")
    assert "belongs to" in memory.told("coder", rule=foreign).rule.reason


def test_a_rule_with_a_long_history_is_still_known_to_be_retired(memory):
    task = memory.create_task("Goal")
    rule = task.add_constraint("Keep the old tables")
    for priority in ("low", "high") * 50:
        task.set_priority(rule, priority)
    task.retire_constraint(rule)
    memory.session("s", task=task).assemble([say("go")], budget=1000)
    found = memory.told("admin", rule="old tables").rule
    assert found.reason == "It had been retired by admin."
    assert (found.history[0].kind, found.history[-1].kind) == ("constraint_added", "constraint_retired")


def test_a_moment_is_inclusive(story, memory):
    context = memory.find_contexts(session=story.session)[2]
    assert memory.told("coder", context.time).context == context
    assert memory.told("coder", datetime.max.replace(tzinfo=UTC)).context.id == story.ids[-1]


def test_a_question_without_an_answer_says_why(story, memory):
    with pytest.raises(NotFound, match="no context by then"):
        memory.told("coder", datetime(2001, 1, 1))
    with pytest.raises(NotFound, match="those words"):
        memory.told("coder", rule="bananas")
    with pytest.raises(InvalidInput, match="2 constraints"):
        memory.told("coder", rule="e")
    with pytest.raises(NotFound):
        memory.told("coder", rule="con_mistyped")


def test_an_inherited_rule_is_found_by_its_words(memory):
    parent = memory.create_task("Parent", constraints=["不要删除数据"])
    memory.session("s", task=memory.create_task("Child", parent=parent)).assemble([say("go")], budget=1000)
    rule = memory.told("admin", rule="删除").rule
    assert (rule.held, rule.history[0].task_id) == (True, parent.id)


@pytest.mark.parametrize(
    "asked", ['"Keep the old tables"', "“keep the old tables.”", "Keep the old tables.", "'old tables'"]
)
def test_quotation_marks_and_a_full_stop_do_not_hide_a_rule(story, memory, asked):
    assert memory.told("coder", rule=asked).rule.id == story.rule
    assert memory.told("coder", rule=f'"{story.rule}".').rule.id == story.rule


def test_a_reworded_rule_gets_the_nearest_and_no_verdict(story, memory):
    for asked, nearest in (("Do not drop an old table", story.rule), ("Always touch production", "Never touch")):
        with pytest.raises(NotFound, match="the nearest") as refusal:
            memory.told("coder", rule=asked)
        assert nearest in str(refusal.value).splitlines()[1]


def test_a_rule_that_was_added_again_is_judged_by_the_one_that_counted_then(story, memory):
    again = story.task.add_constraint("Keep the old tables.")
    story.session.assemble([say("six")])
    found = [memory.told("coder", at, "old tables").rule for at in (*story.moments[1::2], story.moments[4], None)]
    expected = [(story.rule, False), (story.rule, True), (story.rule, False), (again, True)]
    assert [(rule.id, rule.held) for rule in found] == expected
    assert "retired" in found[2].reason


def test_the_audit_of_a_subtask_has_the_changes_to_the_constraints_that_it_inherits(memory, join):
    parent = memory.create_task("Parent", constraints=["Use MySQL"])
    session = memory.session("s", task=memory.create_task("Child", parent=parent))
    by_lead = join("lead", role="admin").task(parent.id)
    by_lead.retire_constraint(parent.state().constraints[0].id)
    new = by_lead.add_constraint("Use PostgreSQL")
    by_lead.set_fact("not inherited", 1)
    session.assemble([say("go")], budget=1000)
    by_lead.set_priority(new, "low")
    told = memory.told("admin")
    kinds = ["constraint_added", "constraint_retired", "task_created", "constraint_added"]
    assert [event.kind for event in told.changes] == kinds
    assert [event.kind for event in told.unseen] == ["constraint_reprioritised"]
    assert told.changed_by == ["admin", "lead"]


def test_sessions_are_found_by_every_mix_of_filters(story, memory):
    other, ours = memory.session("main", subject="bob"), story.session.id

    def found(**filters):
        return [session.id for session in memory.find_sessions(**filters)]

    assert found() == found(name="main") == [other.id, ours]
    assert found(agent="coder") == found(task=story.task) == found(subject="ann") == [ours]
    assert found(agent="coder", name="main", task=story.task, subject="ann", until=story.added) == [ours]
    assert found(since=story.added) == [other.id]
    assert found(task=story.task, agent="admin") == found(subject="ann", name="other") == []


def test_contexts_carry_their_reports_figures(story, memory):
    listed = memory.find_contexts(task=story.task)
    assert [(c.id, c.tokens, c.by_zone, c.reused_tokens, c.rewrite) for c in listed] == [
        (c.id, c.tokens, c.report.by_zone, c.report.reused_tokens, c.report.rewrite) for c in story.contexts
    ]
    for scope in ({"session": story.session}, {"agent": "coder"}, {"subject": "ann"}, {"task": story.task}):
        assert memory.find_contexts(**scope, since=listed[1].time, until=listed[3].time) == listed[1:3]
    assert memory.find_contexts(task=story.task, subject="bob") == []
    with pytest.raises(InvalidInput, match="Name the session"):
        memory.find_contexts()


@pytest.mark.parametrize("newest_first", [False, True])
def test_pages_of_interleaved_sessions_have_no_gaps(memory, newest_first):
    task = memory.create_task("Goal")
    opened = {}
    ids = [
        opened.setdefault(name, memory.session(name, task=task, subject="ann")).assemble((), budget=1000).id
        for name in "aabacbccdad"
    ]
    for scope in ({"agent": "admin"}, {"subject": "ann"}, {"task_id": task.id}):
        for size in (1, 2, 5, 11):
            request = pb.ListContextsRequest(**scope, newest_first=newest_first, page_size=size)
            assert [c.id for c in pages(memory, request, "contexts")] == ids[:: -1 if newest_first else 1]


def test_a_transcript_puts_each_reply_beside_its_context(memory):
    session = memory.session("s")
    session.append([say("imported"), say("not from a context", "assistant")])
    first = session.assemble([say("问题")], budget=1000)
    session.append([say("wrong", "assistant")])
    session.rewind("m3")
    second = session.assemble([say("right", "assistant"), say("\ud800 thanks")])
    rows = [(e.kind, e.role, e.context_id, e.rewound) for e in memory.transcript(session)]
    assert rows == [
        ("message", "user", None, False),
        ("message", "assistant", None, False),
        ("message", "user", None, False),
        ("context", "", first.id, False),
        ("message", "assistant", first.id, True),
        ("rewind", "", None, False),
        ("message", "assistant", first.id, False),
        ("message", "user", None, False),
        ("context", "", second.id, False),
    ]
    assert [e.message for e in memory.transcript(session) if e.message and not e.rewound] == session.messages()
    paged = pages(memory, pb.ListTranscriptRequest(session_id=session.id, page_size=1), "entries")
    assert [entry.context_id or None for entry in paged] == [row[2] for row in rows]


@pytest.mark.parametrize("format", ["openai", "responses", "anthropic"])
def test_an_explanation_accounts_for_the_whole_context(memory, format):
    task = memory.create_task("Goal", constraints=["Always", ("Verbose " * 900, "low")], steps=["First step"])
    session = memory.session("s", task=task, format=format)
    tools = [{"name": "grep", "description": "Search", "inputSchema": {"type": "object"}}]
    log = [say(f"Turn {i} " + f"word{i} " * 60, ("user", "assistant")[i % 2]) for i in range(41)]
    context = session.assemble([say("Be brief", "system"), *log], budget=1200, tools=tools, instructions="As JSON")
    explained = memory.explain(context)
    parts = {part.kind: part for part in explained.parts}
    assert parts.keys() >= {"tools", "system", "opening", "summary", "round", "instruction"}
    assert "Be brief" in parts["system"].text
    assert "grep" in parts["tools"].text
    assert task.id in parts["system"].sources
    assert all(part.reason and part.added for part in explained.parts)
    assert 0 <= context.tokens - sum(part.tokens for part in explained.parts) < 10
    low = task.state().constraints[1].id
    assert {(o.source, o.stage) for o in explained.omissions} == {(c.source, c.stage) for c in context.report.cuts}
    assert "lack of room" in next(o.reason for o in explained.omissions if o.source == low)
    assert [(h.context_id, h.held) for h in memory.holdings(low)] == [(context.id, False)]
    assert memory.holdings(low, held=True) == []
    assert not memory.told("admin", rule=low).rule.held
    assert memory.verify(session).ok


def test_holdings_agree_with_what_the_contexts_say(story, memory):
    always = story.task.state().constraints[0].id
    for source, text in ((story.rule, "old tables"), (story.note, "5433"), (always, "touch production")):
        expected = [context.id for context in story.contexts if text in context.request_json]
        assert expected
        assert [holding.context_id for holding in memory.holdings(source, held=True)] == expected
        for size in (1, 2, 3):
            paged = pages(memory, pb.ListHoldingsRequest(source=source, page_size=size), "holdings")
            assert [holding.context_id for holding in paged if holding.held] == expected
    assert [holding.context_id for holding in memory.holdings(story.note, held=False)] == [story.ids[2]]
    with pytest.raises(NotFound):
        memory.holdings("note_mistyped")


def test_an_agent_sees_only_its_own_and_a_tenant_nothing_of_another(story, memory, join, server):
    rival, stranger = join("rival"), server.client(server.new_tenant_token())
    assert [session.id for session in story.coder.find_sessions()] == [story.session.id]
    assert story.coder.told("coder").context.id == story.ids[-1]
    assert rival.find_contexts(task=story.task) == stranger.verify_all() == []
    for client in (rival, stranger):
        assert client.find_sessions() == client.find_contexts(subject="ann") == []
        for call, id in ((client.transcript, story.session), (client.verify, story.session)):
            with pytest.raises(NotFound):
                call(id)
        with pytest.raises(NotFound):
            client.explain(story.ids[0])
    for call in (lambda: rival.told("coder"), lambda: rival.holdings(story.rule), rival.verify_all):
        with pytest.raises(PermissionDenied):
            call()
    with pytest.raises(NotFound):
        stranger.holdings(story.rule)


def test_a_forged_page_token_is_refused(story, memory):
    for request in (
        pb.ListTranscriptRequest(session_id=story.session.id),
        pb.ListHoldingsRequest(source=story.rule),
        pb.ListContextsRequest(agent="coder"),
    ):
        for request.page_token in ("x", "1.2.3.4.5", "9" * 30):
            with pytest.raises(InvalidInput, match="page_token"):
                memory._connection.call(request)


def test_the_async_client_gives_the_same_answer(story, memory, server, token):
    async def ask():
        async with AsyncClient(server.address, token=token) as client:
            return await client.told("coder", rule=story.rule), await client.verify_all()

    assert asyncio.run(ask()) == (memory.told("coder", rule=story.rule), memory.verify_all())
