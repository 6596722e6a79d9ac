"""Stage 2: drops what has no later value."""

from collections.abc import Sequence

from tercet_server.context.offload import is_exempt, shorten
from tercet_server.context.parts import Part
from tercet_server.context.rounds import Round
from tercet_server.context.turn import Turn

_ARGUMENT_TOKENS = 80


def mark_replaced(older: Sequence[Round], later: Sequence[Round], turn: Turn) -> list[Round]:
    """Where the same call was made again, the earlier result gives way, so that old and new do not compete."""
    newest = {
        (call.name, (call.whole or call).text): result.ref
        for round in (*older, *later)
        for call, result in round.calls()
        if result.ref and not result.failed
    }
    stale = {
        result: ref
        for round in older
        for call, result in round.calls()
        if result.ref and (ref := newest.get((call.name, (call.whole or call).text), result.ref)) != result.ref
    }

    def replaced(part: Part) -> Part:
        if part not in stale or is_exempt(part, turn):
            return part
        return part.shortened(f"[Replaced by the newer result {stale[part]}. This one is at ref {part.ref}]", "replace")

    return [round.changed(replaced) for round in older]


def chatter(round: Round, turn: Turn) -> Round:
    """What the model said on its way to a call. The summary keeps any finding in it."""
    if round.category == "plan" or not any(part.kind == "call" for part in round.parts):
        return round
    return round.changed(lambda part: None if part.kind == "text" else part)


def finished_input(round: Round, turn: Turn) -> Round:
    def short(part: Part) -> Part:
        finished = part.kind == "call" and not is_exempt(part, turn)
        return shorten(part, _ARGUMENT_TOKENS, turn.counter, "snip") if finished else part

    return round.changed(short)


def executed_plans(rounds: Sequence[Round]) -> set[Round]:
    """Of the messages that the caller marked as plans, all but the newest."""
    return set([round for round in dict.fromkeys(rounds) if round.category == "plan"][:-1])
