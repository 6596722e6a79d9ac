"""What the other two zones hand to the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tercet_server.formats.parts import Ref


@dataclass(frozen=True)
class Criterion:
    id: str
    text: str
    status: str  # open, met or failed


@dataclass(frozen=True)
class Constraint:
    id: str
    text: str
    priority: str  # high, medium or low


@dataclass(frozen=True)
class Progress:
    """One step, decision, fact or piece of evidence, as a line that a model can read on its own."""

    id: str  # stays the same while the item changes; a fact's follows its key
    kind: str  # step, decision, fact, evidence or subtask
    text: str
    author: str
    version: int  # of the task, when the item last changed
    finished: bool = False  # a finished step, which folds away first


@dataclass(frozen=True)
class Brief:
    """A task as it stands."""

    id: str
    version: int
    goal: str
    criteria: tuple[Criterion, ...] = ()
    constraints: tuple[Constraint, ...] = ()  # in force, inherited ones included, oldest first
    progress: tuple[Progress, ...] = ()  # steps in plan order, then the rest oldest first
    open_step: str = ""  # the text of the step that this agent holds, else of the first unfinished one
    summary_instructions: str = ""
    subject: str | None = None
    subtasks: tuple[Progress, ...] = ()  # They also end `progress`, but they change without changing `version`.


class Said(NamedTuple):
    """Where a captured message comes from."""

    session_id: str
    message: int
    speaker: str


@dataclass(frozen=True)
class Passage:
    """The part of a note that matched a query, or the whole of a pinned note."""

    note_id: str
    text: str
    source: str
    time: datetime
    salt: bytes = field(repr=False)  # of the note's text; an erasure destroys it
    focus: int = 0  # the offset of the sentence that matched best
    subject: str | None = None
    said: Said | None = None


@dataclass(frozen=True)
class Recalled:
    passages: tuple[Passage, ...] = ()  # best first, whether or not the context shows them already
    pinned: tuple[Passage, ...] = ()  # oldest first
    repeats: Mapping[str, str] = field(default_factory=dict)  # the id of each note left out, with that of its original
    searched: bool = False  # False on a turn that had nothing new to ask
    degraded: bool = False  # Chroma or the embedding endpoint was down, so keywords alone were used.
    missing_spaces: tuple[str, ...] = ()


@dataclass(frozen=True)
class Quote:
    """One of the session's own messages, or a passage of it."""

    ref: Ref
    time: datetime
    speaker: str
    text: str
    start: int = 0  # of the passage, in characters
    whole: bool = True


@dataclass(frozen=True)
class Earlier:
    """The session's own messages that bear on a new request."""

    groups: tuple[tuple[Quote, ...], ...] = ()  # best first; a group is shown whole or not at all
    share: float = 0  # of the budget, which they may take
    most_tokens: int = 0
