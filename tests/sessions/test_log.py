import functools
from concurrent.futures import ThreadPoolExecutor

import pytest

import rules
import talk
from servers import Server
from tercet import Conflict, InvalidInput, NotFound, PermissionDenied

DEEP = functools.reduce(lambda inner, _: [inner], range(100), [])


def test_a_session_resumes_with_its_stored_values_and_refuses_others(memory):
    task = memory.create_task("Ship it")
    first = memory.session("coder", task=task, spaces=["b", "a"], format="anthropic")
    again = memory.session("coder")
    assert (again.id, again.task_id, again.spaces, again.format) == (first.id, task.id, ["a", "b"], "anthropic")
    for other in ({"format": "openai"}, {"spaces": ["a"]}, {"task": memory.create_task("Another")}):
        with pytest.raises(Conflict, match="already exists with another"):
            memory.session("coder", **other)


@pytest.mark.parametrize(
    ("format", "message", "cause"),
    [
        ("openai", "hello", "must be an object"),
        ("openai", {"content": "x"}, "role"),
        ("openai", {"role": "user"}, "content"),
        ("openai", {"role": "user", "content": 7}, "content"),
        ("openai", {"role": "tool", "content": "x"}, "tool_call_id"),
        ("openai", {"role": "assistant", "tool_calls": [{"id": "a"}]}, "function"),
        ("openai", talk.calls("anthropic", ("a", "f", {}))[0], "another format"),
        ("openai", {"choices": []}, "message"),
        ("openai", {"role": "user", "content": "x", "tercet": {"category": "vibes"}}, "category"),
        ("openai", {"role": "user", "content": "x", "data": DEEP}, "nested"),
        ("openai", {"role": "user", "content": "x", "data": float("nan")}, "messages"),
        ("openai", {"role": "user", "content": object()}, "not JSON"),
        ("anthropic", {"role": "tool", "content": "x"}, "role"),
        ("anthropic", talk.user([{"type": "tool_use", "id": "a", "name": "f", "input": {}}]), "tool_use"),
        ("responses", {"type": "function_call", "name": "f"}, "arguments"),
    ],
)
def test_a_malformed_message_is_named_and_nothing_of_its_batch_is_stored(memory, format, message, cause):
    session = memory.session("coder", format=format)
    for write in (session.append, functools.partial(session.assemble, budget=1000)):
        with pytest.raises(InvalidInput, match=cause):
            write([talk.user("Fine."), message])
    assert session.messages() == []


def test_unknown_ids_are_not_found(memory):
    session = memory.session("coder")
    for look in (
        lambda: memory.replay("nope"),
        lambda: session.read("m9"),
        lambda: session.rewind("m9"),
        lambda: memory.session("x", task="nope"),
    ):
        with pytest.raises(NotFound):
            look()


def test_an_agent_reads_only_its_own_sessions_and_an_auditor_writes_none(join):
    context = join("coder").session("work").assemble([talk.user("Private.")], budget=500)
    assert join("reviewer").session("work").messages() == []
    with pytest.raises(NotFound):
        join("reviewer").replay(context.id)
    auditor = join("eve", role="auditor")
    assert auditor.replay(context.id) == context
    with pytest.raises(PermissionDenied):
        auditor.session("work")


def test_a_repeated_key_stores_once_even_from_a_new_handle(memory):
    first = memory.session("coder").assemble([talk.user("Once.")], budget=500, key="turn-1")
    session = memory.session("coder")
    assert session.assemble([talk.user("Once.")], budget=500, key="turn-1") == first
    assert session.append([talk.assistant("Yes.")], key="turn-2") == session.append(
        [talk.assistant("Yes.")], key="turn-2"
    )
    session.assemble([talk.assistant("Yes.")], key="turn-2")
    assert session.messages() == [talk.user("Once."), talk.assistant("Yes.")]
    with pytest.raises(Conflict, match="different write"):
        session.append([talk.user("Something else.")], key="turn-1")


def test_the_stale_one_of_two_writers_gets_a_conflict(memory):
    one, other = memory.session("coder"), memory.session("coder")
    one.append([talk.user("First.")])
    with pytest.raises(Conflict, match="Another writer"):
        other.append([talk.user("Second.")])
    assert other.messages() == [talk.user("First.")]


def test_threads_on_one_handle_keep_each_batch_whole_and_in_order(memory):
    session = memory.session("coder")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: session.append([talk.user(f"{n} a"), talk.user(f"{n} b")]), range(40)))
    log = [message["content"].split() for message in session.messages()]
    assert sorted(int(n) for n, _ in log[::2]) == list(range(40))
    assert all(a == [b[0], "a"] for a, b in zip(log[::2], log[1::2], strict=True))


def test_the_log_comes_back_whole_over_pages(memory):
    session = memory.session("coder")
    sent = [talk.user(f"{n} \0 \ud83d") for n in range(1200)] + [talk.user("x" * 5_000_000)] * 3
    session.append(sent)
    assert session.messages() == sent


def test_a_rewind_into_what_is_summarised_takes_it_out_of_the_summary(memory):
    session = memory.session("coder")
    [_, kept] = session.append([talk.user("Go."), talk.assistant("Going.")])
    session.assemble([talk.user("Never use port 8081."), talk.assistant("Fine."), talk.user("On.")], budget=3000)
    assert "8081" in rules.text(talk.work(session, 30)[-1].messages)
    session.rewind(kept)
    assert all("8081" not in context.request_json for context in talk.work(session, 30))
    assert session.search("8081")[0].rewound


@pytest.mark.parametrize("format", talk.FORMATS)
def test_after_kill_9_everything_acknowledged_is_there_and_the_prefix_holds(tmp_path, format):
    with Server(tmp_path) as server:
        memory = server.operator()
        note = memory.remember("Billing runs PostgreSQL 15", space="team")
        task = memory.create_task("Move billing", constraints=["Never touch production"])
        task.set_fact("port", "5433")
        session = memory.session("coder", task=task, spaces=["team"], format=format)
        session.assemble(
            [talk.user("Start."), *talk.round(format, 99, "ticket: INC-77120")], budget=4000, tools=[talk.tool("fetch")]
        )
        contexts = talk.work(session, 30, query="which PostgreSQL does billing run")
        log, events = session.messages(), task.history()
        server.kill()
        server.start()
        assert (session.messages(), task.history()) == (log, events)
        assert [hit.id for hit in memory.recall("billing", space="team")] == [note]
        assert [memory.replay(context.id).request_json for context in contexts] == [c.request_json for c in contexts]
        assert "INC-77120" in session.read(session.search("INC-77120")[0].ref)
        assert session.assemble(query="which PostgreSQL does billing run").request == contexts[-1].request
        assert "INC-77120" in rules.text(talk.work(session, 30, start=30)[-1].messages)
