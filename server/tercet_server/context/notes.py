"""Notes in a context: how they are written, and how much room they get.

Pinned notes have room of their own. Recalled notes share a cap. When new ones would pass it, the context is rewritten
without those that are no longer relevant.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tercet_server.common.delimit import bullet, delimited, one_line
from tercet_server.context import render
from tercet_server.context.sources import Passage
from tercet_server.context.turn import Turn
from tercet_server.context.view import Cut, Fragment, FragmentKind, View, Zone
from tercet_server.formats.parts import Stage

NO_ROOM = "There was no room for it."
_NOT_RELEVANT = "It is no longer relevant."
_WITHDRAWN = "It was forgotten, replaced or erased, or may no longer be shown."
_ASSURED_SHARE = 0.1  # One turn's notes may always take this much of the limit, and more if room is free.
_PINNED_TAG = "<tercet-pinned>"
_PIECE = re.compile(r".+?(?:[.!?]\s+|[。！？\n]|$)", re.DOTALL)  # a sentence or a line


@dataclass
class Placed:
    fragments: list[Fragment] = field(default_factory=list)
    omitted: list[Cut] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return sum(fragment.tokens for fragment in self.fragments)


def as_text(passages: Sequence[Passage]) -> str:
    """The passages as a model reads them."""
    said = [passage for passage in passages if passage.said]
    texts = [_note_text(passage) for passage in passages if not passage.said]
    return "\n".join([*texts, _captured_text(said)] if said else texts)


def for_append(view: View, turn: Turn, free: float) -> Placed:
    """The notes that the view does not show yet. `free` is the room that the turn's messages leave."""
    pinned_tokens, recalled_tokens = _tokens_held(view.fragments)
    placed = Placed(omitted=_repeats(turn))
    new_pinned = [passage for passage in turn.recalled.pinned if passage.note_id not in view.notes]
    _place_together(placed, turn, new_pinned[::-1], _pinned_text, _cap(turn) - pinned_tokens)
    new = [passage for passage in _recalled(turn) if not _is_shown(passage, view.notes)]
    _place_recalled(placed, turn, new, _room(turn, recalled_tokens, free), view.notes)
    reported = {(cut.source, cut.reason) for cut in view.omitted}
    return Placed(placed.fragments, [cut for cut in placed.omitted if (cut.source, cut.reason) not in reported])


def would_pass_cap(view: View, turn: Turn) -> bool:
    """Whether older notes must go, to make room for a new pinned note or for this turn's assured share."""
    new_pinned = {passage.note_id for passage in turn.recalled.pinned} - view.notes.keys()
    new_pinned -= {cut.source for cut in view.omitted} if new_pinned else set()
    if new_pinned and any(cut.source in new_pinned for cut in for_append(view, turn, 0).omitted):
        return True
    held = _tokens_held(view.fragments)[1] if turn.recalled.passages else 0
    if held == 0 or held + _ASSURED_SHARE * turn.limit <= _cap(turn):
        return False
    return _tokens_held([*view.fragments, *for_append(view, turn, 0).fragments])[1] > max(held, _cap(turn))


