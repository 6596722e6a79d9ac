"""A fork: the same refs and no second copy, in any format, and still right for erasure, audit and backup."""

import itertools
import json

import pytest

import rules
import talk
from provider import Provider, Say, creator, reply
from servers import Server, tercet
from talk import assistant, system, user
from tercet import Conflict, InvalidInput, NotFound

MODELS = {"openai": "gpt-4o", "responses": "gpt-5.6", "anthropic": "claude-opus-5-5"}
both_setups = pytest.mark.setups("embedded", "shared")


def family(memory, **options):
    """A session, a fork of it in another format, and a fork of that. Each has taken a turn. m3 is the secret."""
    parent = memory.session("parent", **options)
    parent.assemble([system("Be kind."), user("Hello"), user("My code is QUOKKA.")], budget=3000)
    parent.append(talk.round("openai", 1, "Shipped."))
    child = parent.fork("child", format="anthropic")
    child.assemble([user("The child says WOMBAT.")], budget=3000)
    grandchild = child.fork("grandchild")
    grandchild.assemble([user("Go on.")], budget=3000)
    return parent, child, grandchild


def everything_in(memory, session):
    contexts = [memory.replay(context.id).request_json for context in memory.find_contexts(session=session)]
    return str([memory.transcript(session), contexts])


def sound(memory):
    return [chain.problem for chain in memory.verify_all() if not chain.ok] == []


@both_setups
def test_a_fork_has_the_same_refs_and_stores_no_text_again(memory, server):
    task = memory.create_task("Audit the ledger")
    parent = memory.session("parent", task=task, subject="ann")
    parent.assemble([system("Be brief."), user("Start.")], budget=3000, tools=[talk.tool("fetch")], sections={"A": "b"})
    talk.work(parent, 20)
    kept = parent.log()[-1].number
    parent.append([user("Withdrawn.")])
    parent.rewind(f"m{kept}")

    fork = parent.fork("fork")
    assert fork.log() == parent.log()
    assert (fork.task_id, fork.subject) == (task.id, "ann")
    assert len(server.rows("SELECT id FROM texts WHERE owner = :id", id=fork.id)) == 1  # its tools and sections
    context = fork.assemble([user("Only in the fork.")])
    assert context.report.limit == 3000
    assert (context.tools, context.messages[0]) == (parent.assemble().tools, parent.assemble().messages[0])
    assert fork.search(talk.prose(300, 2)[:80])[0].ref == parent.search(talk.prose(300, 2)[:80])[0].ref
    parent.append([user("Only in the parent.")])
    assert (fork.messages()[-1], len(fork.messages())) == (user("Only in the fork."), len(parent.messages()))
    fork.rewind("m2")
    assert len(fork.assemble().messages) == 2 < len(parent.messages())
    assert sound(memory)


def test_forking_can_be_retried_and_takes_no_other_sessions_name(memory, join):
    parent = memory.session("parent")
    assert parent.fork("empty").id == parent.fork("empty").id == memory.session("empty").id
    for name, format in (("parent", None), ("empty", "anthropic")):
        with pytest.raises(Conflict, match="new name"):
            parent.fork(name, format=format)
    with pytest.raises(InvalidInput, match="one of"):
        parent.fork("other", format="gemini")
    stranger = join("stranger").session("own")
    stranger.id = parent.id
    with pytest.raises(NotFound):
        stranger.fork("stolen")


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(talk.FORMATS, 2)))
def test_a_conversation_moves_to_another_provider(memory, source, target):
    parent = memory.session("parent", format=source)
    text = {"type": "input_text" if source == "responses" else "text", "text": "What do these show?"}
    opening = [system("Be brief."), user([text, talk.image(source), talk.document(source, talk.pdf(1, 5))])]
    context = parent.assemble(opening, model=MODELS[source], tools=[talk.tool("fetch")])
    asked = reply(source, Say("Checking.", [("fetch", {"page": 1}), ("fetch", {"page": 2})]), context.request, 7)
    parent.append([asked, *talk.results(source, ("call_7_0", [talk.image(source, 50, 50)]))])

    fork = parent.fork("fork", format=target)
    assert [call.id for call in fork.open_calls()] == ["call_7_1"]
    with Provider(lambda _, n: Say("", [("fetch", {"page": n})])) as provider:
        new, contexts = talk.results(target, ("call_7_1", "Paid in full.")), []
        for n in range(1, 25):
            contexts.append(fork.call(creator(target, provider), new, model=MODELS[target], budget=8000).context)
            new = talk.results(target, (f"call_{n}_0", talk.prose(500, n)))
    first = provider.requests[0]
    assert all(said in rules.text(first) for said in ("Be brief.", "What do these show?", "Checking.", "Paid in full."))
    assert all(json.dumps(talk.image(target, *size))[:-1] in json.dumps(first) for size in ((200, 100), (50, 50)))
    assert (talk.pdf(1, 5) in json.dumps(first), len(first["tools"])) == (True, 1)
    assert "compaction" in [context.report.rewrite for context in contexts]
    lost = [cut.reason for cut in contexts[0].report.cuts]
    assert ["reasoning" in reason for reason in lost] == ([] if source == "openai" else [True])
    assert all(fork.read(f"m{entry.number}") == parent.read(f"m{entry.number}") for entry in parent.log())
    assert "damaged" not in everything_in(memory, fork)
    rules.check(source, fork.fork("back", format=source).assemble(model=MODELS[source], budget=9000).request)


