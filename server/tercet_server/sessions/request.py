"""What a caller asks of one turn, and the model, format and budget that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tercet_server.context.budget import Budget, Sizing, plan_budget
from tercet_server.context.policy import Policy
from tercet_server.context.tokens import TokenCounter, token_counter
from tercet_server.context.turn import Compact
from tercet_server.context.view import State
from tercet_server.formats import format_for
from tercet_server.formats.base import MessageFormat
from tercet_server.formats.model_table import find_model
from tercet_server.formats.parts import Json
from tercet_server.runtime.settings import Settings
from tercet_server.sessions.ingest import Batch
from tercet_server.sessions.options import policy_of
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.store import Session

_BELOW_REFUSED = 0.7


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
    sizing: Sizing = field(default_factory=Sizing)
    tools_json: str = ""
    sections: Mapping[str, str] | None = None
    dynamic_sections: Mapping[str, str] | None = None
    query: str | None = None
    usage: object = None
    instructions: str = ""
    compact: Compact | None = None
    correction: Correction = Correction()
    parameters: Json | None = None


@dataclass(frozen=True)
class Target:
    """The model that a context is for."""

    sizing: Sizing
    format: MessageFormat
    policy: Policy
    tokenizer: Path | None  # the model's own, if the server was given it
    parameters: Json | None  # the request's other fields, if the caller supplies them

    @property
    def counter(self) -> TokenCounter:
        return token_counter(self.tokenizer)

    @property
    def starting_factor(self) -> float:
        return 1.0 if self.tokenizer else self.format.model.starting_factor

    def budget(self, state: State, raised_output: int) -> Budget:
        """The caller's budget, or less where the provider's errors have shown that it does not fit."""
        model, output = self.format.model, raised_output or self.sizing.max_output or 0
        budget = plan_budget(model, self.policy, self.sizing.budget or 0, output)
        if state.ceiling:
            named = replace(model, window=state.ceiling, window_source="provider")
            learnt = plan_budget(named, self.policy, 0, min(output, state.ceiling // 2))
            budget = learnt if learnt.limit < budget.limit else budget
        if 0 < (most := int(state.refused_tokens * state.factor * _BELOW_REFUSED)) < budget.limit:
            budget = Budget(most, min(most, budget.trigger), most, "provider", budget.max_output)
        return budget


def target_of(session: Session, request: AssembleRequest, last: ContextRecord | None, settings: Settings) -> Target:
    sizing = request.sizing.or_else(last.frame.sizing) if last else request.sizing
    model, policy = find_model(sizing.model, sizing.window or 0, settings.windows), policy_of(session)
    format = format_for(session.format, model, policy.template)
    parameters = request.parameters
    if parameters is None and last and last.frame.has_parameters and sizing == last.frame.sizing:
        parameters = last.frame.options
    return Target(sizing, format, policy, settings.tokenizers.get(model.name), parameters)
