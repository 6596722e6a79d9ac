"""What the audit returns. The proto describes each field."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tercet.task_records import TaskEvent


@dataclass(frozen=True)
class SessionSummary:
    id: str
    agent: str
    name: str
    format: str
    task_id: str | None
    spaces: list[str]
    subject: str | None
    created: datetime
    updated: datetime
    entries: int
    head: str
    erasure: str | None
    capture: str | None = None
    all_subjects: bool = False


@dataclass(frozen=True)
class MessageHit:
    """A passage of a message that a search across sessions found."""

    text: str
    ref: str
    session_id: str
    session_name: str
    agent: str
    subject: str | None
    task_id: str | None
    role: str
    time: datetime


@dataclass(frozen=True)
class ContextSummary:
    id: str
    session_id: str
    agent: str
    time: datetime
    task_id: str | None
    task_version: int
    tokens: int
    limit: int
    reused_tokens: int
    rewrite: str
    by_zone: dict[str, int]
    erasure: str | None


@dataclass(frozen=True)
class TranscriptEntry:
    """A message, context or rewind. A reply's `context_id` is the context that it answered."""

    session_id: str
    number: int
    kind: str
    time: datetime
    role: str
    text: str
    message: Any
    context_id: str | None
    rewound: bool
    hash: str
    erasure: str | None


@dataclass(frozen=True)
class TextBlock:
    role: str
    kind: str
    name: str
    text: str


def plain_text(blocks: Iterable[TextBlock]) -> str:
    return "\n".join(f"{block.name}({block.text})" if block.name else block.text for block in blocks)


@dataclass(frozen=True)
class ContextPart:
    kind: str
    zone: str
    sources: list[str]
    tokens: int
    reason: str
    added: bool
    blocks: list[TextBlock]

    @property
    def text(self) -> str:
        return plain_text(self.blocks)


@dataclass(frozen=True)
class Omission:
    source: str
    stage: str
    tokens: int
    reason: str


@dataclass(frozen=True)
class Explanation:
    context: ContextSummary
    parts: list[ContextPart]
    omissions: list[Omission]


@dataclass(frozen=True)
class Holding:
    context_id: str
    session_id: str
    agent: str
    time: datetime
    held: bool


@dataclass(frozen=True)
class RuleFinding:
    id: str
    text: str
    held: bool
    reason: str
    history: list[TaskEvent]


@dataclass(frozen=True)
class Told(Explanation):
    """An agent's context at a moment. It reflects `changes`, newest first, and came before `unseen`."""

    changed_by: list[str]
    changes: list[TaskEvent]
    unseen: list[TaskEvent]
    rule: RuleFinding | None


@dataclass(frozen=True)
class Usage:
    """`whole_tokens` would have been sent with the whole history. `saving` is a share of the input's cost."""

    name: str
    contexts: int
    compactions: int
    whole_tokens: int
    tokens: int
    reused_tokens: int
    saving: float

    @property
    def reuse(self) -> float:
        """The share of the tokens sent that the provider's cache could serve."""
        return self.reused_tokens / self.tokens if self.tokens else 0


@dataclass(frozen=True)
class Overview:
    total: Usage
    by_day: list[Usage]
    by_agent: list[Usage]
    by_model: list[Usage]
    time_zone: str


@dataclass(frozen=True)
class Verification:
    """The first `length` links are sound, and end in `head`. `broken_at` is the first altered or missing one."""

    id: str
    ok: bool
    length: int
    head: str
    broken_at: int | None = None
    problem: str = ""
