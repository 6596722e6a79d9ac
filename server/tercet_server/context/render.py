"""Turns rounds and Tercet's own texts into fragments, in an order that the provider accepts."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tercet import jsontext
from tercet_server.context.delimit import delimited
from tercet_server.context.parts import Part
from tercet_server.context.rounds import Round
from tercet_server.context.sources import Passage
from tercet_server.context.tokens import MESSAGE_TOKENS
from tercet_server.context.turn import Turn
from tercet_server.context.view import Cut, Fragment

_BRIDGES = {"user": "Continue.", "assistant": "Understood."}


def tools(turn: Turn, loaded: Collection[str]) -> list[Fragment]:
    if not turn.setup.tools:
        return []
    toolset = turn.format.toolset(turn.setup.tools, loaded)
    tokens = turn.counter.text(toolset.billed_text) + toolset.surcharge
    return [Fragment("tools", "tools", (jsontext.dump(toolset.definitions),), tokens, slot="tools")]


def system(turn: Turn, text: str, prompt: Sequence[Part], sources: Iterable[str]) -> list[Fragment]:
    if not text:
        return []
    slot, values = turn.format.encode_system(text, prompt)
    tokens = turn.counter.text(text) + MESSAGE_TOKENS + sum(part.surcharge for part in prompt)
    fragment = Fragment("system", "system", _bodies(values), tokens, tuple(sources), slot, by_role={"system": tokens})
    return [replace(fragment, first_role="prompt", last_role="prompt")]


def said(turn: Turn, kind: str, zone: str, text: str, sources: Iterable[str] = (), role: str = "user") -> Fragment:
    return own(turn, kind, zone, Part("text", role, text), sources)


def own(turn: Turn, kind: str, zone: str, part: Part, sources: Iterable[str], passage: str = "") -> Fragment:
    """A message of Tercet's own."""
    role, bodies = part.role, _bodies(turn.format.encode([part]))
    tokens = turn.counter.part(part) + MESSAGE_TOKENS + 12 * (role == "system")  # some formats wrap a late system text
    return Fragment(
        kind,
        zone,
        bodies,
        tokens,
        tuple(sources),
        first_role=role,
        last_role=role,
        by_role={role: tokens},
        passage=passage,
    )


def note_text(passage: Passage) -> str:
    return delimited("note", passage.text, ref=passage.note_id, source=passage.source, date=str(passage.time.date()))


def notes(turn: Turn, passages: Iterable[Passage], tokens: float) -> tuple[list[Fragment], list[Cut]]:
    """The best notes that fit, and those that do not."""
    shown, omitted = [], []
    for passage in passages:
        fragment = own(
            turn, "note", "knowledge", Part("text", "user", note_text(passage)), [passage.note_id], passage.text
        )
        if fragment.tokens <= tokens:
            shown.append(fragment)
            tokens -= fragment.tokens
        else:
            omitted.append(Cut(passage.note_id, "omit", fragment.tokens))
    return shown, omitted


def late_system(turn: Turn, sections: Iterable[str]) -> list[Fragment]:
    """The named dynamic sections, then this turn's instructions."""
    texts = {name: turn.setup.dynamic_sections.get(name, "This section no longer applies.") for name in sections}
    fragments = [said(turn, "section", "system", f"# {name}\n{text}", role="system") for name, text in texts.items()]
    if turn.instructions.strip():
        fragments.append(said(turn, "instruction", "system", turn.instructions, role="system"))
    return fragments


def rounds(turn: Turn, shown: Iterable[Round], taken: Collection[str], opening: Collection[str] = ()) -> list[Fragment]:
    taken, fragments = set(taken), []
    for round in shown:
        parts = _with_valid_ids(turn, round, taken)
        is_opening = round.refs[0] in opening
        marked = is_opening and round.refs[-1] == max(opening, key=lambda ref: (len(ref), ref))
        if bodies := _bodies(turn.format.encode(parts, breakpoint=marked)):
            fragments.append(_round(turn, round, parts, bodies, "opening" if is_opening else "round"))
    return fragments


def _round(turn: Turn, round: Round, parts: list[Part], bodies: tuple[bytes, ...], kind: str) -> Fragment:
    by_role, by_tool, cuts = Counter[str](), Counter[str](), []
    for part in parts:
        tokens = turn.counter.part(part) + 12 * (part.role == "system")
        by_role[part.role] += tokens
        if part.name:
            by_tool[part.name] += tokens
        if part.whole:
            cuts.append(Cut(part.ref, part.stage, max(0, turn.counter.part(part.whole, turn.limit / 3) - tokens)))
    kept = {part.ref for part in parts}
    cuts += [Cut(ref, "snip", 0) for ref in round.refs if ref not in kept]
    # A result's own message is in its framing.
    by_role[parts[0].role] += MESSAGE_TOKENS * max(1, len(bodies) - sum(part.kind == "result" for part in parts))
    return Fragment(
        kind,
        round.category or ("evidence" if by_tool else "history"),
        bodies,
        by_role.total(),
        round.refs,
        first_role=parts[0].role,
        last_role=parts[-1].role,
        by_role=dict(by_role),
        by_tool=dict(by_tool),
        call_ids=tuple({id: None for part in parts for id in (part.call_id, part.item_id) if id}),
        image_sides=tuple(media.longest_side for part in parts for media in part.media if media.longest_side),
        cuts=tuple(cuts),
    )


def _with_valid_ids(turn: Turn, round: Round, taken: set[str]) -> list[Part]:
    """Gives each call an id that is valid and new in this context, and writes late results as attributed text."""
    ids = {}
    for call, result in round.calls():
        ids[call] = ids[result] = turn.format.call_id(call.call_id, call.ref, taken)
        taken.add(ids[call])
    parts = []
    for part in round.parts:
        if part.kind == "late":
            text = delimited("late-result", part.text, call=part.call_id, ref=part.ref)
            parts.append(Part("text", "user", text, ref=part.ref, whole=part.whole, stage=part.stage))
            parts += [Part("media", "user", media=(media,), raw=media.raw, ref=part.ref) for media in part.media]
        elif ids.get(part, part.call_id) != part.call_id:
            parts.append(replace(part, call_id=ids[part]))
        else:
            parts.append(part)
    return parts


def before_request(fragments: list[Fragment], extras: list[Fragment]) -> list[Fragment]:
    """Adds Tercet's own messages at the end, but ahead of a closing request, which the model should read last."""
    at = len(fragments) - any(last.is_round and last.first_role == "user" for last in fragments[-1:])
    return [*fragments[:at], *extras, *fragments[at:]]


def bridged(turn: Turn, before: str, fragments: Iterable[Fragment], *, close: bool = True) -> list[Fragment]:
    """Puts a word between messages that the provider would refuse side by side, or at an end."""
    joined = []
    for fragment in (*fragments, None) if close else fragments:
        after = fragment.first_role if fragment else "end"
        while after and after != "prompt" and (role := turn.format.bridge(before, after)):
            joined.append(said(turn, "bridge", "history", _BRIDGES[role], role=role))
            before = role
        if fragment:
            joined.append(fragment)
            before = fragment.last_role or before
    return joined


def _bodies(values: Iterable[Any]) -> tuple[bytes, ...]:
    return tuple(map(jsontext.dump, values))
