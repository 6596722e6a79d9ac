"""How many tokens a context may hold, and how local counts become the model's."""

import math
from dataclasses import dataclass

from tercet.errors import InvalidInput
from tercet_server.context.policy import Policy
from tercet_server.formats.model_table import Model

MAX_TOKENS = 100_000_000
_OUTPUT_RESERVE = 20_000
_BUFFER, _BUFFER_FULL_FROM = 13_000, 128_000
_TRIGGER = 0.7
_MARGIN = 1.05  # the ratio between two vocabularies moves with the mix of prose, code and schemas
_SMALL_CONTEXT, _MAX_OVERHEAD = 300, 1000  # local tokens
_MAX_FACTOR = 4.0  # a greater ratio means that the usage covers more than this context


@dataclass(frozen=True)
class Sizing:
    """What the caller says about the size of a context. The fields are described in the proto."""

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

    def or_else(self, last: Sizing) -> Sizing:
        """Naming a model starts afresh. Otherwise the last one stays, with its window and its output limit."""
        if self.model:
            return self
        budget = self.budget or (None if self.window else last.budget)
        return Sizing(budget, last.model, self.window or last.window, self.max_output or last.max_output)


@dataclass(frozen=True)
class Budget:
    """In the model's tokens."""

    limit: int
    trigger: int
    window: int  # the policy's shares are shares of this
    window_source: str
    max_output: int  # 0 if the request sets no limit


def plan_budget(model: Model, policy: Policy, explicit: int, max_output: int) -> Budget:
    usual_output = min(model.output_limit or _OUTPUT_RESERVE, _OUTPUT_RESERVE)
    if model.window:
        usual_output = min(usual_output, int(model.window * policy.share("output", model.window)))
    if explicit:
        output = max_output or (usual_output if model.output_limit or model.window else 0)
        return Budget(explicit, int(explicit * (policy.trigger or 1)), explicit, "budget", output)
    if not model.window:
        cause = f"The window of the model {model.name!r} is unknown" if model.name else "No budget or model was given"
        raise InvalidInput(f"{cause}. Pass budget, window, or a model that the server knows.")
    output = max_output or usual_output
    limit = model.window - output - _BUFFER * min(model.window, _BUFFER_FULL_FROM) // _BUFFER_FULL_FROM
    if limit <= 0:
        raise InvalidInput(f"max_output={output:,} leaves no room in a window of {model.window:,}; ask for less.")
    trigger = min(limit, int(model.window * (policy.trigger or _TRIGGER)))
    return Budget(limit, trigger, model.window, model.window_source, output)


def calibrated(factor: float, overhead: int, local_tokens: int, reported_tokens: int) -> tuple[float, int]:
    """The new factor and overhead. `local_tokens` includes the old overhead.

    What a small context costs beyond its count is mostly a chat template's fixed text, and says little of the ratio.
    """
    counted = local_tokens - overhead
    if counted >= _SMALL_CONTEXT:
        return _factor(factor, reported_tokens / local_tokens), overhead
    excess = math.ceil(reported_tokens / factor) - counted
    return factor, max(0, excess) if excess <= _MAX_OVERHEAD else overhead


def _factor(factor: float, ratio: float) -> float:
    """Rises at once and falls by halves, since an undercount overflows and an overcount only wastes."""
    if ratio > _MAX_FACTOR:
        return factor
    wanted = ratio * _MARGIN if ratio > 1 else 1.0
    return math.ceil(max(wanted, (factor + wanted) / 2) * 1000) / 1000 if abs(factor - wanted) > 0.002 else wanted


def in_model_tokens(local_tokens: int, factor: float) -> int:
    return math.ceil(local_tokens * factor)
