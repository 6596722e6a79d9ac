"""The parts of a task, and each of them in words."""

from dataclasses import dataclass, field

from tercet import jsontext
from tercet.task_records import Constraint, Criterion, Decision, Evidence, Fact, Item, Step

FINISHED = ("done", "failed", "skipped")
CLOSED = ("completed", "failed", "cancelled")


@dataclass(frozen=True)
class Goal(Item):
    """The item `goal`, which also holds what else is settled when a task is made."""

    text: str
    summary_instructions: str
    parent_id: str | None
    subject: str | None


@dataclass(frozen=True)
class Status(Item):
    """The item `status`. A task without it is open."""

    status: str
    overridden: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Subtask(Item):
    """Its id is the subtask's."""


ITEM_OF_EVENT: dict[str, type[Item]] = {
    "task_created": Goal,
    "goal_revised": Goal,
    "status_changed": Status,
    "task_completed": Status,
    "subtask_added": Subtask,
    "criterion_added": Criterion,
    "criterion_reworded": Criterion,
    "criterion_marked": Criterion,
    "evidence_added": Evidence,
    "constraint_added": Constraint,
    "constraint_reprioritised": Constraint,
    "constraint_retired": Constraint,
    "step_added": Step,
    "step_claimed": Step,
    "step_updated": Step,
    "claim_lapsed": Step,
    "decision_recorded": Decision,
    "fact_set": Fact,
}
EVENT_KINDS = (*ITEM_OF_EVENT, "task_erased")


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
            standing = "retired" if item.retired else item.priority
            return f"Constraint ({standing}): {item.text}{_clause('Source', item.source)}"
        case Step():
            standing = f"{item.status}, owner {item.owner}" if item.owner else item.status
            return f"Step {item.id} ({standing}): {item.text}{_clause('Result', item.result)}"
        case Decision():
            replaces = f" (replaces {item.replaces})" if item.replaces else ""
            return f"Decision {item.id}{replaces}: {ruling(item)}"
        case Fact():
            return f"Fact {item.key} = {value_of(item)}"
        case Evidence():
            proof = f"{item.text}{_clause('Ref', item.ref)}" if item.text else f"ref {item.ref}"
            return f"Evidence for criterion {item.criterion_id}: {proof}"
    return f"Subtask {item.id}"


def ruling(decision: Decision) -> str:
    return decision.text + _clause("Reason", decision.reason) + _clause("Rejected", "; ".join(decision.rejected))


def value_of(fact: Fact) -> str:
    return fact.value if isinstance(fact.value, str) else jsontext.dump(fact.value).decode()


def _clause(label: str, text: str | None) -> str:
    return f" | {label}: {text}" if text else ""
