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
from tercet_server.tasks.items import EventKind, Goal, Status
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
    # An erasure that ran beside the check looks like tampering, so the check is repeated if the status changed.
    while not result.ok and (latest := task_row(connection, tenant, task_id)).status != task.status:
        task, result = latest, _check(connection, latest, kept_head.strip())
    return result


def _check(connection: Connection, task: TaskRow, kept_head: str) -> Verification:
    version, head, kept_found = 0, task.id, not kept_head
    erasure = _recorded_erasure(connection, task)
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
        if hash_of(head, event._mapping) != event.hash or event.subject != task.subject:
            return broken(f"Event {event.version} was altered.", event.version)
        if fault := _text_fault(event, erasure):
            return broken(f"The text of event {event.version} {fault}.", event.version)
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


def _recorded_erasure(connection: Connection, task: TaskRow) -> str | None:
    events = task_events.c
    last = select(events.item).where(
        events.tenant == task.tenant,
        events.task_id == task.id,
        events.version == task.version,
        events.kind == EventKind.TASK_ERASED,
    )
    erasure: str | None = connection.scalar(last)
    return erasure


def _text_fault(event: Row[Any], erasure: str | None) -> str | None:
    if event.text_id is None:
        return None
    if event.owner != event.task_id:
        return "is missing"
    if event.body is None:
        return None if erasure and event.erasure == erasure else "was emptied with no erasure on record"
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
