"""What the engine takes for one turn, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from tercet_server.context.budget import Budget
from tercet_server.context.policy import Policy
from tercet_server.context.sources import Brief, Earlier, Recalled
from tercet_server.context.summary.batches import Prepared
from tercet_server.context.summary.state import LLMSummary, SummaryState
from tercet_server.context.tokens import TokenCounter
from tercet_server.context.view import Cut, Fragment, View
from tercet_server.formats.base import MessageFormat
from tercet_server.formats.parts import Json, Part

_USEFUL_SUMMARY = 2800  # tokens


class Compact(StrEnum):
    """A request to compact, whether or not the context is full."""

    NOW = "now"
    STAGE = "stage"  # a stage of work is over, so only the last two turns stay
    FULL = "full"  # the provider keeps refusing the context, so only the last turn stays


class Rewrite(StrEnum):
    """Why a context is not the previous one plus a tail."""

    START = "start"
    COMPACTION = "compaction"
    MODEL = "model"
    TASK = "task"
    TOOLS = "tools"
    SYSTEM = "system"
    NOTE = "note"
    REWIND = "rewind"
    REPAIR = "repair"


@dataclass(frozen=True)
class Setup:
    """The tools and sections, which stay as they were until the caller sends others."""

    tools: Sequence[Json] = ()
    sections: Mapping[str, str] = field(default_factory=dict)
    dynamic_sections: Mapping[str, str] = field(default_factory=dict)
    mark: str = ""  # differs whenever the tools do


@dataclass(frozen=True)
class Turn:
    """The inputs of one `AssembleContext` call."""

    new: Sequence[Part]  # of the messages that no context has shown yet
    budget: Budget
    format: MessageFormat
    counter: TokenCounter
    policy: Policy = field(default_factory=Policy)
    setup: Setup = Setup()
    brief: Brief | None = None
    recalled: Recalled = field(default_factory=Recalled)
    earlier: Earlier = field(default_factory=Earlier)
    withdrawn: frozenset[str] = frozenset()  # the ids of shown notes that may no longer be shown
    instructions: str = ""
    compact: Compact | None = None
    rewound: bool = False
    factor: float = 1.0

    # The engine counts in local tokens, so these convert the budget from the model's.

    @property
    def limit(self) -> int:
        return int(self.budget.limit / self.factor)

    @property
    def trigger(self) -> int:
        return int(self.budget.trigger / self.factor)

    @property
    def window(self) -> int:
        return int(self.budget.window / self.factor)

    def summary_tokens(self, flexible: float) -> float:
        """The summary's share of the `flexible` tokens, which are those that nothing pinned takes."""
        share = self.share("summary") * flexible / max(1, self.trigger)
        if "summary" in self.policy.shares:
            return share
        # A short account loses findings quickly, so in a small window it gets more than its share.
        return max(share, min(_USEFUL_SUMMARY, 0.55 * flexible))

    def share(self, name: str) -> float:
        return self.policy.share(name, self.budget.window) * self.window


@dataclass(frozen=True)
class History:
    """What a rewrite needs beyond the turn. Most turns only append, so it is loaded only for a rewrite."""

    parts: Sequence[Part] = ()  # the originals of the messages that `engine.messages_needed` names
    summary: SummaryState = field(default_factory=SummaryState)  # as the last compaction left it
    llm_summary: LLMSummary = field(default_factory=LLMSummary)
    prepared: Prepared | None = None  # from `engine.prepare`; it saves time, and never changes a result


@dataclass(frozen=True)
class Outcome:
    view: View
    added: tuple[Fragment, ...]  # the tail, or after a rewrite all the fragments
    rewrite: Rewrite | None = None
    omitted: tuple[Cut, ...] = ()  # notes that were recalled on this turn but did not fit
    summary: SummaryState | None = None  # if a compaction changed it
