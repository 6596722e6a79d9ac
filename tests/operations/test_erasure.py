import contextlib
import gzip
import json
import sqlite3
import threading
import uuid

import pytest

import talk
import tercet_server.transport.grpc.server  # noqa: F401  (declares every table)
from servers import Server, eventually, free_port, tercet
from tercet import InvalidInput, NotFound, PermissionDenied
from tercet.v1 import admin_pb2 as pb
from tercet_server.storage import compression
from tercet_server.storage.schema import metadata
from tercet_server.storage.sqlite_file import configure


@pytest.fixture
def word():
    """Found nowhere else, and unchanged by lower-casing and stemming."""
    return f"zq{uuid.uuid4().hex[:10]}7"


def traces(server, word):
    """The tables and files that hold the word, looking inside compressed texts too."""
    found = {name for name in metadata.tables if word in str(server.rows(f"SELECT * FROM {name}"))}
    for (body,) in server.rows("SELECT body FROM texts WHERE body IS NOT NULL"):
        found |= {"packed texts"} if word.encode() in compression.unpack(body) else set()
    for path in [server.log, *server.data.rglob("*")]:
        with contextlib.suppress(IsADirectoryError, FileNotFoundError):
            found |= {path.name} if word.encode() in path.read_bytes() else set()
    return found


def counts(erasure):
    return {name: value for name, value in vars(erasure).items() if type(value) is int and value}


def verified(memory):
    return {chain.ok for chain in memory.verify_all()} == {True}


def long_session(memory, name, word, **options):
    """One that has a summary, a digest, tools and dynamic sections."""
    session = memory.session(name, **options)
    first = session.assemble([talk.user(f"My account is {word}")], budget=1500, tools=[talk.tool("fetch", word)])
    for n in range(8):
        last = session.assemble(talk.round("openai", n, f"id={word}-{n} {talk.prose(250, n)}"), key=f"{word}{n}")
    assert word in last.request_json
    assert any(part.kind == "summary" for part in memory.explain(last).parts)
    return session, first


def test_a_session_goes_with_its_summaries_and_contexts(server, memory, word):
    session, first = long_session(memory, f"chat-{word}", word, subject=word, spaces=[word])
    kept, _ = long_session(memory, "kept", "other")
    head = memory.verify(session).head
    assert {"packed texts", "texts", "sessions"} <= traces(server, word)

    assert counts(memory.erase(session=f"chat-{word}", dry_run=True)) == {"sessions": 1}
    assert (memory.replay(first.id).request, memory.erasures()) == (first.request, [])
    erasure = memory.erase(session=session)

    assert traces(server, word) == set()
    assert server.rows("SELECT id FROM texts WHERE owner = :id AND body IS NOT NULL", id=session.id) == []
    assert memory.erasures() == [erasure]
    assert (erasure.kind, erasure.target, erasure.author, erasure.sessions) == ("session", session.id, "admin", 1)
    assert "[erased]" in memory.replay(first.id).request_json
    assert memory.verify(session, head).ok
    with pytest.raises(NotFound, match="erased"):
        session.append([talk.user("Still there?")])
    assert memory.session(f"chat-{word}").messages() == []
    assert len(kept.messages()) == 17


@pytest.mark.parametrize("format", ["openai", "responses", "anthropic"])
@pytest.mark.parametrize("scope", ["note", "space"])
def test_a_note_leaves_the_contexts_that_showed_it(server, replica, token, memory, word, scope, format):
    memory.remember(f"The old door code is {word}", space="team", key="door", metadata={"who": word})
    note = memory.remember(f"The door code is {word}", space="team", key="door", source=word)
    # One session stays in the other replica's cache, and the other is read back from SQL.
    sessions = [
        each.client(token).session(str(n), spaces=["team"], format=format) for n, each in enumerate((replica, server))
    ]
    shown = [session.assemble([talk.user("What is the door code?")], budget=4000) for session in sessions]
    assert all(word in context.request_json for context in shown)

    erasure = memory.erase(**{scope: note if scope == "note" else "team"})

    assert counts(erasure) == {"notes": 2, "fragments": 2}
    for session, context in zip(sessions, shown, strict=True):
        replayed = replica.client(token).replay(context.id).request_json
        assert "[erased]" in replayed
        assert "What is the door code?" in replayed
        following = session.assemble([talk.assistant("Hm"), talk.user("And the door code now?")])
        assert following.report.rewrite == "note"
        assert word not in following.request_json
        assert "[erased]" not in following.request_json
    assert replica.client(token).recall(word, space="team") == []
    assert traces(server, word) == set()
    assert verified(memory)


