"""A subject is a boundary: keys, pinned notes, captured messages, and what a session may see."""

import contextlib
import threading

import pytest

from servers import eventually
from tercet import InvalidInput, NotFound
from tercet.defaults import DEFAULT_MODEL
from tercet.notes import Draft
from tercet_server.access.caller import Caller, Role
from tercet_server.knowledge.capture import CapturedMessage
from tercet_server.knowledge.scope import Scope
from tercet_server.knowledge.service import Knowledge
from tercet_server.models import cache
from tercet_server.runtime.settings import Settings
from tercet_server.storage.database import Database
from tercet_server.storage.migrate import migrate

APP = Caller("default", "app", Role.ADMIN)
ANN = Scope(["s"], "ann")
TALK = [
    CapturedMessage(1, "user", "I want a pet."),
    CapturedMessage(2, "assistant", "A tortoise would suit your garden."),
    CapturedMessage(3, "user", "I will call it Zorblatt."),
]


def test_a_key_belongs_to_its_subject(memory):
    ids = [memory.remember(f"Lives in {town}", space="s", key="address", subject=subject)
           for subject, town in (("ann", "Leeds"), ("bob", "York"), (None, "the depot"))]  # fmt: skip
    assert [note.id for note in memory.notes("s")] == ids
    moved = memory.remember("Lives in Bristol", space="s", key="address", subject="ann")
    assert [note.id for note in memory.note_history(moved)] == [ids[0], moved]
    assert [hit.subject for hit in memory.recall("lives", space="s", subject="bob")] == ["bob"]
    assert len(memory.recall("lives", space="s")) == 3


@pytest.mark.parametrize(("subject", "expected"), [("ann", {"Leeds", "depot"}), ("bob", {"depot"}), (None, {"depot"})])
def test_a_session_sees_its_own_subject_and_the_notes_with_none(memory, subject, expected):
    anns = memory.remember("My delivery address is 4 Mill Lane, Leeds", space="s", subject="ann")
    memory.remember("The default delivery address is the depot", space="s")
    session = memory.session("chat", spaces=["s"], subject=subject)
    context = session.assemble([{"role": "user", "content": "What is my delivery address?"}], budget=4000)
    assert {word for word in ("Leeds", "depot") if word in str(context.messages)} == expected
    with contextlib.nullcontext() if subject == "ann" else pytest.raises(NotFound):
        session.read(anns)


def test_a_subjects_hits_are_the_same_whatever_others_store(memory):
    memory.remember_many([Draft(text, subject="ann") for text in ("Likes green tea", "Owns a bicycle")], space="s")
    alone = memory.recall("green tea on a bicycle", space="s", subject="ann")
    memory.remember_many([Draft(f"Likes green tea {n}", subject=f"p{n}") for n in range(40)], space="s")
    assert memory.recall("green tea on a bicycle", space="s", subject="ann") == alone


def test_notes_are_pinned_and_unpinned(memory, run):
    id = run("notes", "add", "Vegetarian", "--space=s", "--subject=ann", "--pinned").stdout.strip()
    memory.remember("Likes tea", space="s", subject="ann")
    assert [note.id for note in memory.notes("s", pinned=True)] == [id]
    corrected = memory.update_note(id, text="Vegan")
    assert corrected.pinned
    assert not memory.update_note(corrected.id, pinned=False).pinned
    with pytest.raises(InvalidInput, match="pinned"):
        memory.remember("x" * 4001, space="s", pinned=True)
    with pytest.raises(InvalidInput, match="at most 200 pinned"):
        memory.remember_many([Draft(str(n), subject="bob", pinned=True) for n in range(201)], space="s")
    assert memory.count_notes("s", subject="bob") == 0


def test_a_hit_can_bring_its_neighbours(memory):
    drafts = [Draft("Preheat the oven", source="a"), Draft("Oil the chain", source="b"), Draft("Knead it", source="a")]
    memory.remember_many([*drafts, Draft("Bake it", source="a")], space="s")
    hit = memory.recall("knead", space="s", neighbours=True)[0]
    assert (hit.before, hit.text, hit.after) == ("Preheat the oven", "Knead it", "Bake it")


@pytest.fixture(scope="module")
def embedder():
    with contextlib.closing(cache.load(DEFAULT_MODEL)) as loaded:
        yield loaded


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(Database(Settings(data=tmp_path).database_url)) as opened:
        migrate(opened)
        yield opened


