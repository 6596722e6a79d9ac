"""The newest state of each task in use, checked against SQL on every read."""

import threading
from typing import Any

from cachetools import LRUCache
from sqlalchemy import Connection, Row, bindparam, select

from tercet_server.storage.database import Database
from tercet_server.tasks.state import State, entries_of, events_between, live, load, task_row
from tercet_server.tasks.tables import tasks

_CACHE_BYTES = 64 * 2**20
_ENTRY_BYTES = 1000  # the objects around an item's text
_HEADS = select(tasks.c.head, tasks.c.leases).where(
    tasks.c.tenant == bindparam("tenant"), tasks.c.id.in_(bindparam("ids", expanding=True))
)


class States:
    """In a transaction, call it before writing to the task, so that it keeps only what is committed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: LRUCache[tuple[str, str], State] = LRUCache(_CACHE_BYTES, _weight)
        self._lock = threading.Lock()

    def lineage(self, tenant: str, task_id: str) -> tuple[list[State], Row[Any]]:
        """The task and its ancestors, and a row with its leases. One SELECT if none of them has changed."""
        known: list[State] = []
        next_id: str | None = task_id
        while next_id and (state := self._known(tenant, next_id)):
            known.append(state)
            next_id = state.goal.parent_id
        with self._database.read() as connection:
            if known and not next_id:
                wanted = {"tenant": tenant, "ids": [state.id for state in known]}
                heads = {row.head: row for row in connection.execute(_HEADS, wanted).all()}
                if all(state.head in heads for state in known):
                    return known, heads[known[0].head]
            row = task_row(connection, tenant, task_id)
            lineage = [self.of(connection, row)]
            while parent_id := lineage[-1].goal.parent_id:
                lineage.append(self.of(connection, task_row(connection, tenant, parent_id)))
            return lineage, row

    def forget(self, tenant: str, task_id: str) -> None:
        with self._lock:
            self._cache.pop((tenant, task_id), None)

    def of(self, connection: Connection, row: Row[Any]) -> State:
        if row.status == "erased":
            self.forget(row.tenant, row.id)
        known = self._known(live(row).tenant, row.id)
        if known and known.head == row.head:
            return known
        state = _caught_up(connection, known, row) if known else None
        state = state or load(connection, row.tenant, row.id, row.version, row.head, row.updated)
        with self._lock:
            self._cache[row.tenant, row.id] = state
        return state

    def _known(self, tenant: str, task_id: str) -> State | None:
        with self._lock:
            return self._cache.get((tenant, task_id))


def _caught_up(connection: Connection, known: State, row: Row[Any]) -> State | None:
    if row.version - known.version > len(known.entries) + 100:
        return None  # loading afresh reads less
    rows = events_between(connection, row.tenant, row.id, known.version, row.version)
    if not rows or rows[0].hash != known.head:
        return None  # the database was restored to another history
    return State(row.id, row.version, row.head, row.updated, {**known.entries, **entries_of(rows[1:])})


def _weight(state: State) -> int:
    return min(_CACHE_BYTES // 2, sum(2 * entry.size + _ENTRY_BYTES for entry in state.entries.values()))