def test_the_report_names_what_could_not_be_carried_over(memory):
    parent = memory.session("parent", format="anthropic")
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    uploaded = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
    tools = [talk.tool("fetch"), {"type": "web_search_20250305", "name": "web_search"}]
    parent.assemble([user([uploaded]), assistant([search, found]), user("Thanks.")], budget=99_000, tools=tools)
    context = parent.fork("fork", format="openai").assemble(model="gpt-4o")
    rules.check("openai", context.request)
    assert [(cut.source, cut.reason.split()[3:6]) for cut in context.report.cuts] == [
        ("m1", ["a", "file", "or"]),
        ("m2", ["what", "the", "other"]),
        ("tools", ["tools", "that", "only"]),
    ]
    assert "tides" in rules.text(context.messages)
    assert [tool["function"]["name"] for tool in context.tools] == ["fetch"]


@both_setups
@pytest.mark.parametrize("asked_of", range(3))
def test_erasing_a_shared_message_erases_it_in_every_fork(memory, asked_of):
    sessions = family(memory)
    assert memory.erase(session=sessions[asked_of], message="m3").messages == 3
    for session in (*sessions, sessions[0].fork("later", format="responses")):
        rules.check(session.format, session.assemble([user("And now?")], budget=3000).request)
        assert session.read("m3") == "[erased]"
        assert "QUOKKA" not in everything_in(memory, session)
    assert sound(memory)


def test_erasing_a_note_reaches_its_copy_in_a_fork(memory):
    note = memory.remember("The vault's code is QUOKKA", space="team")
    parent = memory.session("parent", spaces=["team"])
    call = talk.calls("openai", ("call_1", "tercet_read", {"ref": note}))
    parent.append([user("Hello"), *call, *parent.answer(call)])
    fork = parent.fork("fork", format="anthropic")
    assert "QUOKKA" in fork.assemble(budget=3000, query="").request_json
    memory.erase(note=note)
    rules.check("anthropic", fork.assemble().request)
    assert "QUOKKA" not in everything_in(memory, parent) + everything_in(memory, fork)
    assert sound(memory)


@both_setups
def test_erasing_a_session_takes_its_forks_and_leaves_its_parent(memory):
    parent, child, grandchild = family(memory)
    assert memory.erase(session=child).sessions == 2
    shown = everything_in(memory, child) + everything_in(memory, grandchild)
    assert ("QUOKKA" in shown, "WOMBAT" in shown) == (False, False)
    assert "QUOKKA" in parent.assemble().request_json
    assert sound(memory)
    assert memory.erase(session=parent).sessions == 1
    assert sound(memory)


def test_retention_spares_an_idle_parent_while_its_fork_is_in_use(memory, server):
    parent, child, grandchild = family(memory)

    def erased_once_idle(*idle):
        for session in idle:
            server.rows("UPDATE sessions SET updated = 1 WHERE id = :id", id=session.id)
        return memory.erase(retention={"sessions": 30}).sessions

    assert erased_once_idle(parent, child) == 0
    assert erased_once_idle(grandchild) == 3


def test_a_message_taken_out_of_a_fork_fails_verification(memory, server):
    _, child, _ = family(memory)
    server.rows("DELETE FROM entries WHERE session_id = :id AND number = 2", id=child.id)
    assert not memory.verify(child).ok