@pytest.mark.parametrize("copied_first", [True, False])
def test_a_message_that_copies_a_shown_note_outlives_the_note(memory, copied_first):
    note = memory.remember("The door code is 4711", space="team")
    question = talk.user("What is the door code?")
    copy = memory.session("first", spaces=["team"]).assemble([question], budget=4000).messages
    fork = memory.session("fork", spaces=["team"])
    for messages in (copy, [question]) if copied_first else ([question], copy):
        fork.assemble(messages, budget=4000, compact="now")

    memory.erase(note=note)

    assert copy[0] in fork.messages()
    assert "[erased]" not in fork.assemble([talk.user("Go on")]).request_json
    assert verified(memory)


def test_a_subjects_export_is_readable_and_has_all_that_an_erasure_would_take(memory, tmp_path):
    long = " ".join(talk.prose(400).split())
    memory.session("chat", subject="ann").append([talk.user(long)])
    memory.remember("Prefers the post", space="team", key="contact", subject="ann")
    memory.remember("Prefers e-mail", space="team", key="contact", subject="ann")
    memory.remember("Of no one in particular", space="team")
    memory.export_tenant(tmp_path / "ann.gz", subject="ann")
    exported = gzip.decompress((tmp_path / "ann.gz").read_bytes()).decode()
    assert all(text in exported for text in (long, "Prefers the post", "Prefers e-mail"))
    assert exported.count('{"table":"notes"') == 2
    assert "no one in particular" not in exported


def test_a_note_that_returns_is_stored_once_for_each_session(server, memory, word):
    note = memory.remember(f"The door code is {word}", space="team")
    memory.remember("Invoices are sent on the first Monday of the month", space="team")
    first, second = (memory.session(name, spaces=["team"]) for name in ("first", "second"))
    for session in (first, second):
        for query in ("What is the door code?", "When are invoices sent?", "What is the door code?"):
            shown = session.assemble([talk.user("Go on")], budget=4000, query=query, compact="now")
            assert (note in shown.report.notes) == ("door" in query)

    memory.erase(session=first)
    assert memory.replay(shown.id) == shown
    assert counts(memory.erase(note=note)) == {"notes": 1, "fragments": 1}
    assert traces(server, word) == set()
    assert verified(memory)


def test_sessions_go_on_without_an_erased_task(server, replica, token, memory, word):
    task = memory.create_task(f"Refund {word}", constraints=[f"Never call {word}"], steps=[f"Find {word}"])
    subtask = memory.create_task("Look it up", parent=task)
    subtask.set_fact("account", word)
    subtask.complete(promote_to="team")
    sessions = [
        each.client(token).session(on.id, task=on, spaces=["team"]) for each, on in ((replica, task), (server, subtask))
    ]
    for session in sessions:
        assert (
            word in session.assemble([talk.system("Be brief"), talk.user("Which account?")], budget=4000).request_json
        )
    task.record_decision(f"Pay {word}")
    shown = sessions[0].assemble([talk.assistant("Wait")])

    planned, erasure = memory.erase(task=task, dry_run=True), memory.erase(task=task)

    assert counts(planned) == counts(erasure)
    assert (erasure.tasks, erasure.notes, erasure.sessions) == (2, 1, 0)
    assert "[erased]" in memory.replay(shown.id).request_json
    for session in sessions:
        following = session.assemble([talk.user("Go on")])
        assert following.report.rewrite == "task"
        assert following.messages[0] == talk.system("Be brief")
        assert "[erased]" not in following.request_json
    assert traces(server, word) == set()
    assert verified(memory)


def test_a_note_goes_with_all_that_its_history_shows(server, memory, word):
    memory.forget(memory.remember(f"The code was {word}", space="team", key="door"))
    elsewhere = memory.remember("Another door", space="other", key="door")
    assert memory.erase(note=memory.remember("The code is new", space="team", key="door")).notes == 2
    assert traces(server, word) == set()
    assert memory.note(elsewhere).text == "Another door"