def for_rewrite(shown: Sequence[Fragment], turn: Turn, left: float, free: float) -> Placed:
    """The pinned notes and this turn's. If the turn made no search, the newest of those `shown` stay instead.

    `left` is the most that they can have, and `free` the part of it that the history does not need.
    """
    placed = Placed(omitted=_repeats(turn))
    _place_together(placed, turn, turn.recalled.pinned[::-1], _pinned_text, min(_cap(turn), left))
    left, free = left - placed.tokens, free - placed.tokens
    room = min(left, _room(turn, _tokens_held(shown)[1], free))
    _place_recalled(placed, turn, _recalled(turn), room, {})

    kept = [] if turn.recalled.searched else _newest_that_fit(shown, turn, min(left, _room(turn, 0, free)))
    placed.fragments += kept
    accounted = {*(id for new in placed.fragments for id in new.held), *(cut.source for cut in placed.omitted)}
    for old in shown:
        for id in (id for id in old.held if id not in accounted):
            reason = _WITHDRAWN if id in turn.withdrawn else _NOT_RELEVANT if turn.recalled.searched else NO_ROOM
            placed.omitted.append(Cut(id, Stage.OMIT, old.tokens // len(old.held), reason))
    return placed


def _newest_that_fit(shown: Sequence[Fragment], turn: Turn, room: float) -> list[Fragment]:
    """Of the recalled notes among those shown, in their old order."""
    kept: list[Fragment] = []
    for old in reversed(shown):
        if not _is_pinned(old) and old.tokens <= room and turn.withdrawn.isdisjoint(old.held):
            kept.insert(0, old)
            room -= old.tokens
    return kept


def _cap(turn: Turn) -> float:
    return min(turn.share("knowledge"), turn.limit / 2)


def _room(turn: Turn, held: int, free: float) -> float:
    return max(min(_ASSURED_SHARE * turn.limit, _cap(turn)), min(_cap(turn) - held, free / 2))


def _tokens_held(fragments: Iterable[Fragment]) -> tuple[int, int]:
    """The tokens of the pinned notes among these fragments, and of the recalled ones."""
    notes = [fragment for fragment in fragments if fragment.kind is FragmentKind.NOTE]
    pinned = sum(note.tokens for note in notes if _is_pinned(note))
    return pinned, sum(note.tokens for note in notes) - pinned


def _is_pinned(fragment: Fragment) -> bool:
    return fragment.note_text.startswith(_PINNED_TAG)


def _recalled(turn: Turn) -> list[Passage]:
    pinned = {passage.note_id for passage in turn.recalled.pinned}
    return [passage for passage in turn.recalled.passages if passage.note_id not in pinned]


def _repeats(turn: Turn) -> list[Cut]:
    return [Cut(id, Stage.OMIT, 0, f"It repeats {original}.") for id, original in turn.recalled.repeats.items()]


def _is_shown(passage: Passage, shown: Mapping[str, str]) -> bool:
    """A long note may be shown already, but by another of its passages."""
    return passage.note_id in shown and (passage.said is not None or _note_text(passage) in shown[passage.note_id])


def _place_recalled(
    placed: Placed, turn: Turn, passages: Sequence[Passage], room: float, shown: Mapping[str, str]
) -> None:
    """Places notes one by one and captured messages together, the best first."""
    said = [passage for passage in passages if passage.said]
    # Where both kinds were found, notes leave half of the room to the messages.
    kept_back = min(room / 2, _fragment(turn, _captured_text(said), said).tokens) if said else 0
    before = placed.tokens
    for position, passage in enumerate(passage for passage in passages if not passage.said):
        left = room - kept_back - (placed.tokens - before)
        whole = _fragment(turn, _note_text(passage), [passage])
        if whole.tokens <= left:
            placed.fragments.append(whole)
        elif position == 0 and passage.note_id not in shown and (excerpt := _excerpt(turn, passage, left)):
            cut = Cut(passage.note_id, Stage.OFFLOAD, whole.tokens - excerpt.tokens, "Only its best part had room.")
            placed.fragments.append(replace(excerpt, cuts=(cut,)))
        else:
            placed.omitted.append(Cut(passage.note_id, Stage.OMIT, whole.tokens, NO_ROOM))
    _place_together(placed, turn, said, _captured_text, room - (placed.tokens - before))


def _place_together(
    placed: Placed, turn: Turn, passages: Sequence[Passage], write: Callable[[Sequence[Passage]], str], room: float
) -> None:
    """Puts as many of the passages as fit into one message. Earlier ones have priority."""
    chosen, fragment = list(passages), None
    if chosen and (fragment := _fragment(turn, write(chosen), chosen)).tokens > room:
        chosen, fragment = [], None
        for passage in passages:
            tokens = turn.counter.text(passage.text)
            if (fragment.tokens if fragment else 0) + tokens <= room:
                larger = _fragment(turn, write([*chosen, passage]), [*chosen, passage])
                if larger.tokens <= room:
                    chosen, fragment = [*chosen, passage], larger
                    continue
            placed.omitted.append(Cut(passage.note_id, Stage.OMIT, tokens, NO_ROOM))
    if fragment:
        placed.fragments.append(fragment)


def _excerpt(turn: Turn, passage: Passage, room: float) -> Fragment | None:
    """As many whole sentences or lines around the passage's focus as fit."""
    pieces = list(_PIECE.finditer(passage.text))
    centre = next((i for i, piece in enumerate(pieces) if piece.end() > passage.focus), 0)
    best = None
    for reach in range(len(pieces)):
        start, end = pieces[max(0, centre - reach)].start(), pieces[min(len(pieces) - 1, centre + reach)].end()
        text = "… " * (start > 0) + passage.text[start:end].strip() + " …" * (end < len(passage.text))
        if (fragment := _fragment(turn, _note_text(replace(passage, text=text)), [passage])).tokens > room:
            break
        best = fragment
    return best


def _fragment(turn: Turn, text: str, passages: Sequence[Passage]) -> Fragment:
    held = [passage.note_id for passage in passages]
    return replace(render.message(turn, FragmentKind.NOTE, Zone.KNOWLEDGE, text, held), note_text=text)


def _note_text(passage: Passage) -> str:
    return delimited("note", passage.text, ref=passage.note_id, source=passage.source, date=str(passage.time.date()))


def _pinned_text(newest_first: Sequence[Passage]) -> str:
    return delimited("pinned", "\n".join(bullet(f"{note.note_id}: {note.text}") for note in reversed(newest_first)))


def _captured_text(passages: Sequence[Passage]) -> str:
    """Captured messages in the order in which they were said, under their date and session's id."""
    spoken = sorted(((p.time, p.said, p.text) for p in passages if p.said), key=lambda entry: entry[:2])
    lines, last_day = [], None
    for (day, session), entries in itertools.groupby(spoken, lambda entry: (entry[0].date(), entry[1].session_id)):
        lines.append(session if day == last_day else f"{day}\n{session}")
        last_day = day
        # Later lines of a message are indented, so that they cannot pass for another speaker's.
        lines += [
            f"m{said.message} {one_line(said.speaker, 60)}: " + "\n  ".join(text.splitlines())
            for _, said, text in entries
        ]
    return delimited("past-sessions", "\n".join(lines))
