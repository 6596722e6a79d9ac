"""Stores a finished task's decisions and facts as notes."""

from collections.abc import Collection, Iterator

from sqlalchemy import Select, select

from tercet import notes
from tercet.errors import NotFound
from tercet.task_records import Decision, Fact, Item, TaskStatus
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import NO_KEY
from tercet_server.common.batching import batched_by_size
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.knowledge.service import Knowledge
from tercet_server.knowledge.writing import MAX_CALL_BYTES, MAX_CALL_NOTES
from tercet_server.storage.database import Database
from tercet_server.tasks.items import decision_text, fact_text, kind_of, subject_of
from tercet_server.tasks.state import Snapshot, events_between, task_row
from tercet_server.tasks.tables import task_events


def promote(database: Database, knowledge: Knowledge, caller: Caller, state: Snapshot, space: str) -> list[str]:
    """A note's key names its task and item, so a repeat stores nothing new and no task overwrites another's."""
    drafts = [
        *(_note(state, decision, f"Decision: {decision_text(decision)}") for decision in state.current_decisions()),
        *(_note(state, fact, f"{fact.key}: {fact_text(fact)}") for fact in state.all(Fact)),
    ]
    try:
        ids = [id for batch in _batches(drafts) for id in knowledge.remember(caller, space, batch)]
    finally:
        _follow_erasure(database, knowledge, caller.tenant, state.id)
    # A task that was reopened may have replaced a decision that it had promoted.
    current = {decision.id for decision in state.current_decisions()}
    for replaced in (decision.id for decision in state.all(Decision) if decision.id not in current):
        knowledge.forget(caller, None, space, NoteFilter(key=f"{state.id}/{replaced}"), NO_KEY)
    return ids


def keys_of(tenant: str, task_ids: Collection[str]) -> Select[str]:
    """Every key that a note promoted from these tasks can have. Its source may have been changed, but not its key."""
    keys = select(task_events.c.task_id.concat("/").concat(task_events.c.item))
    return keys.where(task_events.c.tenant == tenant, task_events.c.task_id.in_(task_ids))


def _note(state: Snapshot, item: Item, text: str) -> notes.Draft:
    origin, about = f"{state.id}/{item.id}", {"task": state.id, "kind": kind_of(item), "author": item.author}
    return notes.Draft(text, key=origin, source=origin, metadata=about, subject=subject_of(item) or state.goal.subject)


def _batches(drafts: list[notes.Draft]) -> Iterator[list[notes.Draft]]:
    sized = [(draft, notes.check(draft, "A promoted decision or fact")) for draft in drafts]
    for batch in batched_by_size(sized, lambda pair: pair[1], MAX_CALL_NOTES, MAX_CALL_BYTES):
        yield [draft for draft, _ in batch]


def _follow_erasure(database: Database, knowledge: Knowledge, tenant: str, task_id: str) -> None:
    """Erases the new notes if the task was erased while they were being embedded, since that erasure missed them."""
    with database.write() as connection:
        task = task_row(connection, tenant, task_id, lock=True)
        if task.status != TaskStatus.ERASED:
            return
        [erasure] = events_between(connection, tenant, task_id, task.version, task.version)
        knowledge.erase(connection, tenant, erasure.item, keys=keys_of(tenant, [task_id]))
    knowledge.purge()
    raise NotFound(f"The task {task_id} was erased.")
