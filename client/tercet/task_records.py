"""What the task archive returns."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any


class _Choice(StrEnum):
    """A member prints as a plain string, also inside a record."""

    __repr__ = str.__repr__


class CriterionStatus(_Choice):
    OPEN = "open"
    MET = "met"
    FAILED = "failed"


class StepStatus(_Choice):
    PENDING = "pending"
    ACTIVE = "active"
    BLOCKED = "blocked"
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


class TaskStatus(_Choice):
    OPEN = "open"
    BLOCKED = "blocked"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ERASED = "erased"


PRIORITIES = ("high", "medium", "low")  # in falling order
CRITERION_STATUSES = tuple(map(str, CriterionStatus))
STEP_STATUSES = tuple(map(str, StepStatus))
TASK_STATUSES = tuple(map(str, TaskStatus))


@dataclass(frozen=True)
class Item:
    """A part of a task. `author` added it, and `version` is the event that last changed it."""

    id: str
    author: str
    version: int


@dataclass(frozen=True)
class Criterion(Item):
    text: str
    status: str = "open"


@dataclass(frozen=True)
class Constraint(Item):
    text: str
    priority: str
    source: str
    task_id: str  # this task, or the ancestor that it comes from
    retired: bool = False


@dataclass(frozen=True)
class Step(Item):
    text: str
    status: str = "pending"
    owner: str | None = None  # who holds it, or who finished it
    result: str = ""
    before: str | None = None  # the step in front of which it was added
    lapse_seconds: float | None = None
    subject: str | None = None  # Only this person's sessions are shown it.


@dataclass(frozen=True)
class Decision(Item):
    text: str
    reason: str = ""
    rejected: list[str] = field(default_factory=list)
    replaces: str | None = None
    subject: str | None = None  # Only this person's sessions are shown it.


@dataclass(frozen=True)
class Fact(Item):
    """`author` set this value."""

    key: str
    value: Any
    subject: str | None = None  # Only this person's sessions are shown it.


@dataclass(frozen=True)
class Evidence(Item):
    criterion_id: str
    text: str = ""
    ref: str | None = None
    subject: str | None = None  # Only this person's sessions are shown it.


@dataclass(frozen=True)
class TaskState:
    """A task at one version. `head` and `time` are that event's."""

    id: str
    version: int
    head: str
    time: datetime
    goal: str
    status: str
    overridden: list[str]  # the criteria that were not met when it was completed
    author: str
    parent_id: str | None
    subject: str | None
    summary_instructions: str
    criteria: list[Criterion]
    constraints: list[Constraint]  # in force, inherited ones included
    steps: list[Step]
    decisions: list[Decision]
    facts: list[Fact]
    evidence: list[Evidence]
    subtask_ids: list[str]

    def fact(self, key: str, default: Any = None) -> Any:
        return next((fact.value for fact in self.facts if fact.key == key), default)


@dataclass(frozen=True)
class TaskSummary:
    id: str
    goal: str
    status: str
    author: str
    created: datetime
    updated: datetime
    version: int
    head: str
    parent_id: str | None
    subject: str | None


@dataclass(frozen=True)
class TaskEvent:
    """One change. `text` and `data` give the item after it, in words and as fields."""

    task_id: str
    version: int
    kind: str
    author: str
    time: datetime
    item: str
    text: str
    data: Any
    reason: str
    hash: str
    erasure: str | None


@dataclass(frozen=True)
class TaskDifference:
    """An item in words at two moments, None where it did not exist; and who last changed it, and why."""

    item: str
    kind: str
    before: str | None
    after: str | None
    author: str
    reason: str
