"""Reading the archive: searches, a task at any moment, and the difference between two moments."""

from collections.abc import Callable, Sequence
from datetime import datetime

from sqlalchemy import Connection, select

from tercet.audit_records import Verification
from tercet.errors import NotFound
from tercet.task_records import (
    Criterion,
    Decision,
    Evidence,
    Fact,
    TaskDifference,
    TaskEvent,
    TaskState,
    TaskSummary,
)
from tercet_server.access.caller import Caller
from tercet_server.storage.database import Database
from tercet_server.storage.pages import Page
from tercet_server.storage.searching import searching
from tercet_server.tasks import search, verification
from tercet_server.tasks.events import ItemRecord
from tercet_server.tasks.items import Subtask, describe, kind_of
from tercet_server.tasks.search import EventFilter, TaskFilter
from tercet_server.tasks.state import Snapshot, load, require_not_erased, task_row
from tercet_server.tasks.tables import task_events

Moment = int | datetime | None  # a version, a time, or now


class TaskAudit:
    def __init__(self, database: Database, current: Callable[[Caller, str], list[Snapshot]]) -> None:
        self._database, self._current = database, current

    def find_tasks(self, caller: Caller, wanted: TaskFilter, page: Page) -> tuple[list[TaskSummary], str]:
        with searching(self._database) as connection:
            return search.find_tasks(connection, caller.tenant, wanted, page)

    def find_events(self, caller: Caller, wanted: EventFilter, page: Page) -> tuple[list[TaskEvent], str]:
        with searching(self._database) as connection:
            return search.find_events(connection, caller.tenant, wanted, page)

    def verify(self, caller: Caller, task_id: str, head: str = "") -> Verification:
        with searching(self._database) as connection:
            return verification.verify(connection, caller.tenant, task_id, head)

    def state(self, caller: Caller, task_id: str, at: Moment = None, above_at: datetime | None = None) -> TaskState:
        """The tasks above it are taken at the same moment, unless `above_at` gives a later one.

        A version lasts until the task's own next event, and meanwhile the constraints that it inherits can change.
        """
        lineage = self._lineage(caller, task_id, at, above_at)
        if not lineage:
            raise NotFound(f"The task {task_id} did not exist yet at that moment.")
        state, goal = lineage[0], lineage[0].goal
        return TaskState(
            id=state.id,
            version=state.version,
            head=state.head,
            time=state.time,
            goal=goal.text,
            status=state.status.status,
            overridden=state.status.overridden,
            author=goal.author,
            parent_id=goal.parent_id,
            subject=goal.subject,
            summary_instructions=goal.summary_instructions,
            criteria=state.all(Criterion),
            constraints=[constraint for task in reversed(lineage) for constraint in task.constraints],
            steps=state.plan(),
            decisions=state.all(Decision),
            facts=state.all(Fact),
            evidence=state.all(Evidence),
            subtask_ids=[subtask.id for subtask in state.all(Subtask)],
        )

    def diff(self, caller: Caller, task_id: str, start: Moment, end: Moment) -> list[TaskDifference]:
        before, after = (_records(self._lineage(caller, task_id, moment)) for moment in (start, end))
        differences = []
        for id in before | after:
            sides = before.get(id), after.get(id)
            old, new = (describe(record.item) if record else None for record in sides)
            if old != new:
                last = max(filter(None, sides), key=lambda record: record.item.version)
                differences.append(TaskDifference(id, kind_of(last.item), old, new, last.author, last.reason))
        return differences

    def _lineage(self, caller: Caller, task_id: str, at: Moment, above_at: datetime | None = None) -> list[Snapshot]:
        """Returns the task and its ancestors at one moment, or nothing if the task did not exist yet."""
        if at is None:
            return self._current(caller, task_id)
        with searching(self._database) as connection:
            row = require_not_erased(task_row(connection, caller.tenant, task_id))
            if isinstance(at, int) and not 0 <= at <= row.version:
                raise NotFound(f"The task has no version {at}; its newest is {row.version}.")
            lineage: list[Snapshot] = []
            state = _past(connection, caller.tenant, task_id, at)
            while state:
                lineage.append(state)
                time = above_at or (at if isinstance(at, datetime) else lineage[0].time)
                parent_id = state.goal.parent_id
                state = _past(connection, caller.tenant, parent_id, time) if parent_id else None
            return lineage


def _past(connection: Connection, tenant: str, task_id: str, at: int | datetime) -> Snapshot | None:
    events = task_events.c
    query = select(events.version, events.hash, events.time).where(events.tenant == tenant, events.task_id == task_id)
    if isinstance(at, int):
        query = query.where(events.version == at)
    else:
        query = query.where(events.time <= at).order_by(events.time.desc()).limit(1)
    event = connection.execute(query).first()
    return load(connection, tenant, task_id, *event) if event else None


def _records(lineage: Sequence[Snapshot]) -> dict[str, ItemRecord]:
    if not lineage:
        return {}
    state = lineage[0]
    inherited = {id: record for task in lineage[:0:-1] for id, record in task.records.items() if id.startswith("con_")}
    return {"status": ItemRecord(state.status, 1, state.goal.author, ""), **inherited, **state.records}
