"""Recomputes a task's hash chain, from its events and their texts."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Row, select

from tercet.audit_records import Verification
from tercet.errors import NotFound
from tercet.task_records import TaskStatus
from tercet_server.storage.queries import walk
from tercet_server.storage.texts import digest, texts
from tercet_server.tasks.events import WITH_TEXTS, hash_of, record_of
from tercet_server.tasks.items import ERASURE_EVENTS, EventKind, Goal, Status, subject_of
from tercet_server.tasks.state import task_row
from tercet_server.tasks.tables import TaskRow, task_events

_BATCH = 500


def verify(connection: Connection, tenant: str, task_id: str, kept_head: str) -> Verification:
    try:
        task = task_row(connection, tenant, task_id)
    except NotFound:
        if next(_events(connection, tenant, task_id), None) is None:
            raise
        return Verification(task_id, False, 0, "", None, "The task has events, but its own row is missing.")
    result = _check(connection, task, kept_head.strip())
    # An erasure that ran beside the check looks like tampering, so the check is repeated if one did.
    while not result.ok:
        latest = task_row(connection, tenant, task_id)
        if _recorded_erasures(connection, latest) == _recorded_erasures(connection, task):
            break
        task, result = latest, _check(connection, latest, kept_head.strip())
    return result


def _check(connection: Connection, task: TaskRow, kept_head: str) -> Verification:
    version, head, kept_found = 0, task.id, not kept_head
    erasures = _recorded_erasures(connection, task)
    derived: dict[str, Any] = {"status": TaskStatus.OPEN}

    def broken(problem: str, at: int | None = None) -> Verification:
        return Verification(task.id, False, version, head if version else "", at, problem)

    for event in _events(connection, task.tenant, task.id):
        if event.version != version + 1:
            return broken(f"Event {version + 1} is missing.", version + 1)
        if event.version > task.version:
            if task_row(connection, task.tenant, task.id).version < event.version:
                return broken(f"Event {event.version} lies past the task's recorded head.", event.version)
            break  # This event was written after the check began.
        if hash_of(head, event._mapping) != event.hash:
            return broken(f"Event {event.version} was altered.", event.version)
        if fault := _text_fault(event, erasures):
            return broken(f"The text of event {event.version} {fault}.", event.version)
        record = record_of(event)
        if event.subject != ((record and subject_of(record.item)) or task.subject):
            return broken(f"Event {event.version} was altered.", event.version)
        derived |= _effect(event)
        version, head, kept_found = event.version, event.hash, kept_found or event.hash == kept_head
    if version < task.version:
        return broken(f"Event {version + 1} is missing.", version + 1)
    if differing := [name for name, value in {**derived, "head": head}.items() if getattr(task, name) != value]:
        return broken(f"The task's row disagrees with its events on: {', '.join(differing)}.")
    if not kept_found:
        return broken("The given head is not in the chain: events were rewritten or cut off, or it is another task's.")
    return Verification(task.id, True, version, head)


def _events(connection: Connection, tenant: str, task_id: str) -> Iterator[Row[Any]]:
    events = task_events.c
    query = WITH_TEXTS.add_columns(texts.c.salt, texts.c.owner).where(
        events.tenant == tenant, events.task_id == task_id
    )
    return walk(connection, query, events.version, _BATCH)


def _recorded_erasures(connection: Connection, task: TaskRow) -> set[str]:
    recorded = select(task_events.c.item).filter_by(tenant=task.tenant, task_id=task.id)
    in_chain = (task_events.c.kind.in_(ERASURE_EVENTS), task_events.c.version <= task.version)
    return set(connection.scalars(recorded.where(*in_chain)))


def _text_fault(event: Row[Any], erasures: set[str]) -> str | None:
    if event.text_id is None:
        return None
    if event.owner != event.task_id:
        return "is missing"
    if event.body is None:
        return None if event.erasure in erasures else "was emptied with no erasure on record"
    body = event.body if isinstance(event.body, bytes) else str(event.body).encode()  # SQLite allows any type.
    return None if isinstance(event.salt, bytes) and digest(event.salt + body) == event.text_id else "was altered"


def _effect(event: Row[Any]) -> dict[str, Any]:
    """The columns of the task's row that this event sets."""
    if event.kind == EventKind.TASK_ERASED:
        return {"status": TaskStatus.ERASED}
    record = record_of(event) if event.item in ("goal", "status") else None
    if record and isinstance(goal := record.item, Goal):
        return {"goal": event.text_id, "author": goal.author, "parent_id": goal.parent_id, "subject": goal.subject}
    return {"status": record.item.status} if record and isinstance(record.item, Status) else {}
