"""Fits a session's older rounds into their room: each stage in turn, oldest first, until they fit."""

from collections.abc import Callable, Sequence

from tercet_server.context import clear, offload, snip
from tercet_server.context.rounds import Round, total
from tercet_server.context.turn import Turn

_RECENT = 0.6  # of the room, for the newest rounds to stay as they are
_STAGES: tuple[Callable[[Round, Turn], Round], ...] = (snip.chatter, snip.finished_input, clear.results)


def thin(older: Sequence[Round], later: Sequence[Round], tokens: float, turn: Turn) -> dict[Round, Round]:
    """Each round that stays, and the form in which it does. The rest collapse into the summary."""
    counter, each = turn.counter, turn.share("evidence") / 4
    sizes = {round: round.tokens(counter, tokens) for round in older}
    marked = clear.heavy([sizes[round] if round.calls() else 0 for round in older], turn.window)
    heavy = {older[i] for i in marked}
    if sum(sizes.values()) <= tokens and not (heavy and turn.policy.compact_when_heavy):
        return {round: round for round in older}
    executed = snip.executed_plans([*older, *later])
    # Even the smallest stub takes some room, so no more than this many can stay.
    older = [round for round in older if round not in executed][-int(tokens // 12) :] if tokens >= 12 else []
    forms = dict(zip(older, snip.mark_replaced(older, later, turn), strict=True))

    recent, room = set(), tokens * _RECENT
    for round in reversed(older):
        if round in heavy:
            forms[round] = clear.results(forms[round], turn)
        if min(forms[round].tokens(counter, each), each) > room:
            break
        [forms[round]] = offload.squeeze([forms[round]], each, turn)
        if forms[round].tokens(counter, room) > room:
            break
        recent.add(round)
        room -= forms[round].tokens(counter)

    rest = [round for round in older if round not in recent]
    excess = total(forms.values(), counter, tokens) - tokens
    for stage in _STAGES:
        for round in rest:
            if excess > 0:
                before, forms[round] = forms[round], stage(forms[round], turn)
                excess -= before.tokens(counter, tokens) - forms[round].tokens(counter, tokens)
    # The current plan outlasts the rounds around it.
    for round in sorted(rest, key=lambda round: round.category == "plan"):
        if excess > 0:
            excess -= forms.pop(round).tokens(counter, tokens)
    return forms
