import contextlib
import dataclasses

import pytest

from tercet import Conflict, InvalidInput, NotFound, PermissionDenied
from tercet_server.access.idempotency import NO_KEY
from tercet_server.knowledge.service import Knowledge
from tercet_server.models.loading import open_embedder
from tercet_server.runtime.settings import Settings
from tercet_server.tasks.service import Tasks


@pytest.fixture
def task(memory):
    task = memory.create_task("Move billing", subject="ada")
    task.record_decision("Dump with pg_dump", reason="It keeps column types", rejected=["CSV"])
    task.set_fact("billing port", 5432)
    task.set_fact("billing port", 6543)
    return task


def recalled(memory):
    return {hit.text: hit.source for hit in memory.recall("billing port and dump", space="team")}


def test_completion_promotes_decisions_and_facts_once(memory, task):
    ids = task.complete(promote_to="team")
    assert task.complete(promote_to="team") == ids
    assert recalled(memory) == {
        "Decision: Dump with pg_dump | Reason: It keeps column types | Rejected: CSV": f"{task.id}/d1",
        "billing port: 6543": f"{task.id}/f1",
    }
    assert [memory.note(id).subject for id in ids] == ["ada", "ada"]
    assert len(memory.find_events(kind="task_completed")) == 1


def test_a_reopened_task_brings_its_own_notes_up_to_date(memory, task):
    other = memory.create_task("Another system")
    other.set_fact("billing port", 80)
    other.complete(promote_to="team")
    task.complete(promote_to="team")
    task.set_status("open")
    task.set_fact("billing port", 7000)
    task.record_decision("Dump by replication", replaces="d1")
    task.complete(promote_to="team")
    assert set(recalled(memory)) == {"Decision: Dump by replication", "billing port: 7000", "billing port: 80"}


def test_a_refused_completion_neither_completes_nor_promotes(memory, task, replica, coder):
    with pytest.raises(InvalidInput):
        task.complete(promote_to=" ")
    confined = dataclasses.replace(coder, spaces=frozenset({"own"}))
    with pytest.raises(PermissionDenied):
        replica.complete(confined, task.id, False, "team", "", None, NO_KEY)
    task.add_criterion("Tests pass")
    with pytest.raises(Conflict):
        task.complete(promote_to="team")
    assert (task.state().status, recalled(memory)) == ("open", {})


def test_a_task_with_nothing_to_promote_completes(memory):
    assert memory.create_task("Goal").complete(promote_to="team") == []


def test_an_erasure_during_promotion_leaves_no_note(memory, task, database, admin, tmp_path):
    class ErasedMeanwhile(Knowledge):
        def remember(self, *arguments):
            with database.write() as connection:
                archive.erase(connection, admin.tenant, [task.id], "era_1")
            return super().remember(*arguments)

    settings = Settings(data=tmp_path)
    with contextlib.closing(ErasedMeanwhile(database, settings, open_embedder(settings))) as knowledge:
        archive = Tasks(database, knowledge)
        with pytest.raises(NotFound, match="erased"):
            archive.complete(admin, task.id, False, "team", "", None, NO_KEY)
    assert recalled(memory) == {}