@pytest.fixture
def knowledge(tmp_path, database, embedder):
    with contextlib.closing(Knowledge(database, Settings(data=tmp_path), embedder)) as opened:
        yield opened


def capture(knowledge, database, subject="ann", session_id="ses_1"):
    prepared = knowledge.prepare_capture(APP, "s", subject, session_id, TALK)
    with database.write() as connection:
        return prepared.store(connection)


def recalled(knowledge, query, scope=ANN):
    return knowledge.for_context(APP, scope, query, 1).passages


def test_pinned_notes_are_read_by_scope(knowledge):
    drafts = [Draft(str(subject), subject=subject, pinned=True) for subject in ("ann", None, "bob")]
    knowledge.remember(APP, "s", [*drafts, Draft("loose", subject="ann")])
    assert [passage.text for passage in knowledge.pinned(APP, ANN)] == ["ann", "None"]
    assert [passage.text for passage in knowledge.pinned(APP, Scope(["s"], all_subjects=True))] == ["None"]
    assert knowledge.pinned(APP, Scope(["other"], "ann")) == ()


def test_captured_text_is_found_by_keywords_at_once_and_embedded_after_a_restart(tmp_path, database, embedder):
    class Stuck:
        """A model that never gets to embed the captured text."""

        def __getattr__(self, name):
            return getattr(embedder, name)

        def embed_passages(self, texts):
            if TALK[1].text in texts:
                assert threading.current_thread().name == "backfill"
                raise InvalidInput("stuck")
            return embedder.embed_passages(texts)

    with contextlib.closing(Knowledge(database, Settings(data=tmp_path), Stuck())) as knowledge:
        ids = capture(knowledge, database)
        found, *neighbours = recalled(knowledge, "tortoise")
        assert (found.note_id, found.source, found.said) == (ids[1], "ses_1:m2", ("ses_1", 2, "assistant"))
        assert {passage.text for passage in neighbours} == {TALK[0].text, TALK[2].text}
        assert recalled(knowledge, "乌龟适合你的花园") == ()
    with contextlib.closing(Knowledge(database, Settings(data=tmp_path), embedder)) as knowledge:
        assert eventually(lambda: recalled(knowledge, "乌龟适合你的花园"))[0].note_id == ids[1]


def test_captured_text_reaches_only_the_subjects_other_sessions(knowledge, database):
    capture(knowledge, database)
    assert recalled(knowledge, "tortoise", Scope(["s"], "ann", session_id="ses_2"))
    assert recalled(knowledge, "tortoise", Scope(["s"], all_subjects=True))
    for scope in (Scope(["s"], "bob"), Scope(["s"]), Scope(["s"], "ann", session_id="ses_1")):
        assert recalled(knowledge, "tortoise", scope) == ()


@pytest.mark.parametrize("subject", ["ann", None])
def test_captured_text_is_removed_by_its_source(knowledge, database, subject):
    ids = capture(knowledge, database, subject)
    assert recalled(knowledge, "Zorblatt")
    with database.write() as connection:
        assert knowledge.forget_captured(connection, APP, "ses_1", after=2) == 1
        assert knowledge.erase(connection, APP.tenant, "era_1", sessions=["ses_1"], message=2) == [ids[1]]
    assert knowledge.withdrawn(APP, ANN, ids) == set(ids[1:])
    assert {p.note_id for word in ("Zorblatt", "tortoise", "pet") for p in recalled(knowledge, word)} == {ids[0]}


def test_erasing_a_subject_leaves_no_trace_and_keeps_the_collection(knowledge, database, tmp_path):
    knowledge.remember(APP, "s", [Draft("The shop opens at nine")])
    capture(knowledge, database, "wilhelmina")
    assert recalled(knowledge, "Zorblatt", Scope(["s"], "wilhelmina"))
    with database.write() as connection:
        before = connection.exec_driver_sql("SELECT collection FROM spaces").all()
        knowledge.erase(connection, APP.tenant, "era_1", subject="wilhelmina")
        assert connection.exec_driver_sql("SELECT collection FROM spaces").all() == before
    knowledge.purge()
    assert [partition.subject for _, partition in knowledge._indexes._held] == [None]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("tercet.db*")).lower()
    assert b"wilhelmina" not in stored
    assert b"zorblatt" not in stored
