"""What a format decodes a message into: parts, which are the same for every provider."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

Json = dict[str, Any]


class Role(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class Kind(StrEnum):
    TEXT = "text"
    REASONING = "reasoning"
    CALL = "call"
    RESULT = "result"
    MEDIA = "media"
    LATE = "late"  # a result that cannot follow its call, and so is shown as text
    HOSTED_CALL = "hosted_call"  # a call that Tercet must neither answer nor reword, such as the provider's web search
    HOSTED_RESULT = "hosted_result"
    OTHER = "other"


class Category(StrEnum):
    """What a message is for. The caller may mark the first four, and Tercet marks the system prompt."""

    SYSTEM = "system"
    PLAN = "plan"
    EVIDENCE = "evidence"
    HISTORY = "history"
    PROMPT = "prompt"  # the first message of a system prompt
    PROMPT_CONTINUED = "prompt+"


class Stage(StrEnum):
    """How something was shortened or left out."""

    OFFLOAD = "offload"  # shown as an excerpt
    REPLACE = "replace"  # the same call gave a newer result
    SNIP = "snip"
    CLEAR = "clear"
    COLLAPSE = "collapse"  # only the summary is left of it
    FOLD = "fold"  # a task's older progress
    OMIT = "omit"  # a constraint or a note


class Ref(NamedTuple):
    """A place in a session's log. `m12` is message 12, and `m12.3` its third part."""

    number: int
    part: int = 0

    def __str__(self) -> str:
        return f"m{self.number}.{self.part}" if self.part else f"m{self.number}"

    @classmethod
    def parse(cls, text: str) -> Ref | None:
        match = _REF.fullmatch(text)
        return cls(int(match[1]), int(match[2] or 0)) if match else None


@dataclass(frozen=True, slots=True)
class Media:
    """An image, document or sound."""

    kind: str
    tokens: int
    size_bytes: int
    raw: Json
    longest_side: int = 0  # in pixels; 0 unless it is an image
    refused: bool = False  # the provider would not take it, whatever the budget


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """The logged message that a part came from."""

    number: int
    time: datetime
    raw: Json
    category: Category | None = None
    pinned: bool = False
    speaker: str = ""  # the name that the message gives its author


@dataclass(frozen=True, slots=True, eq=False)
class Part:
    """One text, call, result or other block of a message."""

    kind: Kind
    role: Role
    text: str = ""
    name: str = ""  # the tool's
    call_id: str = ""
    media: tuple[Media, ...] = ()
    raw: Any = None  # the provider's block; only a format looks inside
    surcharge: int = 0  # tokens that the provider bills beyond the text
    failed: bool = False
    joins: bool = False  # it continues the reply before it, though it is a message of its own
    item_id: str = ""  # the provider's, which may stand only once in a request
    follows_reasoning: bool = False  # the provider refuses it once the reasoning before it has gone
    called_by: str = ""  # the id of the hosted call whose code made this call
    loads: tuple[str, ...] = ()  # the deferred tools that it brings in
    sources: tuple[str, ...] = ()  # the notes, task or other session's message that a tool of Tercet's copied into it
    origin: Origin | None = None  # None where Tercet wrote it
    ref: Ref | None = None
    whole: Part | None = None  # the original, if this one is shortened
    stage: Stage | None = None  # what shortened it

    @property
    def is_prompt(self) -> bool:
        return self.origin is not None and self.origin.category in PROMPT_CATEGORIES

    def shortened(self, text: str, stage: Stage) -> Part:
        kind, raw = (self.kind, self.raw) if self.kind in _REWORDABLE else (Kind.TEXT, None)
        whole = self.whole or self
        return replace(self, kind=kind, raw=raw, text=text, media=(), surcharge=0, whole=whole, stage=stage)


PROMPT_CATEGORIES = (Category.PROMPT, Category.PROMPT_CONTINUED)
_REWORDABLE = (Kind.TEXT, Kind.CALL, Kind.RESULT, Kind.LATE, Kind.REASONING)
_REF = re.compile(r"m(\d{1,15})(?:\.([1-9]\d{0,8}))?", re.ASCII)
