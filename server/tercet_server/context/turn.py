"""Everything that one turn gives the engine."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tercet_server.context.budget import Budget
from tercet_server.context.digest import Digest
from tercet_server.context.format import Format
from tercet_server.context.parts import Part
from tercet_server.context.policy import Policy
from tercet_server.context.sources import Brief, Recalled
from tercet_server.context.tokens import TokenCounter


@dataclass(frozen=True)
class Setup:
    """What stays as it was until the caller sends another."""

    tools: list[Any] = field(default_factory=list)
    sections: dict[str, str] = field(default_factory=dict)
    dynamic_sections: dict[str, str] = field(default_factory=dict)
    mark: str = ""  # differs whenever the tools do


@dataclass(frozen=True)
class Turn:
    new: Sequence[Part]
    budget: Budget
    model: str
    format: Format
    counter: TokenCounter
    policy: Policy
    setup: Setup
    # Readers of what never changes, or is slow to come. A turn that needs none of it waits for none of it.
    read: Callable[[Iterable[int]], list[Part]]  # logged messages, by number
    digest: Callable[[], Digest]  # as the last compaction left it
    narrative: Callable[[], str]  # by the LLM summariser
    recalled: Callable[[], Recalled]
    brief: Brief | None = None
    withdrawn: frozenset[str] = frozenset()  # shown notes that may no longer be
    instructions: str = ""
    compact: str = ""  # a request to compact: "now", "stage" or "full"
    rewound: bool = False
    factor: float = 1.0

    @property
    def limit(self) -> int:
        """The budget's figures in local tokens, as are all that the stages handle."""
        return int(self.budget.limit / self.factor)

    @property
    def trigger(self) -> int:
        return int(self.budget.trigger / self.factor)

    @property
    def window(self) -> int:
        return int(self.budget.window / self.factor)

    @property
    def note_tokens(self) -> float:
        """The most that one turn's notes may take."""
        return self.limit / 10

    def share(self, zone: str) -> float:
        return self.policy.share(zone, self.budget.window) * self.window
