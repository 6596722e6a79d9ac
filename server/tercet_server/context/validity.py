"""The rules that make a request valid for its provider, one function each.

`rounds.group` has already given every call exactly one result. The format says which of these rules its model has.
"""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from tercet_server.common.delimit import delimited
from tercet_server.context.rounds import Round, parts_of
from tercet_server.formats.base import Edge, MessageFormat, Neighbour
from tercet_server.formats.parts import Json, Kind, Part, Role, Stage

_HOSTED = (Kind.HOSTED_CALL, Kind.HOSTED_RESULT)


def reasoning_for_append(rounds: list[Round], format: MessageFormat) -> list[Round]:
    """Reasoning that is bound to its prefix is valid only in the reply that directly follows the last context."""
    if not format.binds_reasoning:
        return rounds
    first = [without_reasoning(round) if _reasons_after_a_cut(round) else round for round in rounds[:1]]
    return [round for round in (*first, *map(without_reasoning, rounds[1:])) if round.parts]


def reasoning_for_rewrite(rounds: list[Round], format: MessageFormat) -> list[Round]:
    """Only the newest reply keeps its reasoning, and not even that one if it is bound to the old prefix."""
    if format.needs_reasoning:
        return rounds
    spared = [] if format.binds_reasoning else rounds[-1:]
    return [round if round in spared else without_reasoning(round) for round in rounds]


def without_reasoning(round: Round) -> Round:
    return _detached(round) if any(part.kind is Kind.REASONING for part in round.parts) else round


def with_defined_tools(rounds: list[Round], format: MessageFormat, tools: Sequence[Json]) -> list[Round]:
    """The result of a tool search may name only tools that are still defined."""
    if not any(part.loads and part.kind is not Kind.CALL for part in parts_of(rounds)):
        return rounds
    defined = format.toolset(tools, ()).names

    def valid(part: Part) -> Part:
        stale = part.kind is not Kind.CALL and not defined.issuperset(part.loads)
        return part.shortened("[It found tools, some of which are no longer offered.]", Stage.SNIP) if stale else part

    return [round.changed(valid) for round in rounds]


def with_unique_items(rounds: Sequence[Round], taken: Collection[str]) -> list[Round]:
    """A reply loses its reasoning and its items' ids if it repeats an id, or if the item after its reasoning is cut."""
    seen: set[str] = set()
    unique = []
    for round in rounds:
        ids = list({part.origin: part.item_id for part in round.parts if part.item_id}.values())
        repeats = len(set(ids)) < len(ids) or any(id in seen or id in taken for id in ids)
        cut = any(a.kind is Kind.REASONING and a.item_id and b.whole for a, b in itertools.pairwise(round.parts))
        unique.append(_detached(round) if repeats or cut else round)
        seen.update(ids)
    return [round for round in unique if round.parts]


def with_unique_call_ids(rounds: Iterable[Round], format: MessageFormat, taken: Collection[str]) -> list[Round]:
    """Gives each call and its result an id that the provider accepts and that is new in this context."""
    taken, valid = set(taken), []
    for round in rounds:
        ids = {}
        for call, result in round.calls():
            taken.add(id := format.call_id(call.call_id, str(call.ref), taken))
            if id != call.call_id:
                ids[call] = ids[result] = id
        parts = tuple(replace(part, call_id=ids[part]) if part in ids else part for part in round.parts)
        valid.append(replace(round, parts=parts) if ids else round)
    return valid


