"""What a task asks for: its goal, criteria and constraints, and whether it is over."""

from tercet.errors import Conflict, InvalidInput, NotFound
from tercet.task_records import (
    CRITERION_STATUSES,
    PRIORITIES,
    Constraint,
    Criterion,
    CriterionStatus,
    Evidence,
    TaskStatus,
)
from tercet_server.common import checks
from tercet_server.storage.schema import new_id
from tercet_server.tasks import plan
from tercet_server.tasks.draft import TaskDraft, optional_text, required_text
from tercet_server.tasks.items import CLOSED, EventKind, Status


def revise_goal(draft: TaskDraft, text: str | None = None, summary_instructions: str | None = None) -> str:
    goal = draft.goal
    draft.require_author(goal, "revise")
    if text is None and summary_instructions is None:
        raise InvalidInput("Give a new goal, new summary instructions or both.")
    instructions = goal.summary_instructions if summary_instructions is None else summary_instructions
    return draft.change(
        EventKind.GOAL_REVISED,
        goal,
        text=required_text(goal.text if text is None else text, "The goal"),
        summary_instructions=optional_text(instructions, "summary_instructions"),
    )


def add_criterion(draft: TaskDraft, text: str = "") -> str:
    return draft.add(
        EventKind.CRITERION_ADDED, Criterion, draft.next_id(Criterion), text=required_text(text, "A criterion")
    )


def reword_criterion(draft: TaskDraft, id: str = "", text: str = "") -> str:
    criterion = draft.get(Criterion, id)
    draft.require_author(criterion, "reword")
    return draft.change(
        EventKind.CRITERION_REWORDED, criterion, text=required_text(text, "A criterion"), status=CriterionStatus.OPEN
    )


def mark_criterion(draft: TaskDraft, id: str = "", status: str = "") -> str:
    criterion = draft.get(Criterion, id)
    checks.one_of(status, CRITERION_STATUSES, "A criterion's status")
    if status == CriterionStatus.MET and not any(evidence.criterion_id == id for evidence in draft.all(Evidence)):
        raise InvalidInput(f"Criterion {id} has no evidence; give a text or a ref that shows that it is met.")
    return draft.change(EventKind.CRITERION_MARKED, criterion, status=status)


def add_constraint(draft: TaskDraft, text: str = "", priority: str = "high", source: str = "") -> str:
    return draft.add(
        EventKind.CONSTRAINT_ADDED,
        Constraint,
        new_id("con"),
        text=required_text(text, "A constraint"),
        priority=checks.one_of(priority, PRIORITIES, "A priority"),
        source=optional_text(source, "A constraint's source"),
        task_id=draft.task_id,
    )


def set_priority(draft: TaskDraft, id: str = "", priority: str = "") -> str:
    constraint = _own_constraint(draft, id)
    if constraint.retired:
        raise Conflict(f"The constraint {id} is retired; add it anew if it should hold again.")
    if PRIORITIES.index(checks.one_of(priority, PRIORITIES, "A priority")) > PRIORITIES.index(constraint.priority):
        draft.require_author(constraint, "lower")
    return draft.change(EventKind.CONSTRAINT_REPRIORITISED, constraint, priority=priority)


def retire_constraint(draft: TaskDraft, id: str = "") -> str:
    constraint = _own_constraint(draft, id)
    draft.require_author(constraint, "retire")
    return id if constraint.retired else draft.change(EventKind.CONSTRAINT_RETIRED, constraint, retired=True)


def _own_constraint(draft: TaskDraft, id: str) -> Constraint:
    if id not in draft.records and draft.goal.parent_id:
        raise NotFound(f"The task has no constraint {id[:40]!r}. Change an inherited one on the task that it is from.")
    return draft.get(Constraint, id)


def set_status(draft: TaskDraft, status: str = "") -> str:
    if status == TaskStatus.COMPLETED:
        raise InvalidInput("Use `complete` to complete a task; it checks the criteria.")
    if (
        checks.one_of(
            status, (TaskStatus.OPEN, TaskStatus.BLOCKED, TaskStatus.FAILED, TaskStatus.CANCELLED), "A task's status"
        )
        in CLOSED
    ):
        plan.release_all(draft)
    return draft.add(EventKind.STATUS_CHANGED, Status, "status", status=status)


def complete(draft: TaskDraft, override: bool) -> None:
    if draft.status.status == TaskStatus.COMPLETED:
        return
    if draft.status.status in CLOSED:
        raise Conflict(f"The task is {draft.status.status}; set its status to open before completing it.")
    unmet = [criterion.id for criterion in draft.all(Criterion) if criterion.status != CriterionStatus.MET]
    if unmet and not override:
        raise Conflict(f"Criteria not met: {', '.join(unmet[:20])}. Meet them, or override with a reason.")
    if unmet and not draft.reason.strip():
        raise InvalidInput("An override needs a reason, which is recorded with it.")
    plan.release_all(draft)
    draft.add(EventKind.TASK_COMPLETED, Status, "status", status=TaskStatus.COMPLETED, overridden=unmet)
