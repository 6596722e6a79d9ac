"""The plan: steps, and who holds each."""

import dataclasses

from tercet.errors import Conflict, InvalidInput
from tercet.task_records import STEP_STATUSES, Step, StepStatus
from tercet_server.access.caller import Role
from tercet_server.common import checks
from tercet_server.tasks.draft import TaskDraft, optional_text, required_text
from tercet_server.tasks.events import SERVER
from tercet_server.tasks.items import FINISHED, EventKind

DEFAULT_LAPSE_SECONDS, MAX_LAPSE_SECONDS = 900.0, 7 * 86_400


def add_step(draft: TaskDraft, text: str = "", before: str = "") -> str:
    following = draft.get(Step, before).id if before else None
    return draft.add(
        EventKind.STEP_ADDED, Step, draft.next_id(Step), text=required_text(text, "A step"), before=following
    )


def claim_step(draft: TaskDraft, id: str = "", lapse_seconds: float = DEFAULT_LAPSE_SECONDS) -> str:
    if not 1 <= lapse_seconds <= MAX_LAPSE_SECONDS:
        raise InvalidInput(f"lapse_seconds must be from 1 to {MAX_LAPSE_SECONDS:,}.")
    step = (
        draft.get(Step, id) if id else next((step for step in draft.plan() if step.status == StepStatus.PENDING), None)
    )
    if step is None:
        raise Conflict("No step is pending.")
    if step.status in FINISHED:
        raise Conflict(f"Step {step.id} is {step.status}; set it to pending if it must be done again.")
    _require_free(draft, step)
    claimed = dataclasses.replace(step, status=StepStatus.ACTIVE, owner=draft.caller.agent, lapse_seconds=lapse_seconds)
    return _change(draft, EventKind.STEP_CLAIMED, claimed)


def update_step(
    draft: TaskDraft, id: str = "", status: str | None = None, text: str | None = None, result: str | None = None
) -> str:
    step = draft.get(Step, id)
    if status is None and text is None and result is None:
        raise InvalidInput(f"Give step {id} a status, a text or a result.")
    if status == StepStatus.ACTIVE:
        claim_step(draft, id, step.lapse_seconds or DEFAULT_LAPSE_SECONDS)
        return id if text is None and result is None else update_step(draft, id, None, text, result)
    if draft.caller.role != Role.ADMIN:
        _require_free(draft, step)
        # An agent whose claim lapsed must not write over the outcome of the one that took over.
        if step.status in FINISHED and step.owner != draft.caller.agent and status != StepStatus.PENDING:
            raise Conflict(f"Step {id} was finished by {step.owner}; set it to pending if it must be done again.")
    if status is not None:
        finished = checks.one_of(status, STEP_STATUSES, "A step's status") in FINISHED
        step = dataclasses.replace(_released(step), status=status, owner=draft.caller.agent if finished else None)
    text = step.text if text is None else required_text(text, "A step")
    result = step.result if result is None else optional_text(result, "A step's result")
    return _change(draft, EventKind.STEP_UPDATED, dataclasses.replace(step, text=text, result=result))


def lapse(draft: TaskDraft, id: str) -> None:
    step = draft.get(Step, id)
    draft.record(
        EventKind.CLAIM_LAPSED, _released(step), SERVER, f"{step.owner} was silent for {step.lapse_seconds:g} s."
    )


def release_all(draft: TaskDraft) -> None:
    for step in draft.all(Step):
        if step.status == StepStatus.ACTIVE:
            draft.change(EventKind.STEP_UPDATED, _released(step))


def _change(draft: TaskDraft, event: EventKind, step: Step) -> str:
    return step.id if step == draft.get(Step, step.id) else draft.change(event, step)


def _released(step: Step) -> Step:
    return dataclasses.replace(step, status=StepStatus.PENDING, owner=None, lapse_seconds=None)


def _require_free(draft: TaskDraft, step: Step) -> None:
    if step.status == StepStatus.ACTIVE and step.owner != draft.caller.agent:
        raise Conflict(f"Step {step.id} is held by {step.owner}; take another, or wait until it is released.")
