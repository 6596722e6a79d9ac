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


@dataclass(frozen=True)
class Erased(Item):
    """Stands for an item that was erased with its subject, so that its id is not given again."""


PERSONAL_KINDS = (Step, Decision, Fact, Evidence)  # A model can add these, so they can have a subject of their own.


def subject_of(item: Item) -> str | None:
    """None for an item that everyone on the task shares."""
    return item.subject if isinstance(item, PERSONAL_KINDS) else None


@dataclass(frozen=True)
class Reader:
    """Whose items are shown, besides the shared ones."""

    subject: str | None = None
    all_subjects: bool = False

    def sees(self, item: Item) -> bool:
        return self.all_subjects or subject_of(item) in (None, self.subject)


APPLICATION = Reader(all_subjects=True)  # It calls the API itself, and not through a session.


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
    SUBJECT_ERASED = "subject_erased"  # One person's items were erased, and the task goes on.
    TASK_ERASED = "task_erased"


ERASURE_EVENTS = (EventKind.SUBJECT_ERASED, EventKind.TASK_ERASED)  # Their `item` is the id of the erasure.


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
        case Erased():
            return "[erased]"
    return f"Subtask {item.id}"


def decision_text(decision: Decision) -> str:
    return decision.text + _clause("Reason", decision.reason) + _clause("Rejected", "; ".join(decision.rejected))


def fact_text(fact: Fact) -> str:
    return fact.value if isinstance(fact.value, str) else jsontext.dump(fact.value).decode()


def _clause(label: str, text: str | None) -> str:
    return f" | {label}: {text}" if text else ""
