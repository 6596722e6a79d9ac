"""A space large enough for Chroma, in this process, so that a test can see how far the index has come."""

import contextlib
import functools
import shutil
import signal
import time

import httpx
import numpy as np
import pytest

from dependencies import Chroma
from servers import Server
from tercet import NotFound, PermissionDenied
from tercet.defaults import DEFAULT_MODEL
from tercet.notes import Draft
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import NO_KEY
from tercet_server.knowledge import candidates
from tercet_server.knowledge.chroma.embedded import EmbeddedChroma
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.knowledge.scope import Scope
from tercet_server.knowledge.service import Knowledge
from tercet_server.knowledge.spaces import find_space
from tercet_server.models import cache
from tercet_server.runtime.settings import Settings
from tercet_server.storage.database import Database
from tercet_server.storage.migrate import migrate

ANN = Caller("default", "ann", "admin")
TEAM = Scope(["team"])
CAT = "Our cat Zorblatt sleeps all winter"
BY_MEANING = "猫在睡觉"  # shares no term with any note
DRAFTS = [Draft(CAT, key="cat"), *(Draft(f"Invoice {n}", metadata={"n": n}) for n in range(319))]


@contextlib.contextmanager
def opened(data, chroma=None):
    settings = Settings(data=data, chroma=chroma)
    with contextlib.closing(Database(settings.database_url)) as database:
        migrate(database)
        with contextlib.closing(Knowledge(database, settings, embedder())) as knowledge:
            yield knowledge


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def best(knowledge, query=BY_MEANING, space="s", **options):
    return knowledge.recall(ANN, [space], query, 1, **options)[0].text


def served_by_chroma(knowledge, name="s"):
    """Recalls all the while, as every answer must be right also before the index is."""

    def caught_up():
        assert best(knowledge, "invoice 7", name) == "Invoice 7"
        with knowledge._database.read() as connection:
            space = find_space(connection, ANN.tenant, name)
        vector = embedder().embed_queries(["invoice"])
        return knowledge._vectors.nearest(space, vector, 1, range(10**6)).reached > space.shared_version - 64

    return eventually(caught_up)


@functools.cache
def embedder():
    return cache.load(DEFAULT_MODEL)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    with opened(folder) as knowledge:
        knowledge.remember(ANN, "s", DRAFTS)
        served_by_chroma(knowledge)
    return folder


@pytest.fixture
def data(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "data")


def test_a_closed_index_is_used_again_and_later_writes_are_recalled_at_once(data, caplog):
    with opened(data) as knowledge:
        assert best(knowledge) == CAT
        knowledge.remember(ANN, "s", [Draft("The train leaves at dawn")])
        assert best(knowledge, "火车几点出发") == "The train leaves at dawn"
        knowledge.forget(ANN, None, "s", NoteFilter(key="cat"), NO_KEY)
        assert CAT not in [hit.text for hit in knowledge.recall(ANN, ["s"], CAT, 200)]
    assert "rebuilding" not in caplog.text


@pytest.mark.parametrize("fault", ["deleted", "overwritten", "truncated"])
def test_a_deleted_or_damaged_index_rebuilds_itself(data, fault):
    for path in (data / "chroma").glob("*/*/*" if fault == "overwritten" else "*/chroma.sqlite3"):
        path.write_bytes(b"\xff" * (path.stat().st_size if fault == "overwritten" else 10))
    if fault == "deleted":
        shutil.rmtree(data / "chroma")
    with opened(data) as knowledge:
        assert best(knowledge) == CAT
        served_by_chroma(knowledge)
        assert best(knowledge) == CAT


def test_the_index_is_rebuilt_after_kill_9(data):
    server = Server(data.parent).start()
    server.operator().remember("The train leaves at dawn", space="s")
    server.operator().recall(BY_MEANING, space="s")
    server.kill()
    with opened(data) as knowledge:
        served_by_chroma(knowledge)
        assert (best(knowledge), best(knowledge, "火车几点出发")) == (CAT, "The train leaves at dawn")


