"""The Tasks service."""

from collections.abc import Callable, Iterator
from typing import Any

from tercet import wire
from tercet.errors import InvalidInput
from tercet.v1 import tasks_pb2 as pb
from tercet_server.access.caller import EVERYONE, WRITERS, Caller
from tercet_server.api.routing import allow, idempotency_of, page_of
from tercet_server.common import checks
from tercet_server.runtime.backend import Backend
from tercet_server.tasks import findings, plan, terms
from tercet_server.tasks.audit import Moment
from tercet_server.tasks.draft import TaskDraft, check_count, optional_text
from tercet_server.tasks.search import EventFilter, TaskFilter

# Each member of TaskChange has a rule of the same name, whose arguments are its fields.
_RULES: tuple[Callable[..., str], ...] = (
    terms.revise_goal,
    terms.add_criterion,
    terms.reword_criterion,
    terms.mark_criterion,
    terms.add_constraint,
    terms.set_priority,
    terms.retire_constraint,
    terms.set_status,
    plan.add_step,
    plan.claim_step,
    plan.update_step,
    findings.record_decision,
    findings.set_fact,
    findings.add_evidence,
)
_RULE_NAMED = {rule.__name__: rule for rule in _RULES}


class TasksHandlers:
    service = pb.DESCRIPTOR.services_by_name["Tasks"]

    def __init__(self, backend: Backend) -> None:
        self._tasks = backend.tasks

    @allow(*WRITERS)
    def create_task(self, caller: Caller, request: pb.CreateTaskRequest) -> pb.CreateTaskResponse:
        check_count(
            len(request.criteria) + len(request.constraints) + len(request.steps), "criteria, constraints and steps"
        )

        def fill(draft: TaskDraft) -> list[str]:
            return [
                *(terms.add_criterion(draft, text) for text in request.criteria),
                *(terms.add_constraint(draft, **_fields(constraint)) for constraint in request.constraints),
                *(plan.add_step(draft, text) for text in request.steps),
            ]

        id = self._tasks.create(
            caller,
            request.goal,
            fill,
            parent_id=request.parent_id,
            subject=request.subject,
            instructions=request.summary_instructions,
            reason=request.reason,
            idempotency=idempotency_of(caller, request),
        )
        return pb.CreateTaskResponse(id=id)

    @allow(*WRITERS)
    def change_task(self, caller: Caller, request: pb.ChangeTaskRequest) -> pb.ChangeTaskResponse:
        check_count(len(request.changes), "changes")
        changes = [_rule_and_arguments(change) for change in request.changes]
        ids, version = self._tasks.change(
            caller,
            request.task_id,
            lambda draft: [rule(draft, **arguments) for rule, arguments in changes],
            request.reason,
            _if_version(request),
            idempotency_of(caller, request),
        )
        return pb.ChangeTaskResponse(ids=ids, version=version)

    @allow(*WRITERS)
    def complete_task(self, caller: Caller, request: pb.CompleteTaskRequest) -> pb.CompleteTaskResponse:
        note_ids = self._tasks.complete(
            caller,
            request.task_id,
            request.override,
            request.promote_to,
            request.reason,
            _if_version(request),
            idempotency_of(caller, request),
        )
        return pb.CompleteTaskResponse(note_ids=note_ids)

    @allow(*EVERYONE)
    def get_task(self, caller: Caller, request: pb.GetTaskRequest) -> pb.TaskState:
        return wire.encode(pb.TaskState, self._tasks.audit.state(caller, request.task_id, _moment(request.at)))

    @allow(*EVERYONE)
    def diff_task(self, caller: Caller, request: pb.DiffTaskRequest) -> pb.DiffTaskResponse:
        differences = self._tasks.audit.diff(caller, request.task_id, _moment(request.start), _moment(request.end))
        return wire.encode(pb.DiffTaskResponse, differences=differences)

    @allow(*EVERYONE)
    def list_tasks(self, caller: Caller, request: pb.ListTasksRequest) -> pb.ListTasksResponse:
        tasks, token = self._tasks.audit.find_tasks(caller, wire.decode(TaskFilter, request), page_of(request))
        return wire.encode(pb.ListTasksResponse, tasks=tasks, next_page_token=token)

    @allow(*EVERYONE)
    def list_task_events(self, caller: Caller, request: pb.ListTaskEventsRequest) -> pb.ListTaskEventsResponse:
        events, token = self._tasks.audit.find_events(caller, wire.decode(EventFilter, request), page_of(request))
        return wire.encode(pb.ListTaskEventsResponse, events=events, next_page_token=token)

    @allow(*EVERYONE)
    def watch_task(self, caller: Caller, request: pb.WatchTaskRequest) -> Iterator[pb.WatchTaskResponse | None]:
        for index, events in enumerate(self._tasks.watchers.watch(caller, request.task_id, request.after)):
            yield wire.encode(pb.WatchTaskResponse, events=events) if events or index == 0 else None


def _rule_and_arguments(change: pb.TaskChange) -> tuple[Callable[..., str], dict[str, Any]]:
    if (name := change.WhichOneof("change")) is None:
        raise InvalidInput("A change is empty, or of a kind that this server does not know.")
    return _RULE_NAMED[name], _fields(getattr(change, name))


def _fields(message: Any) -> dict[str, Any]:
    fields = {field.name: value for field, value in message.ListFields()}
    if "value_json" in fields:
        fields["value"] = checks.parse_json(optional_text(fields.pop("value_json"), "A fact's value"), "A fact's value")
    return fields


def _if_version(request: pb.ChangeTaskRequest | pb.CompleteTaskRequest) -> int | None:
    return request.if_version if request.HasField("if_version") else None


def _moment(moment: pb.TaskMoment) -> Moment:
    if moment.HasField("time"):
        return wire.time(moment.time)
    return moment.version if moment.HasField("version") else None
