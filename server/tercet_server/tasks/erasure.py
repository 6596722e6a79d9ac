"""Choosing tasks to erase, and erasing them. Both run inside the caller's transaction."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import batched

from sqlalchemy import Connection, select

from tercet.task_records import TaskStatus
from tercet_server.access.idempotency import retries
from tercet_server.storage import texts
from tercet_server.tasks import events, writing
from tercet_server.tasks.items import EventKind
from tercet_server.tasks.state import task_row
from tercet_server.tasks.tables import TaskRow, task_events, tasks


def select_ids(
    connection: Connection,
    tenant: str,
    *,
    ids: Collection[str] | None = None,
    subject: str | None = None,
    idle_since: datetime | None = None,
) -> list[str]:
    """The tasks that pass every filter given, and their subtasks, less any that are erased. No filter gives all.

    `idle_since` takes those that have not changed since then, and have no subtask that has. An unknown id is NotFound.
    """
    query = select(tasks.c.id).where(tasks.c.tenant == tenant, tasks.c.status != TaskStatus.ERASED)
    if subject is not None:
        query = query.where(tasks.c.subject == subject)
    if ids is None:
        chosen = set(connection.scalars(query))
    else:
        rows = (task_row(connection, tenant, id) for id in ids)
        chosen = {row.id for row in rows if row.status != TaskStatus.ERASED and subject in (None, row.subject)}
    if idle_since is not None:
        chosen -= _busy(connection, tenant, idle_since)
    level = chosen
    while level := set(_children(connection, tenant, level)) - chosen:
        chosen = chosen | level
    return sorted(chosen)


def erase(connection: Connection, tenant: str, task_ids: Iterable[str], erasure_id: str, author: str) -> list[str]:
    """Destroys the texts of these tasks and their subtasks, and returns the ids of those that were not yet erased."""
    erased, level = [], sorted(set(task_ids))
    while level:
        for id in level:
            # The task is locked before its subtasks are listed, so that none can be added in between.
            task = task_row(connection, tenant, id, lock=True)
            if task.status != TaskStatus.ERASED:
                _erase_one(connection, task, erasure_id, author)
                erased.append(id)
        level = sorted(_children(connection, tenant, level))
    return erased


def erase_items(connection: Connection, tenant: str, subject: str, erasure_id: str, author: str) -> dict[str, int]:
    """Call it once the tasks about this subject are erased, so that only items in shared tasks are left."""
    about = (task_events.c.tenant == tenant, task_events.c.subject == subject)
    counts = {}
    for id in sorted(connection.scalars(select(task_events.c.task_id).where(*about).distinct())):
        task = task_row(connection, tenant, id, lock=True)
        here = (*about, task_events.c.task_id == id)
        text_ids = select(task_events.c.text_id).where(*here)
        texts.erase(connection, tenant, texts.texts.c.id.in_(text_ids), erasure_id)
        cleared = task_events.update().where(*here).values(subject=task.subject)
        counts[id] = len(set(connection.scalars(cleared.returning(task_events.c.item))))
        event = events.NewEvent(EventKind.SUBJECT_ERASED, author, erasure_id, task.version + 1, text_id=None)
        writing.update(connection, task, events.append(connection, task, [event]))
    return counts


def _erase_one(connection: Connection, task: TaskRow, erasure_id: str, author: str) -> None:
    tenant, id = task.tenant, task.id
    texts.erase(connection, tenant, texts.texts.c.owner == id, erasure_id)
    connection.execute(retries.delete().where(retries.c.tenant == tenant, retries.c.owner == id))
    own_events = task_events.update().where(task_events.c.tenant == tenant, task_events.c.task_id == id)
    connection.execute(own_events.values(subject=None))
    event = events.NewEvent(EventKind.TASK_ERASED, author, erasure_id, task.version + 1, text_id=None)
    emptied = task._replace(subject=None, leases=None, status=TaskStatus.ERASED)
    writing.update(connection, task, events.append(connection, emptied, [event]))


def _children(connection: Connection, tenant: str, parent_ids: Iterable[str]) -> Iterator[str]:
    query = select(tasks.c.id).where(tasks.c.tenant == tenant, tasks.c.status != TaskStatus.ERASED)
    for batch in batched(parent_ids, 1000):
        yield from connection.scalars(query.where(tasks.c.parent_id.in_(batch))).all()


def _busy(connection: Connection, tenant: str, since: datetime) -> set[str]:
    """The tasks that changed at or after `since`, and their ancestors."""
    query = select(tasks.c.id, tasks.c.parent_id, tasks.c.updated)
    rows = connection.execute(query.where(tasks.c.tenant == tenant, tasks.c.status != TaskStatus.ERASED)).all()
    parents, busy = {row.id: row.parent_id for row in rows}, set()
    for row in rows:
        id = row.id if row.updated >= since else None
        while id and id not in busy:
            busy.add(id)
            id = parents.get(id)
    return busy
