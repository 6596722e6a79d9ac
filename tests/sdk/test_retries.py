"""Writes that are repeated, cancelled or late."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

import provider
import talk
from talk import assistant, user
from tercet import AsyncClient, Conflict
from tercet.v1 import sessions_pb2 as pb
from tercet_server.storage import schema


@pytest.mark.parametrize("added", [[], [user("c")]])
def test_a_cancelled_write_that_arrives_late_is_refused(server, token, memory, monkeypatch, added):
    history, delayed = [user("a"), assistant("b")], []

    async def never_answered(request):
        delayed.append(request)
        await asyncio.Event().wait()

    async def main():
        async with AsyncClient(server.address, token=token) as client:
            session = await client.session("s")
            await session.append(history=history)
            with monkeypatch.context() as patched:
                patched.setattr(client._connection, "call", never_answered)
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(session.assemble(history=[user("edited")], budget=1000), 0.01)
            await session.append(history=history + added)

    asyncio.run(main())
    with pytest.raises(Conflict, match="given up"):
        memory._connection.call(delayed[0])
    assert memory.session("s").messages() == history + added


def test_a_key_repeated_after_a_rewind_is_a_conflict(memory):
    session = memory.session("s")
    [first] = session.append([user("a")], key="kept")
    session.assemble([assistant("b"), user("c")], budget=1000, key="undone")
    session.rewind(first)
    for write in (session.assemble, session.append):
        with pytest.raises(Conflict, match="rewind"):
            write([assistant("b"), user("c")], key="undone")
    assert session.append([user("a")], key="kept") == [first]
    assert session.messages() == [user("a")]


def test_a_key_repeated_with_other_options_stores_once_and_heeds_them(memory):
    session, sent = memory.session("s"), [user("Go"), *talk.round("openai", 1, talk.prose(1500))]
    large = session.assemble(sent, budget=20_000, key="turn")
    small = session.assemble(sent, budget=1000, key="turn")
    assert small.report.tokens <= 1000 < large.report.tokens
    assert "tools" in session.assemble(sent, budget=20_000, tools=[talk.tool("fetch")], key="turn").request
    assert session.assemble(sent, budget=20_000, key="turn") == large
    assert session.messages() == sent


def test_a_key_repeated_after_an_erasure_gives_a_context_without_the_message(memory):
    session, sent = memory.session("s"), [user("My code is 4711"), assistant("Yes"), user("Go")]
    session.assemble(sent, budget=1000, key="turn")
    memory.erase(session=session, message="m1")
    again = session.assemble(sent, budget=1000, key="turn")
    assert ("4711" in again.request_json, again.messages[-1]) == (False, user("Go"))


@pytest.mark.parametrize("max_output", [500, 5000, 16_384])
@pytest.mark.parametrize("shown", [False, True])
def test_a_retried_outcome_gives_the_same_result(memory, max_output, shown):
    session = memory.session("s")
    session.assemble([user("Write")], model="gpt-4o", max_output=max_output)
    reply = provider.reply("openai", provider.Say("Half", cut_off=True), {}, 1, 10)
    batch = pb.Batch(messages_json=json.dumps([reply]))
    request = pb.ReportOutcomeRequest(session_id=session.id, batch=batch, shown=shown, request_id="once")
    first, again = (memory._connection.call(request) for _ in range(2))
    assert first.HasField("context")
    assert again == first
    assert len(session.messages()) == 1 + len(first.stored.numbers)


def test_a_first_history_does_not_rewind_another_handles_messages(memory):
    one, other = memory.session("s"), memory.session("s")
    one.append([user("First")])
    for _ in range(2):
        with pytest.raises(Conflict, match="Another writer"):
            other.append(history=[user("Mine")])
    assert one.messages() == [user("First")]


def test_editing_the_last_message_under_a_changing_prompt_reads_no_old_message(server, memory):
    session, history = memory.session("s"), [user("Start")]
    for n in range(60):
        history += [*talk.round("openai", n, talk.prose(200, n)), assistant("Done"), user(f"Use port {8000 + n}.")]
        if n > 55:
            session.assemble(history=[talk.system(f"It is 10:{n}."), *history], budget=3000)
    old = "SELECT text_id FROM entries WHERE session_id = :id AND number = 4"
    server.rows(f"UPDATE texts SET body = NULL WHERE id = ({old})", id=session.id)  # Reading it would now fail.
    for minute in range(3):
        history[-1] = user(f"Use port {9000 + minute}.")
        context = session.assemble(history=[talk.system(f"It is 11:0{minute}."), *history], query="")
        assert (context.messages[0], context.messages[-1]) == (talk.system(f"It is 11:0{minute}."), history[-1])
    shown = talk.work(session, 20, start=100)[-1].request_json
    assert [port for port in ("8059", "9000", "9001", "9002") if f"port {port}" in shown] == ["9002"]


def test_editing_the_last_message_after_a_compaction_reads_no_old_message(server, memory):
    session, history = memory.session("s"), [user("Start")]
    for n in range(60):
        history += [*talk.round("openai", n, talk.prose(200, n)), assistant("Done"), user(f"Use port {8000 + n}.")]
        if n > 57:
            context = session.assemble(history=history, budget=3000, compact="now", query="")
    assert context.report.rewrite == "compaction"
    old = "SELECT text_id FROM entries WHERE session_id = :id AND number = 4"
    server.rows(f"UPDATE texts SET body = NULL WHERE id = ({old})", id=session.id)  # Reading it would now fail.
    edited = session.assemble(history=[*history[:-1], user("Use port 9000.")], query="")
    assert (edited.messages[-1], "port 8059" in edited.request_json) == (user("Use port 9000."), False)


def test_a_summary_that_arrives_after_its_note_was_erased_is_dropped(memory):
    note = memory.remember("The door code is 4711", space="team")
    context = memory.session("s", spaces=["team"]).assemble([user("What is the door code?")], budget=2000)
    assert list(context.report.notes) == [note]
    memory.erase(note=note)
    reply = json.dumps([assistant("The user asked what the door code is.")])
    request = pb.SubmitSummaryRequest(context_id=context.id, messages_json=reply)
    assert memory._connection.call(request) == pb.SubmitSummaryResponse()


def test_a_sessions_times_do_not_go_back_with_the_clock(server, memory):
    session = memory.session("s")
    session.assemble([user("One")], budget=1000)
    for table, column, key in (("sessions", "updated", "id"), ("entries", "time", "session_id")):
        server.rows(f"UPDATE {table} SET {column} = {column} + 600000000 WHERE {key} = :id", id=session.id)
    newest = session.assemble([assistant("Yes"), user("Two")])
    assert memory.told("admin").context.id == newest.id


def test_recorded_times_rise_while_the_clock_steps_back(monkeypatch):
    times = [schema.recorded_time()]
    monkeypatch.setattr(schema, "now", lambda: datetime.now(UTC) - timedelta(minutes=10))
    times += [schema.recorded_time(), schema.recorded_time()]
    assert times[0] < times[1] < times[2]
