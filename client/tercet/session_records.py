"""What a session's calls take and give. The proto describes each field."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from tercet import jsontext, wire
from tercet.v1 import sessions_pb2 as pb

_HOLDERS_OF_CALLS = {
    "choices",
    "message",
    "delta",
    "tool_calls",
    "function",
    "content",
    "content_block",
    "output",
    "item",
    "response",
}


@dataclass(frozen=True)
class Policy:
    """How a session spends its budget. Whatever is left as None has its default."""

    trigger: float | None = None
    target: float | None = None
    shares: Mapping[str, float] | None = None
    tool_limits: Mapping[str, int] | None = None
    exempt_tools: Sequence[str] | None = None
    compact_when_heavy: bool | None = None
    recall_limit: int | None = None
    template: str | None = None
    redact: bool | None = None
    redact_patterns: Sequence[str] | None = None
    min_relevance: float | None = None


@dataclass(frozen=True)
class Cut:
    source: str
    stage: str
    tokens: int
    reason: str = ""


@dataclass(frozen=True)
class Report:
    tokens: int
    limit: int
    trigger: int
    window: int
    window_source: str
    max_output: int
    estimated: bool
    factor: float
    by_zone: dict[str, int]
    by_role: dict[str, int]
    by_tool: dict[str, int]
    reused_tokens: int
    rewrite: str
    cuts: list[Cut]
    folded: int
    notes: list[str]
    degraded: bool
    summariser: str
    summariser_failed: bool
    nearly_full: bool
    missing_spaces: list[str]
    renamed_tools: dict[str, str]


class Context:
    """What one turn returned. `request` holds the arguments for the provider's SDK."""

    def __init__(self, message: pb.Context) -> None:
        self._message = message
        self.id: str = message.id
        self.tokens: int = message.report.tokens

    @property
    def request_json(self) -> str:
        """The request exactly as it is on record."""
        return self._message.request_json

    @cached_property
    def request(self) -> dict[str, Any]:
        request: dict[str, Any] = json.loads(self.request_json)
        return request

    @property
    def messages(self) -> list[Any]:
        messages: list[Any] = self.request[self._message.messages_key]
        return messages

    @property
    def system(self) -> Any:
        """None where the format keeps the system text among the messages."""
        return self.request.get(self._message.system_key)

    @property
    def tools(self) -> list[Any]:
        tools: list[Any] = self.request.get("tools", [])
        return tools

    @cached_property
    def report(self) -> Report:
        return wire.decode(Report, self._message.report)

    def restore_tool_names(self, reply: Any) -> None:
        """Changes the calls in a reply, or in an event of its stream, to name each tool as you did."""
        if renamed := self._message.report.renamed_tools:
            _restore_names(reply, renamed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self._message == other._message

    def __repr__(self) -> str:
        return f"Context({self.id!r}, tokens={self.tokens}, limit={self._message.report.limit})"


def _restore_names(value: Any, renamed: Mapping[str, str]) -> None:
    if isinstance(value, list):
        for item in value:
            _restore_names(item, renamed)
        return
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    if isinstance(name := fields.get("name"), str) and name in renamed:
        fields["name"] = renamed[name]
    for key in _HOLDERS_OF_CALLS.intersection(fields):
        _restore_names(fields[key], renamed)


@dataclass(frozen=True)
class Completion:
    """A model call that `Session.call` saw through. All its replies are in the log."""

    reply: Any
    context: Context  # the one that `reply` answers
    earlier: list[Any]  # cut-off replies that `reply` continues, oldest first


@dataclass(frozen=True)
class LoggedMessage:
    number: int
    message: Any
    time: datetime
    category: str


@dataclass(frozen=True)
class SessionHit:
    ref: str
    text: str
    rewound: bool


@dataclass(frozen=True)
class OpenCall:
    id: str
    name: str
    arguments: str
    ref: str


@dataclass(frozen=True)
class ToolResult:
    text: str
    failed: bool
    media: list[Any]


class Original(str):
    """The text behind a ref, or a page of it."""

    media: list[Any]  # the provider's image and document blocks
    next_offset: int | None  # None at the end
    length: int  # of the whole

    @property
    def text(self) -> str:
        return str(self)


def mark(message: Any, *, category: str | None = None, pinned: bool = False) -> dict[str, Any]:
    """A copy of the message with a category (system, plan, evidence, history), or pinned so it is never compressed."""
    fields = message if isinstance(message, Mapping) else jsontext.plain(message)
    return {**fields, "tercet": {"pinned": pinned, **({"category": category} if category else {})}}
