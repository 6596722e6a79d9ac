"""Turns rounds and Tercet's own texts into fragments."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tercet_server.common import fast_json
from tercet_server.common.delimit import delimited
from tercet_server.common.ids import IdKind
from tercet_server.context import validity
from tercet_server.context.rounds import Round
from tercet_server.context.tokens import MESSAGE_TOKENS
from tercet_server.context.turn import Turn
from tercet_server.context.view import Cut, Fragment, FragmentKind, Zone
from tercet_server.formats.base import Edge, Neighbour, Slot
from tercet_server.formats.parts import Kind, Part, Ref, Role, Stage

BRIDGES = {Role.USER: "Continue.", Role.ASSISTANT: "Understood."}
_LATE_SYSTEM_TOKENS = 12  # some formats wrap a system text that is not at the start


def tools(turn: Turn, loaded: Collection[str]) -> list[Fragment]:
    if not turn.setup.tools:
        return []
    toolset = turn.format.toolset(turn.setup.tools, loaded)
    tokens = turn.counter.text(toolset.billed_text) + toolset.surcharge
    slot, value = turn.format.encode_tools(toolset.definitions)
    return [Fragment(FragmentKind.TOOLS, Zone.TOOLS, _bodies([value]), tokens, slot=slot)]


def system(turn: Turn, text: str, prompt: Sequence[Part], held: Iterable[str]) -> list[Fragment]:
    if not text:
        return []
    slot, values = turn.format.encode_system(text, prompt)
    tokens = turn.counter.text(text) + MESSAGE_TOKENS + sum(part.surcharge for part in prompt)
    refs = tuple(part.ref for part in prompt if part.ref)
    fragment = Fragment(FragmentKind.SYSTEM, Zone.SYSTEM, _bodies(values), tokens, refs, tuple(held), slot)
    return [replace(fragment, first_role=Edge.PROMPT, last_role=Edge.PROMPT, by_role={Role.SYSTEM: tokens})]


def message(
    turn: Turn, kind: FragmentKind, zone: Zone, text: str, held: Iterable[str] = (), role: Role = Role.USER
) -> Fragment:
    """A message of Tercet's own."""
    part = Part(Kind.TEXT, role, text)
    tokens = _tokens(turn, part) + MESSAGE_TOKENS
    bodies = _bodies(turn.format.encode([part]))
    return Fragment(kind, zone, bodies, tokens, (), tuple(held), Slot.MESSAGES, role, role, {role: tokens})


def late_system(turn: Turn, sections: Iterable[str]) -> list[Fragment]:
    """The named dynamic sections, then this turn's instructions."""
    texts = [(FragmentKind.SECTION, f"# {name}\n{turn.setup.dynamic_sections[name]}") for name in sections]
    if turn.instructions.strip():
        texts.append((FragmentKind.INSTRUCTION, turn.instructions))
    return [message(turn, kind, Zone.SYSTEM, text, role=Role.SYSTEM) for kind, text in texts]


def rounds(turn: Turn, shown: Iterable[Round], taken: Collection[str], opening: Collection[Ref] = ()) -> list[Fragment]:
    """`taken` holds the call ids that the context already has."""
    fragments = []
    for round in validity.with_unique_call_ids(shown, turn.format, taken):
        parts = [written for part in round.parts for written in _with_late_result_as_text(part)]
        kind = FragmentKind.OPENING if round.refs[0] in opening else FragmentKind.ROUND
        ends_opening = kind is FragmentKind.OPENING and round.refs[-1] == max(opening)
        if bodies := _bodies(turn.format.encode(parts, breakpoint=ends_opening)):
            fragments.append(_round(turn, round, parts, bodies, kind))
    return fragments


def before_request(fragments: list[Fragment], extras: list[Fragment]) -> list[Fragment]:
    """Adds Tercet's own messages at the end, but ahead of a closing request, which the model should read last."""
    at = len(fragments) - any(last.is_round and last.first_role is Role.USER for last in fragments[-1:])
    return [*fragments[:at], *extras, *fragments[at:]]


def bridged(turn: Turn, before: Neighbour, fragments: Iterable[Fragment], *, close: bool = True) -> list[Fragment]:
    """Puts a word between messages that the provider would refuse side by side. `close` also checks the end."""

    def bridges(before: Neighbour, after: Neighbour | None) -> list[Fragment]:
        roles = validity.roles_between(turn.format, before, after)
        return [message(turn, FragmentKind.BRIDGE, Zone.HISTORY, BRIDGES[role], role=role) for role in roles]

    joined = []
    for fragment in fragments:
        joined += [*bridges(before, fragment.first_role), fragment]
        before = fragment.last_role or before
    return joined + bridges(before, Edge.END) if close else joined


def _round(turn: Turn, round: Round, parts: list[Part], bodies: tuple[bytes, ...], kind: FragmentKind) -> Fragment:
    by_role, by_tool, cuts = Counter[str](), Counter[str](), []
    for part in parts:
        tokens = _tokens(turn, part)
        by_role[part.role] += tokens
        if part.name:
            by_tool[part.name] += tokens
        if part.whole and part.stage:
            cuts.append(Cut(str(part.ref), part.stage, max(0, turn.counter.part(part.whole, turn.limit / 3) - tokens)))
    kept = {part.ref for part in parts}
    cuts += [Cut(str(ref), Stage.SNIP, 0) for ref in round.refs if ref not in kept]
    # A result's tokens already include those of the message around it.
    by_role[parts[0].role] += MESSAGE_TOKENS * max(1, len(bodies) - sum(part.kind is Kind.RESULT for part in parts))
    return Fragment(
        kind,
        Zone(round.category) if round.category else Zone.EVIDENCE if by_tool else Zone.HISTORY,
        bodies,
        by_role.total(),
        round.refs,
        held=tuple({id: None for part in parts for id in part.sources if _shows_note(part, id)}),
        first_role=parts[0].role,
        last_role=parts[-1].role,
        by_role=dict(by_role),
        by_tool=dict(by_tool),
        call_ids=tuple({id: None for part in parts for id in (part.call_id, part.item_id) if id}),
        image_sides=tuple(media.longest_side for part in parts for media in part.media if media.longest_side),
        cuts=tuple(cuts),
    )


def _shows_note(part: Part, source: str) -> bool:
    return IdKind.NOTE.names(source) and part.stage not in (Stage.CLEAR, Stage.REPLACE)


def _with_late_result_as_text(part: Part) -> list[Part]:
    if part.kind is not Kind.LATE:
        return [part]
    text = delimited("late-result", part.text, call=part.call_id, ref=str(part.ref))
    media = [Part(Kind.MEDIA, Role.USER, media=(item,), raw=item.raw, ref=part.ref) for item in part.media]
    return [
        Part(Kind.TEXT, Role.USER, text, ref=part.ref, whole=part.whole, stage=part.stage, sources=part.sources),
        *media,
    ]


def _tokens(turn: Turn, part: Part) -> int:
    return turn.counter.part(part) + (_LATE_SYSTEM_TOKENS if part.role is Role.SYSTEM else 0)


def _bodies(values: Iterable[Any]) -> tuple[bytes, ...]:
    return tuple(map(fast_json.dump, values))
