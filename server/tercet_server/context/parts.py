"""Messages as the engine sees them: parts, the same for every provider."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from tercet_server.context.values import Found, labelled_values


@dataclass(frozen=True, slots=True)
class Media:
    """An image, document or sound."""

    kind: str
    tokens: int
    size_bytes: int
    raw: Any
    longest_side: int = 0  # in pixels; 0 unless it is an image
    refused: bool = False  # the provider would not take it, whatever the budget


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """The logged message that a part came from."""

    number: int
    time: datetime
    raw: Any
    category: str = ""  # the caller's; or "prompt" and "prompt+", which start and continue a system prompt
    pinned: bool = False
    usage: int = 0  # the input tokens that the provider reported with this reply


@dataclass(slots=True)
class Tally:
    """How far the counter has counted a part, so that no text is counted twice."""

    tokens: int = 0
    characters: int = -1


@dataclass(slots=True, eq=False)
class Part:
    """One text, call, result or other block. It never changes, but for remembering its count, excerpts and values.

    Kinds: text, reasoning, call, result, media and other; late, for a result that could not follow its call;
    hosted_call and hosted_result, for a pair that Tercet must not answer or reword.
    """

    kind: str
    role: str  # system, user, assistant or tool
    text: str = ""
    name: str = ""  # the tool's
    call_id: str = ""
    media: tuple[Media, ...] = ()
    raw: Any = None  # the provider's block; only a format looks inside
    surcharge: int = 0  # tokens that the provider bills beyond the text
    failed: bool = False
    joins: bool = False  # continues the reply before it, though it is a message of its own
    item_id: str = ""  # the provider's, which may stand only once in a request
    follows_reasoning: bool = False  # it is refused as it is once the reasoning before it has gone
    loads: tuple[str, ...] = ()  # deferred tools that it brings in
    origin: Origin | None = None  # None where Tercet wrote it
    ref: str = ""
    whole: "Part | None" = None  # the original, if this one is shortened
    stage: str = ""  # what shortened it
    tally: Tally = field(default_factory=Tally, init=False)
    excerpts: "dict[tuple[int, str], Part]" = field(default_factory=dict, init=False)
    _values: dict[str, Found] | None = field(default=None, init=False)

    def values(self) -> dict[str, Found]:
        if self._values is None:
            self._values = labelled_values(self.text)
        return self._values

    @property
    def is_prompt(self) -> bool:
        return self.origin is not None and self.origin.category.startswith("prompt")

    def shortened(self, text: str, stage: str) -> "Part":
        kind, raw = (self.kind, self.raw) if self.kind in _REWORDABLE else ("text", None)
        whole = self.whole or self
        return replace(self, kind=kind, raw=raw, text=text, media=(), surcharge=0, whole=whole, stage=stage)


_REWORDABLE = ("text", "call", "result", "late", "reasoning")


def number_of(ref: str) -> int:
    """`m12` is message 12, and `m12.3` its third part."""
    return int(ref[1:].partition(".")[0])
