"""Stage 3: clears old results to a stub with the call and its ref."""

from collections.abc import Sequence

from tercet_server.context.offload import is_exempt
from tercet_server.context.parts import Part
from tercet_server.context.rounds import Round
from tercet_server.context.turn import Turn

_STUB_TOKENS = 30
# One round over 3,000 tokens, or three over 8,000, in a window of 12,000.
_HEAVY_ALONE, _HEAVY_THREE = 3 / 12, 8 / 12


def results(round: Round, turn: Turn) -> Round:
    def cleared(part: Part) -> Part:
        if part.kind not in ("result", "late") or is_exempt(part, turn):
            return part
        if turn.counter.part(part, _STUB_TOKENS) <= _STUB_TOKENS:
            return part
        return part.shortened(f"[Result of {part.name or 'the call'} cleared. It is at ref {part.ref}]", "clear")

    return round.changed(cleared)


def heavy(tool_tokens: Sequence[int], window: int) -> set[int]:
    """Which of these consecutive rounds are heavy tool traffic."""
    marked = {i for i, tokens in enumerate(tool_tokens) if tokens > _HEAVY_ALONE * window}
    for i in range(len(tool_tokens) - 2):
        if all(tool_tokens[i : i + 3]) and sum(tool_tokens[i : i + 3]) > _HEAVY_THREE * window:
            marked.update(range(i, i + 3))
    return marked
