"""The items that make up a task, the events that change them, and how each item reads as text."""

import enum
from dataclasses import dataclass, field

from tercet import jsontext
from tercet.task_records import Constraint, Criterion, Decision, Evidence, Fact, Item, Step, StepStatus, TaskStatus

FINISHED = (StepStatus.DONE, StepStatus.FAILED, StepStatus.SKIPPED)
CLOSED = (TaskStatus.COMPLETED, TaskStatus.FAILED, TaskStatus.CANCELLED)


@dataclass(frozen=True)
class Goal(Item):
    """The item with the id "goal". It also holds the other values that are given when a task is created."""

    text: str
    summary_instructions: str
    parent_id: str | None
    subject: str | None


@dataclass(frozen=True)
class Status(Item):
    """The item with the id "status". A task that has none is open."""

    status: str
    overridden: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Subtask(Item):
    """Links a task to a subtask. The item's id is the id of the subtask."""


class EventKind(enum.StrEnum):
    TASK_CREATED = "task_created"
    GOAL_REVISED = "goal_revised"
    STATUS_CHANGED = "status_changed"
    TASK_COMPLETED = "task_completed"
    SUBTASK_ADDED = "subtask_added"
    CRITERION_ADDED = "criterion_added"
    CRITERION_REWORDED = "criterion_reworded"
    CRITERION_MARKED = "criterion_marked"
    EVIDENCE_ADDED = "evidence_added"
    CONSTRAINT_ADDED = "constraint_added"
    CONSTRAINT_REPRIORITISED = "constraint_reprioritised"
    CONSTRAINT_RETIRED = "constraint_retired"
    STEP_ADDED = "step_added"
    STEP_CLAIMED = "step_claimed"
    STEP_UPDATED = "step_updated"
    CLAIM_LAPSED = "claim_lapsed"
    DECISION_RECORDED = "decision_recorded"
    FACT_SET = "fact_set"
    TASK_ERASED = "task_erased"


ITEM_OF_EVENT: dict[str, type[Item]] = {
    EventKind.TASK_CREATED: Goal,
    EventKind.GOAL_REVISED: Goal,
    EventKind.STATUS_CHANGED: Status,
    EventKind.TASK_COMPLETED: Status,
    EventKind.SUBTASK_ADDED: Subtask,
    EventKind.CRITERION_ADDED: Criterion,
    EventKind.CRITERION_REWORDED: Criterion,
    EventKind.CRITERION_MARKED: Criterion,
    EventKind.EVIDENCE_ADDED: Evidence,
    EventKind.CONSTRAINT_ADDED: Constraint,
    EventKind.CONSTRAINT_REPRIORITISED: Constraint,
    EventKind.CONSTRAINT_RETIRED: Constraint,
    EventKind.STEP_ADDED: Step,
    EventKind.STEP_CLAIMED: Step,
    EventKind.STEP_UPDATED: Step,
    EventKind.CLAIM_LAPSED: Step,
    EventKind.DECISION_RECORDED: Decision,
    EventKind.FACT_SET: Fact,
}


def kind_of(item: Item) -> str:
    return type(item).__name__.lower()


def describe(item: Item) -> str:
    """A line that a model or a person can read on its own."""
    match item:
        case Goal():
            return item.text + _clause("Summary instructions", item.summary_instructions)
        case Status():
            return item.status + _clause("Overridden criteria", ", ".join(item.overridden))
        case Criterion():
            return f"Criterion {item.id} ({item.status}): {item.text}"
        case Constraint():
            state = "retired" if item.retired else item.priority
            return f"Constraint ({state}): {item.text}{_clause('Source', item.source)}"
        case Step():
            state = f"{item.status}, owner {item.owner}" if item.owner else item.status
            return f"Step {item.id} ({state}): {item.text}{_clause('Result', item.result)}"
        case Decision():
            replaces = f" (replaces {item.replaces})" if item.replaces else ""
            return f"Decision {item.id}{replaces}: {decision_text(item)}"
        case Fact():
            return f"Fact {item.key} = {fact_text(item)}"
        case Evidence():
            proof = f"{item.text}{_clause('Ref', item.ref)}" if item.text else f"ref {item.ref}"
            return f"Evidence for criterion {item.criterion_id}: {proof}"
    return f"Subtask {item.id}"


def decision_text(decision: Decision) -> str:
    return decision.text + _clause("Reason", decision.reason) + _clause("Rejected", "; ".join(decision.rejected))


def fact_text(fact: Fact) -> str:
    return fact.value if isinstance(fact.value, str) else jsontext.dump(fact.value).decode()


def _clause(label: str, text: str | None) -> str:
    return f" | {label}: {text}" if text else ""
