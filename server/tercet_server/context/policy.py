"""A session's shares and triggers."""

from dataclasses import dataclass, field

from tercet.errors import InvalidInput

# Shares of the window. Small windows favour the current evidence, and large ones history.
_SMALL_WINDOW, _LARGE_WINDOW = 16_000, 200_000
_SHARES = {
    "system": (0.05, 0.05),
    "plan": (0.10, 0.10),
    "knowledge": (0.24, 0.10),
    "evidence": (0.40, 0.30),
    "history": (0.20, 0.25),
    "summary": (0.42, 0.15),
    "output": (0.20, 0.20),
}
TEMPLATES = ("auto", "free", "alternating", "no_system", "system_messages", "input_items")


@dataclass(frozen=True)
class Policy:
    """The fields are described on `Policy` in the proto."""

    trigger: float | None = None
    target: float = 0.5
    shares: dict[str, float] = field(default_factory=dict)
    tool_limits: dict[str, int] = field(default_factory=dict)
    exempt_tools: tuple[str, ...] = ()
    compact_when_heavy: bool = False
    recall_limit: int = 8
    template: str = "auto"
    redact: bool = False
    redact_patterns: tuple[str, ...] = ()
    min_relevance: float | None = None

    def __post_init__(self) -> None:
        for holds, rule in (
            (self.trigger is None or 0.1 <= self.trigger <= 1, "trigger must be from 0.1 to 1"),
            (0.1 <= self.target <= 0.9, "target must be from 0.1 to 0.9"),
            (self.shares.keys() <= _SHARES.keys(), f"shares are named {', '.join(_SHARES)}"),
            (all(0 < share <= 0.8 for share in self.shares.values()), "each share must be above 0 and at most 0.8"),
            (sum(self.shares.values()) <= 1.25, "the shares must add up to 1.25 or less"),
            (all(limit >= 50 for limit in self.tool_limits.values()), "a tool's limit must be 50 tokens or more"),
            (not self.tool_limits.keys() & self.exempt_tools, "a tool cannot be both limited and exempt"),
            (0 <= self.recall_limit <= 50, "recall_limit must be from 0 to 50"),
            (self.min_relevance is None or 0 <= self.min_relevance <= 1, "min_relevance must be from 0 to 1"),
            (self.template in TEMPLATES, f"template must be one of {', '.join(TEMPLATES)}"),
        ):
            if not holds:
                raise InvalidInput(f"The policy is not valid: {rule}.")

    def share(self, zone: str, window: float) -> float:
        small, large = _SHARES[zone]
        position = min(1, max(0, (window - _SMALL_WINDOW) / (_LARGE_WINDOW - _SMALL_WINDOW)))
        return self.shares.get(zone, small + (large - small) * position)
