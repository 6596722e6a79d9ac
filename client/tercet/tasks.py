"""Making and finding tasks."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from tercet import wire
from tercet.arguments import listed
from tercet.errors import InvalidInput
from tercet.operation import Handle, Steps, Transport, ask, collect, id_of, operation
from tercet.task import Task
from tercet.task_records import TaskEvent, TaskSummary
from tercet.v1 import tasks_pb2 as pb


class TaskCalls[Mode: Transport](Handle[Mode]):
    @operation
    def create_task(
        self,
        goal: str,
        criteria: Iterable[str] = (),
        constraints: Iterable[str | tuple[str, str] | tuple[str, str, str]] = (),
        *,
        steps: Iterable[str] = (),
        parent: Task[Any] | str | None = None,
        subject: str | None = None,
        summary_instructions: str = "",
        reason: str = "",
    ) -> Steps[Task[Mode]]:
        """A constraint is a text, which is high, or `(text, priority)`, or `(text, priority, source)`.

        With `parent` it is a subtask, and inherits the parent's constraints and subject.
        """
        request = wire.encode(
            pb.CreateTaskRequest,
            goal=goal,
            criteria=listed(criteria),
            constraints=[_constraint(constraint) for constraint in listed(constraints)],
            steps=listed(steps),
            parent_id=id_of(parent),
            subject=subject,
            summary_instructions=summary_instructions,
            reason=reason,
        )
        return Task(self._connection, (yield from ask(request, pb.CreateTaskResponse)).id)

    @operation
    def task(self, id: str) -> Steps[Task[Mode]]:
        """An existing task. Raises NotFound."""
        if not id:
            raise InvalidInput("The task's id is empty.")
        yield wire.encode(pb.ListTaskEventsRequest, task_id=id, page_size=1)
        return Task(self._connection, id)

    @operation
    def find_tasks(
        self,
        text: str | None = None,
        *,
        status: str | None = None,
        agent: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        subject: str | None = None,
        parent: Task[Any] | str | None = None,
        limit: int | None = None,
    ) -> Steps[list[TaskSummary]]:
        """Newest first. `agent` created or changed the task; `since` and `until` bound its creation."""
        request = wire.encode(
            pb.ListTasksRequest,
            text=text,
            status=status,
            agent=agent,
            since=since,
            until=until,
            subject=subject,
            parent_id=id_of(parent),
        )
        return (yield from collect(request, "tasks", TaskSummary, limit))

    @operation
    def find_events(
        self,
        *,
        task: Task[Any] | str | None = None,
        kind: str | None = None,
        author: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        item: str | None = None,
        subject: str | None = None,
        newest_first: bool = False,
        limit: int | None = None,
    ) -> Steps[list[TaskEvent]]:
        """Events of all tasks, or of one. Without `task`, `item` must be a constraint's id."""
        request = wire.encode(
            pb.ListTaskEventsRequest,
            task_id=id_of(task),
            kind=kind,
            author=author,
            since=since,
            until=until,
            item=item,
            subject=subject,
            newest_first=newest_first,
        )
        return (yield from collect(request, "events", TaskEvent, limit))


def _constraint(given: Any) -> pb.TaskChange.AddConstraint:
    parts = (given,) if isinstance(given, str) else given
    if not isinstance(parts, (tuple, list)) or not 1 <= len(parts) <= 3:
        raise InvalidInput("A constraint is a text, (text, priority) or (text, priority, source).")
    return wire.encode(pb.TaskChange.AddConstraint, **dict(zip(("text", "priority", "source"), parts, strict=False)))