def with_paired_hosted_calls(
    rounds: Sequence[Round], open_before: Sequence[str], may_stay_open: bool
) -> tuple[list[Round], list[str]]:
    """Turns a hosted call or result without its other half into text. Also gives the calls left open at the end."""
    parts = parts_of(rounds)
    if not open_before and not any(part.kind in _HOSTED or part.called_by for part in parts):
        return list(rounds), []
    called = {part.call_id for part in parts if part.kind is Kind.HOSTED_CALL}.union(open_before)
    answered = {part.call_id for part in parts if part.kind is Kind.HOSTED_RESULT}
    still_open = [id for id in _open_at_the_end(rounds, open_before) if may_stay_open and id not in answered]
    valid = (called & answered).union(still_open)

    def paired(part: Part) -> Part:
        if part.called_by and part.called_by not in valid:
            return replace(part, called_by="")
        return _as_text(part) if part.kind in _HOSTED and part.call_id not in valid else part

    return [round.changed(paired) for round in rounds], still_open


def _open_at_the_end(rounds: Sequence[Round], open_before: Sequence[str]) -> list[str]:
    """The hosted calls after which nothing comes but replies, and the results of calls that their code made."""
    ids = list(open_before)
    for round in rounds:
        callers = {part.called_by for part in round.parts}
        ids = [id for id in ids if id in callers]
        ids += [part.call_id for part in round.parts if part.kind is Kind.HOSTED_CALL]
    return ids


def may_follow_open_calls(open_hosted: Collection[str], parts: Sequence[Part]) -> bool:
    """The model's very next message must answer a hosted call that was left open, or go on running its code."""
    if not open_hosted:
        return True
    answered = {part.call_id for part in parts if part.kind is Kind.HOSTED_RESULT}
    if all(part.role in (Role.ASSISTANT, Role.TOOL) for part in parts):
        answered |= {part.called_by for part in parts}
    return answered.issuperset(open_hosted) and parts[0].role is Role.ASSISTANT


def within_media_limits(rounds: Sequence[Round], format: MessageFormat, media_from: int, slack: int = 1) -> list[Round]:
    """Keeps the newest media that the provider would take `slack` times over, and replaces the rest by refs."""
    sides: list[int] = []
    size_bytes = 0
    dropped = set()
    for part in reversed([part for part in parts_of(rounds) if part.media]):
        more = [media.longest_side for media in part.media if media.longest_side]
        more_bytes = sum(media.size_bytes for media in part.media)
        times = slack if sides or size_bytes else 1
        refused = any(media.refused for media in part.media) or (part.ref and part.ref.number < media_from)
        if refused or not format.accepts((sides + more) * times, (size_bytes + more_bytes) * times):
            dropped.add(part)
        else:
            sides, size_bytes = sides + more, size_bytes + more_bytes

    def without_media(part: Part) -> Part:
        if part not in dropped:
            return part
        bare = part.shortened(text_without_media(part), Stage.OFFLOAD)
        tokens = sum(media.tokens for media in part.media)
        return replace(bare, whole=replace(part, media=(), text=bare.text, surcharge=tokens))

    return [round.changed(without_media) for round in rounds] if dropped else list(rounds)


def text_without_media(part: Part) -> str:
    kinds = " and ".join(dict.fromkeys(media.kind for media in part.media))
    return f"{part.text}\n{f'[The {kinds} is not shown. It is at ref {part.ref}]' if kinds else ''}".strip()


def roles_between(format: MessageFormat, before: Neighbour, after: Neighbour | None) -> list[Role]:
    """Who has to speak between two neighbours that the provider would refuse side by side."""
    roles: list[Role] = []
    while after and after is not Edge.PROMPT and (role := format.bridge(roles[-1] if roles else before, after)):
        roles.append(role)
    return roles


def _reasons_after_a_cut(round: Round) -> bool:
    return any(part.kind is Kind.REASONING for part in itertools.dropwhile(lambda part: not part.whole, round.parts))


def _detached(round: Round) -> Round:
    """The round with no reasoning, and with whatever depended on it as text."""
    return round.changed(lambda p: None if p.kind is Kind.REASONING else _as_text(p) if p.follows_reasoning else p)


def _as_text(part: Part) -> Part:
    return replace(part.shortened(delimited("tool-record", part.text), Stage.SNIP), follows_reasoning=False)
