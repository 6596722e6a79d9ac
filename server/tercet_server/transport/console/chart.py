"""Lays out a session's tokens by zone over its turns. The template draws it as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tercet.audit_records import ContextSummary

ZONES = ("tools", "system", "plan", "knowledge", "summary", "history", "evidence")
WIDTH, HEIGHT = 1080, 300  # of the plot, without its labels
_WIDEST_TURN = 48


@dataclass(frozen=True)
class Segment:
    zone: str
    tokens: int
    start: float
    length: float


@dataclass(frozen=True)
class Turn:
    context: ContextSummary
    x: float
    segments: list[Segment]  # from the baseline up
    reused: float
    label: str


@dataclass(frozen=True)
class Chart:
    turns: list[Turn]
    step: float
    zones: list[str]
    ticks: list[tuple[int, float]]
    limit_path: str  # empty where the limit lies far above the contexts
    width: int = WIDTH
    height: int = HEIGHT


def stacked(by_zone: Mapping[str, int], scale: float) -> list[Segment]:
    segments, below = [], 0
    for zone in ZONES:
        if tokens := by_zone.get(zone):
            segments.append(Segment(zone, tokens, round(below * scale, 2), round(tokens * scale, 2)))
            below += tokens
    return segments


def chart(contexts: Sequence[ContextSummary]) -> Chart:
    """`contexts` are oldest first, and there is at least one."""
    peak, limit = max(c.tokens for c in contexts), max(c.limit for c in contexts)
    shows_limit = limit <= 2 * peak
    ticks = _ticks(max(peak, limit if shows_limit else 0, 5))
    scale, step = HEIGHT / ticks[-1], min(WIDTH / len(contexts), _WIDEST_TURN)
    every = math.ceil(110 / step)  # turns between two labels
    turns = [
        Turn(
            context,
            round(i * step, 2),
            stacked(context.by_zone, scale),
            round(context.reused_tokens * scale, 2),
            "" if i % every or i * step > WIDTH - 60 else f"{context.time.astimezone():%H:%M:%S}",
        )
        for i, context in enumerate(contexts)
    ]
    heights = [round(HEIGHT - context.limit * scale, 2) for context in contexts]
    path = f"M0 {heights[0]}" + "".join(f"H{turn.x}V{y}" for turn, y in zip(turns, heights, strict=True)) + f"H{WIDTH}"
    zones = [zone for zone in ZONES if any(zone in context.by_zone for context in contexts)]
    return Chart(turns, step, zones, [(tick, round(tick * scale, 2)) for tick in ticks], path if shows_limit else "")


def _ticks(top: int) -> list[int]:
    """Round numbers from 0 to `top` or just past it, in at most five steps."""
    unit = 10 ** math.floor(math.log10(top / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= top)
    return list(range(0, top + step, step))