def test_a_subject_goes_with_versions_that_did_not_yet_name_it(server, memory, word):
    first = memory.remember(f"On call: {word}", space="team", key="on-call", subject="ann")
    memory.remember(f"On call: {word}, by phone", space="team", key="on-call", subject="ann")
    next_one = memory.remember("On call: Bob", space="team", key="on-call", subject="bob")
    server.rows("UPDATE notes SET subject = NULL WHERE id = :id", id=first)  # as version 0.1.0 could store it
    assert memory.erase(subject="ann").notes == 2
    assert traces(server, word) == set()
    assert memory.note(next_one).state == "live"


def test_a_task_takes_the_notes_promoted_from_it_and_no_others(server, memory, word):
    task = memory.create_task("Refund")
    task.set_fact("account", word)
    task.complete(promote_to="team")
    [promoted] = memory.notes("team")
    memory.update_note(promoted.id, source="handbook")
    own = memory.remember("It went well", space="team", source=f"{task.id} review", key=f"{task.id}/review")
    assert memory.erase(task=task).notes == 2
    assert traces(server, word) == set()
    assert [note.id for note in memory.notes("team")] == [own]


def test_a_subject_leaves_no_trace_and_takes_nothing_else(server, memory, word, tmp_path):
    for person in (word, "bob"):
        task = memory.create_task(f"Help {person}", subject=person)
        memory.session(f"chat-{person}", task=task).assemble([talk.user(f"I am {person}")], budget=4000)
        memory.remember(f"{person} likes tea", space="team", subject=person)
        memory.remember(f"{person} has a cat", space=f"about-{person}", subject=person)
    memory.export_tenant(tmp_path / "theirs.gz", subject=word)
    exported = gzip.decompress((tmp_path / "theirs.gz").read_bytes()).decode()
    assert all(text in exported for text in (f"Help {word}", f"I am {word}", f"{word} likes tea"))
    assert "bob" not in [json.loads(line).get("row", {}).get("subject") for line in exported.splitlines()]
    assert not any(text in exported for text in ("Help bob", "I am bob", "bob likes tea"))

    erasure = memory.erase(subject=word)

    assert (counts(erasure), erasure.target) == ({"sessions": 1, "tasks": 1, "notes": 2}, None)
    assert traces(server, word) == set()
    assert counts(memory.erase(subject="bob", dry_run=True)) == counts(erasure)
    assert verified(memory)


def test_a_tenant_goes_with_its_tokens(server, memory, join, word):
    coder, tenant = join("coder", spaces=[word]), memory.tokens()[0].tenant
    coder.remember(word, space=word)
    coder.session(word, task=coder.create_task(word)).assemble([talk.user(word)], budget=4000)
    operator = server.operator()

    erasure = operator.erase(tenant=tenant)

    assert counts(erasure) == {"sessions": 1, "tasks": 1, "notes": 1, "tokens": 2}
    assert traces(server, word) == set()
    assert operator.erasures(tenant) == [erasure]
    with pytest.raises(PermissionDenied, match="revoked"):
        coder.spaces()
    assert verified(server.client(operator.create_token("eve", role="auditor", tenant=tenant)))


def test_servers_with_their_own_vectors_never_run_together_and_erase_in_turn(tmp_path, postgresql, chroma):
    def refused(*flags):
        ended = tercet("serve", "--data", tmp_path / "refused", "--port", free_port(), "--lazy-model", *flags)
        return ended.returncode != 0 and "the same --chroma" in ended.stderr

    flags = "--database", postgresql.new_database()
    with Server(tmp_path, *flags) as first:
        note, *_ = first.operator().remember_many([f"Invoice {n}" for n in range(330)], space="team")
        [folder] = eventually(lambda: list((first.data / "chroma").glob("*")))
        assert refused(*flags)
        assert refused(*flags, "--chroma", chroma.url)
    (tmp_path / "second").mkdir()
    with first.replica(tmp_path / "second") as second:
        second.operator().erase(note=note)
    assert folder.exists()
    with first:
        eventually(lambda: not folder.exists())


