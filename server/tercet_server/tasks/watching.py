"""Streams of a task's events. They are read from SQL by version, so none is skipped, whichever replica wrote it."""

import threading
from collections.abc import Callable, Iterator

from tercet.errors import InvalidInput, Unavailable
from tercet.task_records import TaskEvent, TaskStatus
from tercet_server.access.caller import Caller
from tercet_server.access.limits import ConcurrencyLimit
from tercet_server.storage.database import Database
from tercet_server.tasks.events import event_of
from tercet_server.tasks.state import events_between, task_row

MAX_WATCHERS = 64  # each holds one of the server's workers
_FULL = f"This server has {MAX_WATCHERS} watchers, which is its limit; close one, or poll."
_POLL_SECONDS = 0.25  # how soon a watcher sees another replica's write
_BATCH = 200


class Watchers:
    def __init__(self, database: Database, lapse_claims: Callable[[Caller, str], object]) -> None:
        self._database, self._lapse_claims = database, lapse_claims
        self._written = threading.Condition()
        self._places = ConcurrencyLimit(MAX_WATCHERS, _FULL, Unavailable)

    def wake(self) -> None:
        with self._written:
            self._written.notify_all()

    def watch(self, caller: Caller, task_id: str, after: int) -> Iterator[list[TaskEvent]]:
        """Yields the events past `after` in batches, and an empty one now and then while there are none."""
        with self._places.share():
            yield from self._follow(caller, task_id, after)

    def _follow(self, caller: Caller, task_id: str, after: int) -> Iterator[list[TaskEvent]]:
        while True:
            with self._database.read() as connection:
                task = task_row(connection, caller.tenant, task_id)
                if not 0 <= after <= task.version:
                    raise InvalidInput(f"`after` must be from 0 to the task's version, {task.version}.")
                last = min(task.version, after + _BATCH)
                rows = events_between(connection, caller.tenant, task_id, after + 1, last) if last > after else ()
            yield [event_of(row) for row in rows]
            after = last
            if after < task.version:
                continue
            if task.status == TaskStatus.ERASED:
                return
            if task.leases:
                self._lapse_claims(caller, task_id)  # This makes claims lapse even when nobody else is calling.
            with self._written:
                self._written.wait(_POLL_SECONDS)
