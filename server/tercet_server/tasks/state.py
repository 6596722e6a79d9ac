"""A task at one version, and loading it from its events."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, FromClause, bindparam, select

from tercet.errors import NotFound, TercetError
from tercet.task_records import Constraint, Decision, Item, Step, TaskStatus
from tercet_server.context.sources import Brief, Progress
from tercet_server.tasks.events import WITH_TEXTS, ItemRecord, record_of
from tercet_server.tasks.items import APPLICATION, ERASURE_EVENTS, Erased, Goal, Reader, Status, Subtask, subject_of
from tercet_server.tasks.tables import EventRow, TaskRow, task_events, tasks

_ROW = select(*tasks.c[TaskRow._fields]).where(tasks.c.tenant == bindparam("tenant"), tasks.c.id == bindparam("id"))
_LOCKED_ROW = _ROW.with_for_update()


def _in_task(events: FromClause) -> tuple[ColumnElement[bool], ...]:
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
_LATEST_EVENTS = WITH_TEXTS.where(*_in_task(task_events), task_events.c.version.in_(_LAST_OF_EACH))
_BETWEEN = WITH_TEXTS.where(
    *_in_task(task_events), task_events.c.version.between(bindparam("first"), bindparam("last"))
).order_by(task_events.c.version)


class TaskItems:
    """Reads a task's items, which are kept in the order in which they were added."""

    records: Mapping[str, ItemRecord]
    reader: Reader = APPLICATION

    def all[T: Item](self, kind: type[T]) -> list[T]:
        """Those that the reader may see."""
        items = (record.item for record in self.records.values())
        return [item for item in items if type(item) is kind and self.reader.sees(item)]

    @property
    def goal(self) -> Goal:
        item = self.records["goal"].item
        assert isinstance(item, Goal)
        return item

    @property
    def status(self) -> Status:
        item = self.records["status"].item if "status" in self.records else None
        return item if isinstance(item, Status) else Status("status", self.goal.author, 1, TaskStatus.OPEN)

    def plan(self) -> list[Step]:
        order: list[str] = []
        steps = {step.id: step for step in self.all(Step)}
        for step in steps.values():
            # The step that it went before may be erased, or another person's.
            order.insert(order.index(step.before) if step.before in steps else len(order), step.id)
        return [steps[id] for id in order]

    def current_decisions(self) -> list[Decision]:
        decisions = self.all(Decision)
        # One person's decision replaces a shared one only for that person.
        subjects = {decision.id: decision.subject for decision in decisions}
        replaced = {
            decision.replaces
            for decision in decisions
            if decision.replaces and decision.subject in (None, self.reader.subject, subjects.get(decision.replaces))
        }
        return [decision for decision in decisions if decision.id not in replaced]


@dataclass(eq=False)
class Snapshot(TaskItems):
    id: str
    version: int
    head: str
    time: datetime
    records: Mapping[str, ItemRecord]
    reader: Reader = APPLICATION
    # Cached briefs, by reader and the step that it holds. Each has the ancestors' hashes that it was made from.
    briefs: dict[tuple[Reader, str], tuple[tuple[str, ...], Brief]] = field(default_factory=dict)
    as_subtask: dict[Reader, Progress] = field(default_factory=dict)  # cached, for its parent's briefs

    def seen_by(self, reader: Reader) -> Snapshot:
        """Readers who see the same items are the same, so that they share their cached briefs."""
        if not self._subjects:
            return self
        subject = reader.subject if reader.subject in self._subjects else None
        return replace(self, reader=replace(reader, subject=subject))

    @functools.cached_property
    def _subjects(self) -> set[str]:
        return {subject for record in self.records.values() if (subject := subject_of(record.item))}

    @functools.cached_property
    def has_subtasks(self) -> bool:
        return bool(self.all(Subtask))

    @functools.cached_property
    def constraints(self) -> list[Constraint]:
        return [constraint for constraint in self.all(Constraint) if not constraint.retired]


def task_row(connection: Connection, tenant: str, task_id: str, *, lock: bool = False) -> TaskRow:
    row = connection.execute(_LOCKED_ROW if lock else _ROW, {"tenant": tenant, "id": task_id}).first()
    if row is None:
        raise NotFound(f"There is no task {task_id[:40]!r}.")
    return TaskRow(*row)


def require_not_erased(row: TaskRow) -> TaskRow:
    if row.status == TaskStatus.ERASED:
        raise NotFound(f"The task {row.id} was erased.")
    return row


def events_between(connection: Connection, tenant: str, task_id: str, first: int, last: int) -> Sequence[EventRow]:
    return connection.execute(_BETWEEN, {"tenant": tenant, "id": task_id, "first": first, "last": last}).all()


def load(connection: Connection, tenant: str, task_id: str, version: int, head: str, time: datetime) -> Snapshot:
    """Loads the task as it was after the event with this version, hash and time. It reads one event for each item."""
    rows = connection.execute(_LATEST_EVENTS, {"tenant": tenant, "id": task_id, "version": version, "time": time})
    records = records_of(sorted(rows, key=lambda row: row.origin))
    if "goal" not in records:
        raise _damaged(task_id)
    return Snapshot(task_id, version, head, time, records)


def records_of(rows: Iterable[EventRow]) -> dict[str, ItemRecord]:
    records = {}
    for row in rows:
        if row.kind in ERASURE_EVENTS:
            continue
        if record := record_of(row):
            records[row.item] = record
        elif not row.erasure:
            raise _damaged(row.task_id)
        elif row.item == "goal":
            raise NotFound(f"The task {row.task_id} was erased.")
        else:
            records[row.item] = ItemRecord(Erased(row.item, row.author, row.version), row.origin, row.author, "")
    return records


def _damaged(task_id: str) -> TercetError:
    return TercetError(f"The stored events of {task_id} are damaged; verify the task to find the first of them.")
