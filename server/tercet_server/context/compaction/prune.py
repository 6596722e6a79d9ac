"""Fits a session's older rounds into their room. The stages that lose least run first, on the oldest rounds first."""

from collections.abc import Callable, Sequence

from tercet_server.context.compaction.offload import is_exempt, shorten, squeeze
from tercet_server.context.rounds import Round, total
from tercet_server.context.summary.outcomes import is_unchanged_notice
from tercet_server.context.turn import Turn
from tercet_server.formats.parts import Category, Kind, Part, Ref, Stage

_RECENT_SHARE = 0.6  # of the room, in which the newest rounds stay as they are
_ARGUMENT_TOKENS = 80
_STUB_TOKENS = 30
_SMALLEST_ROUND = 12  # tokens
_HEAVY_ALONE, _HEAVY_THREE = 1 / 4, 2 / 3  # shares of the window


def prune_history(older: Sequence[Round], later: Sequence[Round], tokens: float, turn: Turn) -> dict[Round, Round]:
    """Each round of `older` that stays, and the form in which it does. The rest are left to the summary."""
    counter, largest = turn.counter, turn.share("evidence") / 4
    sizes = {round: round.tokens(counter, tokens) for round in older}
    heavy = {older[i] for i in heavy_rounds([sizes[round] if round.calls() else 0 for round in older], turn.window)}
    if sum(sizes.values()) <= tokens and not (heavy and turn.policy.compact_when_heavy):
        return {round: round for round in older}
    old_plans = [round for round in dict.fromkeys([*older, *later]) if round.category is Category.PLAN][:-1]
    most = int(tokens // _SMALLEST_ROUND)
    older = [round for round in older if round not in old_plans][-most:] if most else []
    forms = dict(zip(older, _mark_replaced(older, later, turn), strict=True))

    recent, room = set(), tokens * _RECENT_SHARE
    for round in reversed(older):
        if round in heavy:
            forms[round] = clear_results(forms[round], turn)
        if min(forms[round].tokens(counter, largest), largest) > room:
            break
        [forms[round]] = squeeze([forms[round]], largest, turn)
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
    for round in sorted(rest, key=lambda round: round.category is Category.PLAN):  # the current plan goes last
        if excess > 0:
            excess -= forms.pop(round).tokens(counter, tokens)
    return forms


def heavy_rounds(tool_tokens: Sequence[int], window: int) -> set[int]:
    """The positions of the rounds that are heavy tool traffic: one very large round, or three large ones in a row."""
    marked = {i for i, tokens in enumerate(tool_tokens) if tokens > _HEAVY_ALONE * window}
    for i in range(len(tool_tokens) - 2):
        if all(tool_tokens[i : i + 3]) and sum(tool_tokens[i : i + 3]) > _HEAVY_THREE * window:
            marked.update(range(i, i + 3))
    return marked


def _mark_replaced(older: Sequence[Round], later: Sequence[Round], turn: Turn) -> list[Round]:
    """Where the same call was made again, the earlier result gives way, so that old and new do not compete."""
    stale: dict[Part, Ref] = {}
    newer: dict[tuple[str, str], Part] = {}
    for round in reversed(dict.fromkeys([*older, *later])):
        for call, result in reversed(round.calls()):
            same = call.name, (call.whole or call).text
            newest, size = newer.get(same), len((result.whole or result).text)
            if (
                newest
                and newest.ref
                and result.ref
                and not is_unchanged_notice(size, len((newest.whole or newest).text))
            ):
                stale[result] = newest.ref
            elif result.ref and not result.failed:
                newer[same] = result

    def replaced(part: Part) -> Part:
        if part not in stale or is_exempt(part, turn):
            return part
        text = f"[Replaced by the newer result {stale[part]}. This one is at ref {part.ref}]"
        return part.shortened(text, Stage.REPLACE)

    return [round.changed(replaced) for round in older]


def _drop_commentary(round: Round, turn: Turn) -> Round:
    """Drops what the model said on its way to a call. The summary keeps any finding in it."""
    if round.category is Category.PLAN or not any(part.kind is Kind.CALL for part in round.parts):
        return round
    return round.changed(lambda part: None if part.kind is Kind.TEXT else part)


def _shorten_arguments(round: Round, turn: Turn) -> Round:
    def short(part: Part) -> Part:
        may_cut = part.kind is Kind.CALL and not is_exempt(part, turn)
        return shorten(part, _ARGUMENT_TOKENS, turn.counter, Stage.SNIP) if may_cut else part

    return round.changed(short)


def clear_results(round: Round, turn: Turn) -> Round:
    """Replaces each result by a stub with its ref."""

    def cleared(part: Part) -> Part:
        if part.kind not in (Kind.RESULT, Kind.LATE) or is_exempt(part, turn):
            return part
        if turn.counter.part(part, _STUB_TOKENS) <= _STUB_TOKENS:
            return part
        return part.shortened(f"[Result of {part.name or 'the call'} cleared. It is at ref {part.ref}]", Stage.CLEAR)

    return round.changed(cleared)


_STAGES: tuple[Callable[[Round, Turn], Round], ...] = (_drop_commentary, _shorten_arguments, clear_results)
