import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tercet import AsyncClient, Conflict, InvalidInput, NotFound, PermissionDenied
from tercet.notes import MAX_NOTE_BYTES, Draft
from tercet.v1 import knowledge_pb2 as pb

LATER = datetime(2100, 1, 1, tzinfo=UTC)


def test_a_note_reads_back_as_it_was_given(memory, join):
    draft = Draft("a\0b \r\n😀", "k", "wiki", {"n": 2**70, "deep": {"nul": "\0"}, "z": "\0"}, "ann", LATER, LATER)
    note = memory.note(*join("writer").remember_many([draft], space="s"))
    assert (note.draft(), note.author, note.space, note.state) == (draft, "writer", "s", "live")
    assert memory.count_notes("s", metadata={"n": 2**70, "z": "\0"}) == 1
    assert memory.count_notes("s", metadata={"n": 2**70 + 1}) == 0


def test_a_key_supersedes_and_history_keeps_both(memory):
    old = memory.remember("Billing runs PostgreSQL 15", space="s", key="db", subject="ann")
    new = memory.remember("Billing runs PostgreSQL 16", space="s", key="db", subject="ann")
    assert [hit.id for hit in memory.recall("Billing runs PostgreSQL 15", space="s")] == [new]
    history = memory.note_history(old)
    assert [(n.id, n.state, n.subject) for n in history] == [(old, "superseded", "ann"), (new, "live", "ann")]
    assert memory.remember("Billing runs PostgreSQL 15", space="s", key="db", subject="ann") not in (old, new)


def test_similarity_alone_never_overwrites(memory):
    memory.remember_many(["Billing runs PostgreSQL 15", "Billing runs PostgreSQL 16"], space="s")
    assert len(memory.recall("billing", space="s")) == 2


def test_a_recalled_note_remembered_again_adds_no_row(memory, join):
    id = memory.remember("Deploys freeze on Friday", space="s", key="freeze", source="wiki", metadata={"a": 1})
    for agent in (memory, join("other"), memory):
        assert agent.remember(agent.recall("deploys", space="s")[0].text, space="s") == id
    assert memory.remember("Deploys freeze on Friday", space="s", key="freeze") == id
    assert len(memory.notes("s", include_ended=True)) == 1


def test_the_same_text_about_another_person_or_for_longer_is_another_note(memory):
    drafts = [Draft("Likes tea", subject="ann", expires_at=LATER), Draft("Likes tea", subject="ann")]
    assert len(set(memory.remember_many([*drafts, Draft("Likes tea", subject="bob")], space="s"))) == 3


def test_a_batch_behaves_as_its_notes_would_one_by_one(memory):
    ids = memory.remember_many(["a", Draft("v1", key="k"), "a", Draft("v2", key="k")], space="s")
    assert ids[0] == ids[2]
    assert [(note.text, note.state) for note in memory.note_history(ids[3])] == [("v1", "superseded"), ("v2", "live")]
    assert {hit.text for hit in memory.recall("v1", space="s")} == {"a", "v2"}


def test_racing_writers_leave_one_live_note_for_a_key(memory):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: memory.remember(f"value {n}", space="s", key="k"), range(16)))
        assert len(set(pool.map(lambda _: memory.remember("same", space="s"), range(16)))) == 1
    assert memory.count_notes("s", key="k") == 1
    assert len(memory.notes("s", key="k", include_ended=True)) == 16


def test_a_retried_write_happens_once(memory):
    request = pb.RememberRequest(space="s", notes=[pb.NoteDraft(text="old", key="k")], request_id="r1")
    first = memory._connection.call(request)
    memory.remember("new", space="s", key="k")
    assert memory._connection.call(request) == first
    assert [note.text for note in memory.notes("s")] == ["new"]
    forgetting = pb.ForgetRequest(space="s", request_id="r2")
    assert memory._connection.call(forgetting).count == 1
    memory.remember("later", space="s")
    assert (memory._connection.call(forgetting).count, memory.count_notes("s")) == (1, 1)


def test_forgetting_a_space_counts_its_notes_and_touches_no_other(memory):
    ids = memory.remember_many([f"note {n}" for n in range(101)], space="s")
    memory.remember("note 1", space="other")
    assert len(memory.recall("note", space="s", limit=200)) == 101
    assert memory.forget(space="s") == 101
    assert memory.recall("note", space="s") == []
    assert [(space.name, space.notes) for space in memory.spaces()] == [("other", 1), ("s", 0)]
    note = memory.note(ids[0])
    assert (note.state, note.text, note.ended_by) == ("forgotten", "note 0", "admin")