def test_forks_survive_an_export_and_an_import(memory, token, tmp_path):
    _, child, _ = family(memory, subject="ann")
    memory.export_subject(tmp_path / "ann.txt", "ann")
    assert b"WOMBAT" in (tmp_path / "ann.txt").read_bytes()
    memory.export_tenant(tmp_path / "tenant.gz")
    moved = Server(tmp_path / "moved", "--lazy-model")
    assert tercet("tenant", "import", tmp_path / "tenant.gz", "--data", moved.data).returncode == 0
    with moved, moved.client(token) as other:
        assert other.session("child").log() == child.log()
        assert sound(other)
        assert other.erase(subject="ann").sessions == 3
        assert sound(other)


def long_parent(memory):
    parent = memory.session("parent")
    opening = [talk.system("Be brief."), talk.user("Survey the records")]
    parent.assemble([*opening, talk.assistant("Yes"), talk.user("Never touch the table ORD-4711.")], budget=4000)
    talk.work(parent, 40)
    return parent


@pytest.mark.parametrize("format", talk.FORMATS)
def test_a_forks_first_turn_reads_no_more_of_the_log_than_its_parent_showed(server, memory, format):
    parent = long_parent(memory)
    parent.append(talk.round("openai", 98, "Appended before the fork"))
    fork = parent.fork("fork", format=format)
    talk.work(parent, 15, start=50)
    fork.append(talk.round(format, 99, "Appended to the fork"))
    early = "SELECT text_id FROM entries WHERE session_id = :id AND number BETWEEN 6 AND 40"
    server.rows(f"UPDATE texts SET body = NULL WHERE id IN ({early})", id=fork.id)  # Reading them would now fail.
    context = fork.assemble([talk.user("Go on")], query="")
    rules.check(format, context.request)
    assert (context.report.rewrite, context.tokens <= 4000) == ("start", True)
    for text in ("Be brief.", "Survey the records", "ORD-4711", "before the fork", "to the fork", "call_39", "Go on"):
        assert text in context.request_json
    assert "ORD-4711" in talk.work(fork, 20, start=100)[-1].request_json


@pytest.mark.parametrize("change", ["parent rewound", "fork rewound", "erased"])
def test_a_fork_does_not_begin_with_a_summary_of_what_is_gone(memory, change):
    parent = long_parent(memory)
    if change == "parent rewound":
        parent.rewind("m3")
    fork = parent.fork("fork")
    if change == "fork rewound":
        fork.rewind("m3")
    if change == "erased":
        memory.erase(session=parent, message="m4")
        fork = memory.session("fork")
    contexts = [fork.assemble([talk.user("Go on")]), *talk.work(fork, 20, start=100)]
    assert not any("ORD-4711" in context.request_json for context in contexts)


def test_a_fork_begins_with_its_parents_index(server, memory):
    parent = memory.session("parent")
    parent.append([m for n in range(60) for m in talk.round("openai", n, f"ORD-{7000 + n} {talk.prose(600, n)}")])
    assert parent.search("ORD-7050")
    fork = parent.fork("fork")
    early = "SELECT text_id FROM entries WHERE session_id = :id AND number = 4"
    server.rows(f"UPDATE texts SET body = NULL WHERE id = ({early})", id=fork.id)  # Reading it would now fail.
    fork.append([talk.user("And ORD-9999?")])
    assert [fork.search(id, limit=1)[0].ref for id in ("ORD-7010", "ORD-9999")] == ["m22", "m121"]


def test_a_fork_of_a_fork_that_took_no_turn_goes_on(memory):
    assert "ORD-4711" in long_parent(memory).fork("a").fork("b").assemble(budget=4000).request_json


def test_a_fork_keeps_the_tools_that_were_loaded_before_the_summary(memory):
    parent, tools = memory.session("parent"), [talk.tool("fetch"), talk.tool("export", "Exports.", defer_loading=True)]
    parent.assemble([talk.user("Export it.")], budget=4000, tools=tools)
    [call] = talk.calls("openai", ("load", "tercet_load_tools", {"names": ["export"]}))
    parent.assemble([call, *parent.answer(call)])
    last = talk.work(parent, 40)[-1]
    assert parent.fork("fork").assemble().tools == last.tools


def test_a_fork_with_a_larger_budget_shows_more_of_the_log(memory):
    assert 'call_3"' in long_parent(memory).fork("fork").assemble(budget=50_000).request_json
