"""What a caller asks of one turn, and the model, format and budget that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from tercet_server.common import checks
from tercet_server.context.budget import Budget, Sizing, plan_budget
from tercet_server.context.policy import Policy
from tercet_server.context.tokens import TokenCounter, token_counter
from tercet_server.context.turn import Compact, Turn
from tercet_server.context.view import State
from tercet_server.formats import format_for
from tercet_server.formats.base import MessageFormat
from tercet_server.formats.model_table import find_model
from tercet_server.formats.parts import Json
from tercet_server.runtime.settings import Settings
from tercet_server.sessions.ingest import Batch
from tercet_server.sessions.log import StoredMessage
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
        if self.tokenizer is None and self.format.rules.splits_digits:
            return token_counter(None, splits_digits=True)
        return token_counter(self.tokenizer)

    @property
    def starting_factor(self) -> float:
        return 1.0 if self.tokenizer else self.format.model.starting_factor

    def budget(self, state: State, raised_output: int) -> Budget:
        """The caller's budget, or less where the provider's errors have shown that it does not fit."""
        model, output = self.format.model, raised_output or self.sizing.max_output or 0
        budget = plan_budget(model, self.policy, self.sizing.budget or 0, output)
        if state.ceiling:
            output = min(output, state.ceiling // 2)
            named = replace(model, window=state.ceiling, window_source="provider")
            learnt = plan_budget(named, self.policy, 0, output)
            budget = learnt if learnt.limit < budget.limit else replace(budget, max_output=output or learnt.max_output)
        if 0 < (most := int(state.refused_tokens * state.factor * _BELOW_REFUSED)) < budget.limit:
            budget = Budget(most, min(most, budget.trigger), most, "provider", budget.max_output)
        if output:
            return budget
        # Room for the output is always reserved, but many servers refuse a limit that nobody asked for.
        unasked = min(budget.max_output, self.format.rules.max_unstreamed_output)
        return replace(budget, max_output=unasked if self.format.needs_output_limit else 0)

    def with_cache_ttl(self, request: AssembleRequest, new: Sequence[StoredMessage]) -> Target:
        """Tercet's cache markers replace the caller's, so they take the lifetime that those asked for."""
        if self.format.model.cache_ttl:
            return self
        holders = [message.json() for message in new if b'"ttl"' in message.body]
        tools = checks.parse_json(request.tools_json, "`tools`") if '"ttl"' in request.tools_json else None
        ttl = self.format.cache_ttl([*holders, *(tools if isinstance(tools, list) else ()), request.parameters])
        if not ttl:
            return self
        return replace(self, format=type(self.format)(replace(self.format.model, cache_ttl=ttl), self.policy.template))

    def options(self, turn: Turn, state: State, session_id: str, now: datetime) -> Json:
        """The request's fields other than its tools, system text and messages."""
        in_use = state.container and (state.open_hosted or self.format.uses_container(turn.setup.tools))
        container = state.container if in_use and not _has_passed(state.container_expires, now) else ""
        fields = self.format.options(turn.budget.max_output, session_id, container)
        options = {key: value for key, value in fields.items() if value}
        return options if self.parameters is None else self.format.with_parameters(options, self.parameters)


def _has_passed(time: str, now: datetime) -> bool:
    try:
        return datetime.fromisoformat(time).timestamp() <= now.timestamp()
    except ValueError:
        return False  # The reply named no time, so the provider is the judge.


def target_of(session: Session, request: AssembleRequest, last: ContextRecord | None, settings: Settings) -> Target:
    sizing = request.sizing.or_else(last.frame.sizing) if last else request.sizing
    model, policy = find_model(sizing.model, sizing.window or 0, settings.windows), policy_of(session)
    if last and last.view.state.cache_ttl:
        model = replace(model, cache_ttl=last.view.state.cache_ttl)
    format = format_for(session.format, model, policy.template)
    parameters = request.parameters
    if parameters is None and last and last.frame.has_parameters and sizing == last.frame.sizing:
        parameters = last.frame.options
    return Target(sizing, format, policy, settings.tokenizers.get(model.name), parameters)