@pytest.mark.parametrize(
    "scope",
    [{}, {"space": ""}, {"id": ""}, *({"space": "s", name: empty} for name, empty in
        [("ids", []), ("metadata", {}), ("source_prefix", ""), ("subject", None)])],
)  # fmt: skip
def test_an_empty_scope_forgets_nothing(memory, scope):
    memory.remember("kept", space="s")
    with pytest.raises(InvalidInput):
        memory.forget(**scope)
    assert memory.count_notes("s") == 1


def test_forgetting_one_note_or_by_filter(memory):
    ids = memory.remember_many([Draft(f"note {n}", metadata={"n": n}) for n in range(4)], space="s")
    assert (memory.forget(ids[0]), memory.forget(ids[0])) == (1, 0)
    assert memory.forget(space="s", metadata={"n": {"lt": 3}}) == 2
    assert [hit.id for hit in memory.recall("note", space="s")] == ids[3:]


def test_an_update_is_a_new_version(memory):
    old = memory.remember("Lunch is at noon", space="s", metadata={"a": 1, "b": 2}, expires_at=LATER)
    new = memory.update_note(old, text="Lunch is at one", metadata={"b": None, "c": 3}, permanent=True)
    assert (new.text, new.metadata, new.expires_at) == ("Lunch is at one", {"a": 1, "c": 3}, None)
    assert [hit.id for hit in memory.recall("lunch", space="s")] == [new.id]
    assert [note.id for note in memory.note_history(new.id)] == [old, new.id]
    assert memory.update_note(new.id, metadata={"a": None, "c": None}).metadata == {}
    with pytest.raises(Conflict, match="superseded"):
        memory.update_note(old, text="Lunch is off")


def test_an_update_by_filter_counts_what_changed(memory):
    memory.remember_many([Draft(f"note {n}", metadata={"n": n}) for n in range(4)], space="s")
    assert memory.update_notes("s", {"metadata": {"n": {"gte": 2}}}, metadata={"late": True}) == 2
    assert memory.update_notes("s", {}, metadata={"late": True}) == 2
    assert len(memory.recall("note", space="s", metadata={"late": True})) == 4


def test_metadata_does_not_move_ownership(server, memory):
    stranger = server.client(server.new_tenant_token())
    id = memory.remember("mine", space="s", metadata={"tenant": "default", "author": "eve", "space_id": "x"})
    assert (memory.note(id).author, memory.count_notes("s", author="eve")) == ("admin", 0)
    assert (stranger.recall("mine", space="s"), stranger.notes("s"), stranger.forget(space="s")) == ([], [], 0)
    for call in (stranger.note, stranger.forget, stranger.note_history, stranger.update_note):
        with pytest.raises(NotFound):
            call(id)


def test_an_auditor_reads_and_cannot_write(memory, join):
    id, auditor = memory.remember("fact", space="s"), join("eve", role="auditor")
    assert auditor.recall("fact", space="s")[0].id == id
    with pytest.raises(PermissionDenied):
        auditor.forget(id)


@pytest.mark.parametrize(
    "bad",
    [" \n", None, "x" * (MAX_NOTE_BYTES + 1), "\ud800", Draft("a", key=""), Draft("a", source="\0"),
     Draft("a", metadata=[1]), Draft("a", metadata={"a": "x" * 20_000}), Draft("a", metadata={"a": float("nan")})],
    ids=range(9),
)  # fmt: skip
def test_a_bad_note_late_in_a_long_list_stores_nothing(memory, bad):
    with pytest.raises(InvalidInput):
        memory.remember_many([*map(str, range(300)), bad], space="s")
    assert memory.spaces() == []


def test_the_asynchronous_client_has_the_same_calls(server, token):
    async def use():
        async with AsyncClient(server.address, token=token) as memory:
            id = await memory.remember("Cats purr", space="s")
            assert [hit.id for hit in await memory.recall("cat", space="s")] == [id]

    asyncio.run(use())


@pytest.mark.parametrize("ending", ["forgotten", "superseded"])
def test_an_ended_note_is_gone_from_the_next_context_of_every_session(memory, ending):
    id = memory.remember("The depot's door code is 4411", space="s", key="code")
    sessions = [memory.session(name, spaces=["s"]) for name in ("one", "two")]
    for session in sessions:
        asking = [{"role": "user", "content": "What is the door code at the depot?"}]
        assert "4411" in str(session.assemble(asking, budget=4000).messages)
    memory.forget(id) if ending == "forgotten" else memory.remember("Ask the porter", space="s", key="code")
    for session in sessions:
        assert "4411" not in str(session.assemble([{"role": "user", "content": "Thanks"}], budget=4000).messages)
