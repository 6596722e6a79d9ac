"""What the summary is written from: a record of the whole log whose size follows the budget, not the log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple, Self

import orjson

from tercet_server.context.summary.calls import CallKind

_FORMAT = 2
PLACES_PER_TEXT = 10_000  # the lines of a message's or a call's next text start at the next multiple of this


class Said(NamedTuple):
    """A message of the user's, or an instruction in the system role."""

    number: int
    speaker: str  # empty for a user with no name
    date: str
    text: str


class Plan(NamedTuple):
    number: int
    lines: tuple[str, ...]


class Status(StrEnum):
    DONE = "done"
    FAILED = "failed"
    WAITING = "waiting"  # no result has come


class Call(NamedTuple):
    """A call, or a run of calls to one tool that is too long to list."""

    id: int  # its place among the session's calls
    number: int  # of the message that made it
    ref: str  # of its result, or for an edit of the call itself
    kind: CallKind
    heading: str
    identity: str  # the same for every call with this name and these arguments
    status: Status
    paths: tuple[str, ...] = ()
    size: int = 0  # of the result, in characters
    outcome: str = ""  # the result if it is short, or else its line that says how the call went
    remark: str = ""  # how it relates to an earlier or later call
    repeated: bool = False  # the same call was made again later
    times: int = 1  # how often it was made up to here, which shows a model that it is going in circles

    def line(self) -> str:
        status = {Status.DONE: "", Status.FAILED: " FAILED", Status.WAITING: " has no result yet"}[self.status]
        times = f", made {self.times:,} times" if self.times > 2 else ""
        remark, outcome = self.remark and f" ({self.remark})", self.outcome and f" → {self.outcome}"
        return f"{self.ref} {self.heading}{times}{status}{remark}{outcome}"


class LineKind(IntEnum):
    SENTENCE = 1  # of the agent's prose
    CODE = 2  # a line of a fenced block in the agent's prose
    ADDED = 3  # to a file
    REMOVED = 4
    ARGUMENT = 5
    RESULT = 6
    VALUE = 7  # a field, path or address from a result, without its line
    REPLACED = 8  # the changed words of a line, and what they were


class Line(NamedTuple):
    """Something that the summary may quote, whole or not at all."""

    kind: LineKind
    number: int  # of the message that it is from
    call: int  # the id of its call, or 0 for prose
    place: int  # its position in its text, by which a gap shows
    text: str
    weight: float  # what it is worth by its position and shape alone
    last: bool = False  # nothing follows it in its text
    heading: int = -1  # the place of the line that it makes no sense without
    span: int = 1  # how many short lines it joins


class Features(NamedTuple):
    """What scoring needs of a line, apart from what happens after it."""

    terms: tuple[str, ...]
    tokens: float  # an estimate of what it costs to show


class Use(NamedTuple):
    """The numbers of the first and last message in which the agent or the user wrote a term, and how often."""

    first: int
    last: int
    times: int
    asked: bool  # the user wrote it


class FileChange(NamedTuple):
    refs: tuple[str, ...]  # of the newest edits
    times: int
    created: bool


@dataclass(frozen=True)
class LLMSummary:
    upto: int = 0  # the newest message that it covers
    text: str = ""
    author: str = "a model"  # the model's name
    failures: int = 0  # the attempts in a row that failed to bring it up to date
    failed_at: float = 0
    written_at: int = 0  # the number of the context at the last attempt
    sources: Sequence[str] = ()  # the ids of the task and notes that its author was shown


@dataclass(frozen=True)
class SummaryState:
    upto: int = 0  # the newest message taken in
    since: str = ""  # the time of the first
    capacity: int = 0  # the largest summary, in tokens, that it has had to serve
    call_count: int = 0
    said: tuple[Said, ...] = ()
    said_dropped: int = 0  # how many of the user's messages are no longer in `said`
    plan: Plan | None = None
    files: Mapping[str, FileChange] = field(default_factory=dict)  # the most recently changed last
    calls: tuple[Call, ...] = ()
    action_count: int = 0
    lines: tuple[Line, ...] = ()
    uses: Mapping[str, Use] = field(default_factory=dict)
    # How often each tool, short argument, and first or last line of a result was seen. What never varies is left out.
    seen: Mapping[str, int] = field(default_factory=dict)
    untrimmed: int = 0  # the characters taken in since the last trim
    features: Mapping[Line, Features] = field(default_factory=dict, compare=False, repr=False)  # not stored

    @classmethod
    def read(cls, body: bytes) -> Self:
        """A state in an earlier release's format reads as empty, and is then rebuilt from the log."""
        stored = orjson.loads(body)
        if stored.pop("format", None) != _FORMAT:
            return cls()
        stored["said"] = tuple(Said(*row) for row in stored["said"])
        stored["plan"] = stored["plan"] and Plan(stored["plan"][0], tuple(stored["plan"][1]))
        stored["files"] = {path: FileChange(tuple(refs), *rest) for path, (refs, *rest) in stored["files"].items()}
        calls = (Call(*row) for row in stored["calls"])
        stored["calls"] = tuple(
            call._replace(kind=CallKind(call.kind), status=Status(call.status), paths=tuple(call.paths))
            for call in calls
        )
        stored["lines"] = tuple(Line(LineKind(kind), *rest) for kind, *rest in stored["lines"])
        stored["uses"] = {term: Use(*use) for term, use in stored["uses"].items()}
        return cls(**stored)

    def written(self) -> bytes:
        stored = {name: value for name, value in vars(self).items() if name != "features"}
        return orjson.dumps({"format": _FORMAT, **stored}, default=tuple)

    def size_bytes(self) -> int:
        """An estimate of what it takes in memory."""
        items = len(self.lines) + 2 * len(self.features) + len(self.calls) + len(self.uses)
        return 300 * items + sum(len(said.text) for said in self.said)
