"""One task: changing it, and reading its past."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from tercet import wire
from tercet.arguments import listed
from tercet.audit import verify_chain
from tercet.audit_records import Verification
from tercet.operation import Handle, Steps, Stream, Transport, ask, collect, operation
from tercet.task_records import TaskDifference, TaskEvent, TaskState
from tercet.v1 import tasks_pb2 as pb

Moment = int | datetime | None  # a version, a time, or now


class Task[Mode: Transport](Handle[Mode]):
    """A handle that holds only the id, so each call sees the task as it is. Each change records its `reason`."""

    def __init__(self, connection: Mode, id: str, version: int | None = None) -> None:
        super().__init__(connection)
        self.id, self._version = id, version

    def __repr__(self) -> str:
        return f"Task({self.id!r})"

    def if_version(self, version: int) -> Task[Mode]:
        """A handle whose changes raise Conflict unless the task is at `version`."""
        return Task(self._connection, self.id, version)

    @operation
    def revise_goal(
        self, text: str | None = None, *, summary_instructions: str | None = None, reason: str = ""
    ) -> Steps[None]:
        """For an admin or the task's creator."""
        yield from self._apply(reason, _change("revise_goal", text=text, summary_instructions=summary_instructions))

    @operation
    def add_criterion(self, text: str, *, reason: str = "") -> Steps[str]:
        """Adds a condition that must be met before the task is completed, and returns its id."""
        return (yield from self._apply(reason, _change("add_criterion", text=text)))

    @operation
    def reword_criterion(self, id: str, text: str, *, reason: str = "") -> Steps[None]:
        """For an admin or the criterion's author. The criterion is open again."""
        yield from self._apply(reason, _change("reword_criterion", id=id, text=text))

    @operation
    def add_evidence(self, criterion: str, text: str = "", *, ref: str = "", reason: str = "") -> Steps[str]:
        """`ref` is `SESSION_ID:m12`, from a session of this agent's. It then opens for the task's sessions."""
        return (yield from self._apply(reason, _change("add_evidence", criterion_id=criterion, text=text, ref=ref)))

    @operation
    def mark_criterion(
        self, id: str, status: str, evidence: str = "", *, ref: str = "", reason: str = ""
    ) -> Steps[None]:
        """`status` is open, met or failed. Met needs evidence: a text or a ref, given here or earlier."""
        proof = [_change("add_evidence", criterion_id=id, text=evidence, ref=ref)] if evidence or ref else []
        yield from self._apply(reason, *proof, _change("mark_criterion", id=id, status=status))

    @operation
    def add_constraint(self, text: str, priority: str = "high", *, source: str = "", reason: str = "") -> Steps[str]:
        """Adds a rule, and returns its id. `priority` is high, medium or low; a high one is in every context."""
        return (yield from self._apply(reason, _change("add_constraint", text=text, priority=priority, source=source)))

    @operation
    def set_priority(self, id: str, priority: str, *, reason: str = "") -> Steps[None]:
        """Only an admin or the constraint's author may lower it."""
        yield from self._apply(reason, _change("set_priority", id=id, priority=priority))

    @operation
    def retire_constraint(self, id: str, *, reason: str = "") -> Steps[None]:
        """For an admin or the constraint's author."""
        yield from self._apply(reason, _change("retire_constraint", id=id))

    @operation
    def add_step(self, text: str, *, before: str | None = None, reason: str = "") -> Steps[str]:
        """Adds a step at the end of the plan, or before the step whose id is `before`, and returns its id."""
        return (yield from self._apply(reason, _change("add_step", text=text, before=before)))

    @operation
    def claim_step(self, id: str | None = None, *, lapse_seconds: float | None = None, reason: str = "") -> Steps[str]:
        """Takes this step, or the first pending one, and returns its id. Raises Conflict if it cannot be had.

        The claim lapses once this agent has been silent on the task for `lapse_seconds`, by default 900.
        """
        return (yield from self._apply(reason, _change("claim_step", id=id, lapse_seconds=lapse_seconds)))

    @operation
    def keep_alive(self) -> Steps[None]:
        """Keeps this agent's claims through a long silence. Every turn and every change does the same."""
        yield wire.encode(pb.ChangeTaskRequest, task_id=self.id)

    @operation
    def update_step(
        self,
        id: str,
        status: str | None = None,
        *,
        text: str | None = None,
        result: str | None = None,
        reason: str = "",
    ) -> Steps[None]:
        """`status` is pending or blocked, which release the step; active, which claims it; done, failed or skipped."""
        yield from self._apply(reason, _change("update_step", id=id, status=status, text=text, result=result))

    @operation
    def record_decision(
        self, text: str, *, reason: str = "", rejected: Iterable[str] = (), replaces: str | None = None
    ) -> Steps[str]:
        """Records a decision and returns its id. `replaces` is the id of a decision that no longer holds."""
        change = _change("record_decision", text=text, rejected=listed(rejected), replaces=replaces)
        return (yield from self._apply(reason, change))

    @operation
    def set_fact(self, key: str, value: Any, *, reason: str = "") -> Steps[None]:
        """`value` is a text or other JSON. It supersedes the key's old value, which stays in the history."""
        yield from self._apply(reason, _change("set_fact", key=key, value=value))

    @operation
    def set_status(self, status: str, *, reason: str = "") -> Steps[None]:
        """`status` is open, blocked, failed or cancelled."""
        yield from self._apply(reason, _change("set_status", status=status))

    @operation
    def complete(self, *, override: bool = False, promote_to: str | None = None, reason: str = "") -> Steps[list[str]]:
        """Raises Conflict while a criterion is not met, unless `override` comes with a reason.

        `promote_to` names a space that gets the decisions and facts as notes, whose ids are returned.
        """
        request = wire.encode(
            pb.CompleteTaskRequest,
            task_id=self.id,
            override=override,
            promote_to=promote_to,
            reason=reason,
            if_version=self._version,
        )
        return list((yield from ask(request, pb.CompleteTaskResponse)).note_ids)

    @operation
    def state(self, at: Moment = None) -> Steps[TaskState]:
        """The task now, or as it stood at a version or a time."""
        request = wire.encode(pb.GetTaskRequest, task_id=self.id, at=_moment(at))
        return wire.decode(TaskState, (yield from ask(request, pb.TaskState)))

    @operation
    def diff(self, start: Moment, end: Moment = None) -> Steps[list[TaskDifference]]:
        """What differs between two versions or times, inherited constraints included."""
        request = wire.encode(pb.DiffTaskRequest, task_id=self.id, start=_moment(start), end=_moment(end))
        reply = yield from ask(request, pb.DiffTaskResponse)
        return [wire.decode(TaskDifference, difference) for difference in reply.differences]

    @operation
    def history(self) -> Steps[list[TaskEvent]]:
        """Every event, oldest first. The client's `find_events` takes filters."""
        return (yield from collect(wire.encode(pb.ListTaskEventsRequest, task_id=self.id), "events", TaskEvent))

    @operation
    def verify(self, head: str | None = None) -> Steps[Verification]:
        """Recomputes the hash chain. `head` is a hash kept elsewhere, which must be in it."""
        return (yield from verify_chain(self.id, head))

    def watch(self, after: int = 0) -> Stream[TaskEvent]:
        """Each event after the version `after`, then each new one as it happens. A broken stream resumes itself."""
        request = wire.encode(pb.WatchTaskRequest, task_id=self.id, after=after)

        def read(reply: pb.WatchTaskResponse) -> Iterator[TaskEvent]:
            for event in reply.events:
                request.after = event.version
                yield wire.decode(TaskEvent, event)

        return Stream(self._connection, request, read)

    def _apply(self, reason: str, *changes: pb.TaskChange) -> Steps[str]:
        request = wire.encode(
            pb.ChangeTaskRequest, task_id=self.id, changes=changes, reason=reason, if_version=self._version
        )
        return (yield from ask(request, pb.ChangeTaskResponse)).ids[-1]


def _change(kind: str, **fields: Any) -> pb.TaskChange:
    message_type = type(getattr(pb.TaskChange(), kind))
    return wire.encode(pb.TaskChange, **{kind: wire.encode(message_type, **fields)})


def _moment(at: Moment) -> pb.TaskMoment:
    return wire.encode(pb.TaskMoment, **{"time" if isinstance(at, datetime) else "version": at})
