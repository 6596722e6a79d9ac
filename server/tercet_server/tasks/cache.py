"""The newest state of each task in use, checked against SQL on every read."""

import threading

from cachetools import LRUCache
from sqlalchemy import Connection, bindparam, select

from tercet.task_records import TaskStatus
from tercet_server.storage.database import Database
from tercet_server.tasks.items import ERASURE_EVENTS
from tercet_server.tasks.state import Snapshot, events_between, load, records_of, require_not_erased, task_row
from tercet_server.tasks.tables import TaskRow, tasks

_CACHE_BYTES = 64 * 2**20
_RECORD_BYTES = 1000  # Python's overhead for one item, besides its text.
_ROWS = select(*tasks.c[TaskRow._fields]).where(
    tasks.c.tenant == bindparam("tenant"), tasks.c.id.in_(bindparam("ids", expanding=True))
)
_SUBTASKS = (
    select(*tasks.c[TaskRow._fields])
    .filter_by(tenant=bindparam("tenant"), parent_id=bindparam("id"))
    .where(tasks.c.status != TaskStatus.ERASED.value)
    .order_by(tasks.c.created, tasks.c.id)
)


class TaskCache:
    """Inside a transaction, use it before writing to the task, so that it caches only committed state."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: LRUCache[tuple[str, str], Snapshot] = LRUCache(_CACHE_BYTES, _weight)
        self._lock = threading.Lock()

    def lineage(self, tenant: str, task_id: str) -> tuple[list[Snapshot], TaskRow]:
        """Returns the task with its ancestors, and the task's row. It takes one query if none of them has changed."""
        known: list[Snapshot] = []
        next_id: str | None = task_id
        while next_id and (state := self._known(tenant, next_id)):
            known.append(state)
            next_id = state.goal.parent_id
        with self._database.read() as connection:
            if known and not next_id:
                wanted = {"tenant": tenant, "ids": [state.id for state in known]}
                heads = {row.head: TaskRow(*row) for row in connection.execute(_ROWS, wanted).all()}
                if all(state.head in heads for state in known):
                    return known, heads[known[0].head]
            row = task_row(connection, tenant, task_id)
            lineage = [self.of(connection, row)]
            while parent_id := lineage[-1].goal.parent_id:
                lineage.append(self.of(connection, task_row(connection, tenant, parent_id)))
            return lineage, row

    def subtasks(self, tenant: str, parent: Snapshot) -> list[Snapshot]:
        """Oldest first, without the erased ones. It takes one query if none of them has changed."""
        if not parent.has_subtasks:
            return []
        with self._database.read() as connection:
            rows = connection.execute(_SUBTASKS, {"tenant": tenant, "id": parent.id}).all()
            return [self.of(connection, TaskRow(*row)) for row in rows]

    def forget(self, tenant: str, task_id: str) -> None:
        with self._lock:
            self._cache.pop((tenant, task_id), None)

    def of(self, connection: Connection, row: TaskRow) -> Snapshot:
        if row.status == TaskStatus.ERASED:
            self.forget(row.tenant, row.id)
        known = self._known(require_not_erased(row).tenant, row.id)
        if known and known.head == row.head:
            return known
        state = _caught_up(connection, known, row) if known else None
        state = state or load(connection, row.tenant, row.id, row.version, row.head, row.updated)
        with self._lock:
            self._cache[row.tenant, row.id] = state
        return state

    def _known(self, tenant: str, task_id: str) -> Snapshot | None:
        with self._lock:
            return self._cache.get((tenant, task_id))


def _caught_up(connection: Connection, known: Snapshot, row: TaskRow) -> Snapshot | None:
    if row.version - known.version > len(known.records) + 100:
        return None  # Loading the task anew reads fewer events.
    rows = events_between(connection, row.tenant, row.id, known.version, row.version)
    if not rows or rows[0].hash != known.head:
        return None  # The database was restored from a backup with a different history.
    if any(event.kind in ERASURE_EVENTS for event in rows[1:]):
        return None  # Earlier events have lost their texts.
    return Snapshot(row.id, row.version, row.head, row.updated, {**known.records, **records_of(rows[1:])})


def _weight(state: Snapshot) -> int:
    return min(_CACHE_BYTES // 2, sum(2 * record.size + _RECORD_BYTES for record in state.records.values()))