def test_a_distinct_note_is_found_among_many_look_alikes(data):
    distinct = {
        "火车几点出发": "The train leaves at dawn",
        "揉面团": "Knead the dough for ten minutes",
        "小提琴考试": "My sister passed her violin exam",
        "冰川": "Glaciers carve valleys",
        "吃药": "Take one tablet twice a day",
    }
    texts = [f"Invoice {n}" for n in range(319, 1500)]
    texts[-64:-64] = distinct.values()  # late, but not so late that Chroma lacks them
    with opened(data) as knowledge:
        for batch in (texts[:600], texts[600:]):
            knowledge.remember(ANN, "s", list(map(Draft, batch)))
        served_by_chroma(knowledge)
        assert {query: best(knowledge, query) for query in distinct} == distinct
        assert best(knowledge) == CAT


def test_an_index_that_is_ahead_of_a_restored_database_is_not_trusted(data, filled):
    with opened(data) as knowledge:
        knowledge.forget(ANN, None, "s", NoteFilter(key="cat"), NO_KEY)
        knowledge.remember(ANN, "s", [Draft(f"Bill {n}") for n in range(40)])
        served_by_chroma(knowledge)
    shutil.copy(filled / "tercet.db", data)
    with opened(data) as knowledge:
        assert best(knowledge) == CAT


def test_a_note_that_a_restore_brings_back_gets_its_vector_again(data, filled):
    with opened(data) as knowledge:
        with knowledge._database.write() as connection:
            knowledge.erase(connection, ANN.tenant, "erasure_1", keys=["cat"])
        knowledge.purge()
    shutil.copy(filled / "tercet.db", data)
    with opened(data) as knowledge:
        served_by_chroma(knowledge)
        [collection] = knowledge._chroma._open.values()
        assert collection._chroma.count() == len(DRAFTS)


def test_a_broad_filter_costs_no_true_hit(data, monkeypatch):
    where = NoteFilter(metadata={"n": {"gte": 200, "lt": 260}})
    with opened(data) as knowledge:
        exact = knowledge.recall(ANN, ["s"], "发票 17", 5, where)
        monkeypatch.setattr(candidates, "_COMPARE_ALL", 10)
        assert knowledge.recall(ANN, ["s"], "发票 17", 5, where) == exact
        assert [200 <= hit.metadata["n"] < 260 for hit in exact] == [True] * 5


def test_open_collections_are_bounded(data, monkeypatch):
    monkeypatch.setattr(EmbeddedChroma, "max_open", 1)
    with opened(data) as knowledge:
        knowledge.remember(ANN, "other", DRAFTS)
        served_by_chroma(knowledge, "other")
        assert [best(knowledge, space=name) for name in ("s", "other", "s")] == [CAT] * 3
        assert len(knowledge._chroma._open) == 1


@pytest.mark.parametrize(
    ("scope", "forgotten"),
    [({"keys": ["cat"]}, False), ({"keys": ["cat"]}, True), ({"space": "s"}, False), ({}, False)],
)
def test_an_erasure_leaves_no_text_term_or_vector_in_the_folder(data, scope, forgotten):
    def holders(needle):
        return [path.name for path in data.rglob("*") if path.is_file() and needle in path.read_bytes()]

    with opened(data) as knowledge:
        packed = embedder().embed_passages([CAT])[0].astype("<f2")
        assert best(knowledge) == CAT
        graph = np.fromfile(next(data.rglob("data_level0.bin")), np.float32)  # Chroma has rescaled its copy a little
        runs = np.lib.stride_tricks.sliding_window_view(graph, 8)
        indexed = runs[np.isclose(runs, packed[:8], atol=1e-4).all(axis=1)][0]
        needles = [b"Zorblatt", b"zorblatt", packed[:16].tobytes(), indexed.tobytes()]
        assert all(map(holders, needles))
        if forgotten:  # Chroma has then deleted its vector already.
            knowledge.forget(ANN, None, "s", NoteFilter(key="cat"), NO_KEY)
            knowledge.remember(ANN, "s", [Draft(f"Bill {n}") for n in range(70)])
            served_by_chroma(knowledge)
        [folder] = (data / "chroma").iterdir()
        with knowledge._database.write() as connection:
            erased = knowledge.erase(connection, ANN.tenant, "erasure_1", **scope)
        knowledge.purge()
        held = [row.terms for index in knowledge._indexes._held.values() for row in index.passages.values()]
        assert "zorblatt" not in str(held)
        assert folder.exists() == bool(held) == ("keys" in scope)  # Neither index is built again for one note.
        assert len(erased) == (1 if "keys" in scope else len(DRAFTS))
        assert [holders(needle) for needle in needles] == [[]] * 4
        assert CAT not in [hit.text for hit in knowledge.recall(ANN, ["s"], CAT)]


