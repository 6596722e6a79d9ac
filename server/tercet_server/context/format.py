"""What the engine needs of a provider's format. The implementations are in `formats/`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tercet_server.context.parts import Part


@dataclass(frozen=True)
class Toolset:
    definitions: list[Any]  # as they are sent
    billed_text: str  # what the model reads of them
    surcharge: int
    names: frozenset[str]


class Format(Protocol):
    """One provider's JSON, as one model takes it."""

    resumes_hosted_calls: bool  # a request may end on a hosted call that has no result yet
    binds_reasoning: bool  # reasoning is valid only after the exact prefix that produced it
    needs_reasoning: bool  # every reply must keep its reasoning

    def encode(self, parts: Sequence[Part], *, breakpoint: bool = False) -> list[Any]:
        """The messages for one round. `breakpoint` marks their end for the provider's cache."""

    def encode_system(self, text: str, prompt: Sequence[Part]) -> tuple[str, list[Any]]:
        """The slot that the system text goes in, `system` or `messages`, and its values."""

    def toolset(self, tools: Sequence[Any], loaded: Collection[str]) -> Toolset: ...

    def call_id(self, given: str, spare: str, taken: Collection[str]) -> str:
        """`given` if the provider accepts it after the ids `taken`, else an id made from `spare`."""

    def bridge(self, before: str, after: str) -> str | None:
        """The role that has to speak between two others, if any. The ends of the list are `start` and `end`."""

    def accepts(self, image_sides: Sequence[int], size_bytes: int) -> bool:
        """Whether a request with these images and this size is within the provider's limits."""
