"""What a caller asks of one turn, and the budget that follows from it."""

from dataclasses import dataclass, field, replace

from tercet.errors import InvalidInput
from tercet_server.context.budget import Budget, plan_budget
from tercet_server.context.models import Model
from tercet_server.context.policy import Policy
from tercet_server.context.view import State
from tercet_server.sessions.ingest import Batch

MAX_TOKENS = 100_000_000
_BELOW_REFUSED = 0.7


@dataclass(frozen=True)
class Sizing:
    budget: int | None = None
    model: str = ""
    window: int | None = None
    max_output: int | None = None

    def __post_init__(self) -> None:
        for name in ("budget", "window", "max_output"):
            if (tokens := getattr(self, name)) is not None and not 0 < tokens <= MAX_TOKENS:
                raise InvalidInput(f"`{name}` must be from 1 to {MAX_TOKENS:,} tokens; got {tokens}.")
        if len(self.model) > 300:
            raise InvalidInput("A model's name has at most 300 characters.")

    def or_else(self, last: "Sizing") -> "Sizing":
        return (
            self
            if self.budget or self.model or self.window
            else replace(last, max_output=self.max_output or last.max_output)
        )

    def planned(self, model: Model, policy: Policy, state: State, raised_output: int) -> Budget:
        """The caller's budget, or less where the provider's errors have shown that it does not fit."""
        output = raised_output or self.max_output or 0
        budget = plan_budget(model, policy, self.budget or 0, output)
        if state.ceiling:
            named = replace(model, window=state.ceiling, window_source="provider")
            learnt = plan_budget(named, policy, 0, min(output, state.ceiling // 2))
            budget = learnt if learnt.limit < budget.limit else budget
        if 0 < (most := int(state.refused_tokens * state.factor * _BELOW_REFUSED)) < budget.limit:
            budget = Budget(most, min(most, budget.trigger), most, "provider", budget.max_output)
        return budget


@dataclass(frozen=True)
class Correction:
    """What a failed model call has taught."""

    factor: float = 0
    ceiling: int = 0
    refused_tokens: int = 0
    drop_media: bool = False
    raised_output: int = 0


@dataclass(frozen=True)
class AssembleRequest:
    """The fields are described on `AssembleContextRequest` in the proto."""

    batch: Batch = field(default_factory=Batch)
    sizing: Sizing = Sizing()
    tools_json: str = ""
    sections: dict[str, str] | None = None
    dynamic_sections: dict[str, str] | None = None
    query: str | None = None
    usage: int = 0
    instructions: str = ""
    compact: str = ""
    correction: Correction = Correction()