def test_a_vector_that_chroma_has_only_logged_is_erased_too(data):
    def holders():
        return [path.name for path in (data / "chroma").rglob("*") if path.is_file() and needle in path.read_bytes()]

    text = "The train leaves at dawn"
    needle = embedder().embed_passages([text])[0].astype("<f2").astype("<f4")[:8].tobytes()
    with opened(data) as knowledge:
        knowledge.remember(ANN, "s", [Draft(text, key="train"), *(Draft(f"Bill {n}") for n in range(70))])
        served_by_chroma(knowledge)
        assert holders() == ["chroma.sqlite3"]
        with knowledge._database.write() as connection:
            knowledge.erase(connection, ANN.tenant, "erasure_1", keys=["train"])
        knowledge.purge()
        assert (holders(), len(knowledge._chroma._open)) == ([], 1)
        assert best(knowledge) == CAT


@pytest.fixture
def chroma(tmp_path):
    """Of the test's own, to be frozen."""
    running = Chroma(tmp_path / "chroma").start()
    yield running
    running.kill()


def test_replicas_share_a_chroma_server_and_outlive_its_faults(data, chroma):
    collections = f"{chroma.url}/api/v2/tenants/default_tenant/databases/default_database/collections"
    with opened(data, chroma.url) as first, opened(data, chroma.url) as second:
        served_by_chroma(first)
        served_by_chroma(second)
        first.remember(ANN, "s", [Draft("The train leaves at dawn")])
        assert (best(second), best(second, "火车几点出发")) == (CAT, "The train leaves at dawn")

        chroma.process.send_signal(signal.SIGSTOP)  # it hangs, which is worse than refusing
        hits = second.recall(ANN, ["s"], "Zorblatt")
        assert (hits[0].text, hits.degraded, second.ready()) == (CAT, True, False)
        assert second.for_context(ANN, Scope(["s"]), "Zorblatt the cat", 1).degraded
        chroma.process.send_signal(signal.SIGCONT)
        eventually(lambda: first.ready() and second.ready())
        assert not second.recall(ANN, ["s"], "Zorblatt").degraded

        (old,) = httpx.get(collections).json()
        httpx.delete(f"{collections}/{old['name']}").raise_for_status()
        assert best(second) == CAT
        served_by_chroma(second)

        def ids():
            return set(httpx.post(f"{collections}/{new['id']}/get", json={"include": []}).json()["ids"])

        (new,) = httpx.get(collections).json()
        before = ids()
        with first._database.write() as connection:
            first.erase(connection, ANN.tenant, "erasure_1", keys=["cat"])
        first.purge()
        assert len(before - ids()) == 1
        assert best(second, CAT) != CAT


def test_notes_are_withdrawn_when_they_end_or_their_space_closes(tmp_path):
    guest = Caller("default", "guest", "agent", spaces=frozenset({"other"}))
    with opened(tmp_path) as knowledge:
        ids = knowledge.remember(ANN, "team", [Draft(CAT), Draft("old", key="k"), Draft("forgotten")])
        knowledge.remember(ANN, "team", [Draft("new", key="k")])
        knowledge.forget(ANN, ids[2], None, NoteFilter(), NO_KEY)
        assert knowledge.withdrawn(ANN, TEAM, ids) == set(ids[1:])
        assert knowledge.withdrawn(ANN, Scope(["other"]), ids) == knowledge.withdrawn(guest, TEAM, ids) == set(ids)
        assert knowledge.for_context(guest, TEAM, CAT, 1).passages == ()
        assert knowledge.read(ANN, TEAM, ids[0]) == CAT
        for caller, spaces, id in ((guest, TEAM, ids[0]), (ANN, Scope(["other"]), ids[0]), (ANN, TEAM, ids[2])):
            with pytest.raises(NotFound):
                knowledge.read(caller, spaces, id)
        with pytest.raises(PermissionDenied):
            knowledge.recall(guest, ["team"], CAT)