@pytest.mark.parametrize("scope", ["note", "task"])
def test_a_turn_in_flight_cannot_bring_the_text_back(server, replica, token, memory, word, scope):
    note, task = memory.remember(f"The door code is {word}", space="team"), memory.create_task(f"Open {word}")
    sessions = [replica.client(token).session(str(n), task=task, spaces=["team"]) for n in range(6)]
    done, turns = threading.Event(), []

    def keep_turning(session):
        while not done.is_set():  # a rewind rewrites, so each turn stores the note afresh
            session.rewind(None)
            opening = [talk.system(f"Turn {len(turns)}"), talk.user("What is the door code?")]
            with contextlib.suppress(NotFound):
                turns.append(session.assemble(opening, budget=4000).id)

    threads = [threading.Thread(target=keep_turning, args=[session]) for session in sessions]
    for thread in threads:
        thread.start()
    try:
        eventually(lambda: len(turns) > 12)
        memory.erase(**{scope: note if scope == "note" else task})
    finally:
        done.set()
        for thread in threads:
            thread.join()
    gone = f"code is {word}" if scope == "note" else f"Open {word}"
    assert traces(server, gone) == set()


def test_an_erasure_that_a_crash_cut_short_is_finished_at_the_next_start(tmp_path, word):
    with Server(tmp_path) as server:
        server.operator().erase(note=server.operator().remember("A note", space="team"))
        server.operator().session(word)
        server.kill()
    with contextlib.closing(sqlite3.connect(server.data / "tercet.db")) as raw:
        configure(raw)
        raw.executescript("PRAGMA secure_delete=ON; DELETE FROM sessions; UPDATE erasures SET purged = false")
    assert word.encode() in (server.data / "tercet.db-wal").read_bytes()
    with server:
        eventually(lambda: server.rows("SELECT purged FROM erasures") == [(True,)])
        assert traces(server, word) == set()


def test_a_retried_erasure_is_one_erasure(memory):
    memory.remember("A note", space="team")
    first, again = (memory._connection.call(pb.EraseRequest(space="team", request_id="once")) for _ in range(2))
    assert (first, first.notes, len(memory.erasures())) == (again, 1, 1)


def test_a_scope_that_is_unclear_erases_nothing(memory, join):
    for agent in ("ann", "bob"):
        join(agent).session("chat")
    for scope in (
        {},
        {"subject": ""},
        {"subject": " "},
        {"tenant": ""},
        {"space": "a", "subject": "b"},
        {"session": "chat"},
    ):
        with pytest.raises(InvalidInput):
            memory.erase(**scope)
    for kind in ("note", "session", "task", "space"):
        with pytest.raises(NotFound):
            memory.erase(**{kind: "misspelt"})
    assert memory.erasures() == []


def test_retention_takes_only_what_is_old_and_idle(tmp_path, storage_flags):
    with Server(tmp_path, *storage_flags) as server:
        memory = server.operator()
        parent, idle = memory.create_task("Old, but worked on"), memory.create_task("Old")
        memory.session("active", task=memory.create_task("Its subtask", parent=parent))
        memory.session("old", task=idle).append([talk.user("Hello")])
        old = memory.remember("Old", space="team")
        memory.remember("New", space="team")
        server.rows("UPDATE tasks SET updated = 1")
        server.rows("UPDATE sessions SET updated = 1 WHERE name = 'old'")
        server.rows("UPDATE notes SET stored_at = 1 WHERE id = :id", id=old)
    server.env = {"TERCET_RETENTION": "sessions=30 tasks=30 notes=30"}
    with server:
        [erasure] = eventually(server.operator().erasures)
        assert (erasure.kind, counts(erasure)) == ("retention", {"sessions": 1, "tasks": 1, "notes": 1})
        assert [note.text for note in server.operator().notes("team")] == ["New"]
        assert server.rows("SELECT id FROM tasks WHERE status = 'erased'") == [(idle.id,)]


@pytest.mark.setups("embedded")
def test_the_erase_commands(run, memory):
    memory.remember_many(["One", "Two"], space="team")
    assert run("erase", "--space", "team", "--dry-run").stdout == "Would erase 2 notes.\n"
    assert "Pass --yes" in run("erase", "--space", "team").stderr
    erased = json.loads(run("erase", "--space", "team", "--yes", "--json").stdout)
    assert erased["notes"] == 2
    assert erased["id"] in run("erasures").stdout
    assert "exactly one of" in run("erase").stderr
