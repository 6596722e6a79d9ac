"""A task at one version, and loading it from its events."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, bindparam, select

from tercet.errors import NotFound, TercetError
from tercet.task_records import Constraint, Decision, Item, Step
from tercet_server.context.sources import Brief
from tercet_server.tasks.events import WITH_TEXTS, Entry, entry_of
from tercet_server.tasks.items import Goal, Status
from tercet_server.tasks.tables import task_events, tasks

T = TypeVar("T", bound=Item)

_ROW = select(tasks).where(tasks.c.tenant == bindparam("tenant"), tasks.c.id == bindparam("id"))
_LOCKED_ROW = _ROW.with_for_update()


def _in_task(events: Any) -> tuple[Any, ...]:
    return events.c.tenant == bindparam("tenant"), events.c.task_id == bindparam("id")


_first, _last = task_events.alias("first_event"), task_events.alias("last_event")
_LAST_OF_ITEM = (
    select(_last.c.version)
    .where(*_in_task(_last), _last.c.item == _first.c.item, _last.c.time <= bindparam("time"))
    .order_by(_last.c.time.desc())
    .limit(1)
    .scalar_subquery()
)
_LAST_OF_EACH = select(_LAST_OF_ITEM).where(
    *_in_task(_first), _first.c.origin == _first.c.version, _first.c.origin <= bindparam("version")
)
_STANDING = WITH_TEXTS.where(*_in_task(task_events), task_events.c.version.in_(_LAST_OF_EACH))
_BETWEEN = WITH_TEXTS.where(
    *_in_task(task_events), task_events.c.version.between(bindparam("first"), bindparam("last"))
).order_by(task_events.c.version)


class Contents:
    """Reads a task's items, which are kept in the order in which they were added."""

    entries: Mapping[str, Entry]

    def all(self, kind: type[T]) -> list[T]:
        return [entry.item for entry in self.entries.values() if type(entry.item) is kind]

    @property
    def goal(self) -> Goal:
        item = self.entries["goal"].item
        assert isinstance(item, Goal)
        return item

    @property
    def status(self) -> Status:
        item = self.entries["status"].item if "status" in self.entries else None
        return item if isinstance(item, Status) else Status("status", self.goal.author, 1, "open")

    def plan(self) -> list[Step]:
        order: list[str] = []
        steps = {step.id: step for step in self.all(Step)}
        for step in steps.values():
            order.insert(order.index(step.before) if step.before else len(order), step.id)
        return [steps[id] for id in order]

    def standing_decisions(self) -> list[Decision]:
        decisions = self.all(Decision)
        replaced = {decision.replaces for decision in decisions}
        return [decision for decision in decisions if decision.id not in replaced]


@dataclass(eq=False)
class State(Contents):
    id: str
    version: int
    head: str
    time: datetime
    entries: Mapping[str, Entry]
    # By the step that the reader holds, with the ancestors' heads that each was made from.
    briefs: dict[str, tuple[tuple[str, ...], Brief]] = field(default_factory=dict)

    @functools.cached_property
    def constraints(self) -> list[Constraint]:
        return [constraint for constraint in self.all(Constraint) if not constraint.retired]


def task_row(connection: Connection, tenant: str, task_id: str, *, lock: bool = False) -> Row[Any]:
    row = connection.execute(_LOCKED_ROW if lock else _ROW, {"tenant": tenant, "id": task_id}).first()
    if row is None:
        raise NotFound(f"There is no task {task_id[:40]!r}.")
    return row


def live(row: Row[Any]) -> Row[Any]:
    if row.status == "erased":
        raise NotFound(f"The task {row.id} was erased.")
    return row


def events_between(connection: Connection, tenant: str, task_id: str, first: int, last: int) -> Sequence[Row[Any]]:
    return connection.execute(_BETWEEN, {"tenant": tenant, "id": task_id, "first": first, "last": last}).all()


def load(connection: Connection, tenant: str, task_id: str, version: int, head: str, time: datetime) -> State:
    """The task after the event with this version, hash and time. It reads one event an item, however many passed."""
    rows = connection.execute(_STANDING, {"tenant": tenant, "id": task_id, "version": version, "time": time})
    entries = entries_of(sorted(rows, key=lambda row: row.origin))
    if "goal" not in entries:
        raise _damaged(task_id)
    return State(task_id, version, head, time, entries)


def entries_of(rows: Iterable[Row[Any]]) -> dict[str, Entry]:
    entries = {}
    for row in rows:
        if (entry := entry_of(row)) is None:
            raise NotFound(f"The task {row.task_id} was erased.") if row.erasure else _damaged(row.task_id)
        entries[row.item] = entry
    return entries


def _damaged(task_id: str) -> TercetError:
    return TercetError(f"The stored events of {task_id} are damaged; verify the task to find the first of them.")
