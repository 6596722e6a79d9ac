"""Shows the earlier messages that a new request brought back, after they had left the context."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from tercet_server.common.delimit import bullet, delimited
from tercet_server.context import render
from tercet_server.context.sources import Quote
from tercet_server.context.turn import Turn
from tercet_server.context.view import Cut, Fragment, FragmentKind, Zone
from tercet_server.formats.parts import Ref, Stage

_PREFACE = "Earlier messages that may bear on the next one, oldest first. Later messages override earlier ones."
_FRAME_TOKENS = 45
_DATE_TOKENS = 12


def shown_whole(fragments: Sequence[Fragment]) -> set[Ref]:
    """The parts of messages that the fragments show in full."""
    cut = {cut.source for fragment in fragments for cut in fragment.cuts}
    showing = (fragment for fragment in fragments if fragment.is_round or fragment.kind is FragmentKind.EARLIER)
    return {ref for fragment in showing for ref in fragment.refs if str(ref) not in cut}


def earlier_messages(turn: Turn, shown: Collection[Ref], tokens: float) -> list[Fragment]:
    """One fragment with the best groups that fit and are not `shown`, or none."""
    chosen: dict[tuple[Ref, str], Quote] = {}
    left = min(tokens, turn.earlier.share * turn.limit, turn.earlier.most_tokens) - _FRAME_TOKENS
    for group in turn.earlier.groups:
        new = [quote for quote in group if quote.ref not in shown and (quote.ref, quote.text) not in chosen]
        dates = {quote.time.date() for quote in new} - {quote.time.date() for quote in chosen.values()}
        cost = sum(turn.counter.text(_line(quote)) + 1 for quote in new) + _DATE_TOKENS * len(dates)
        if cost <= left:
            chosen.update(((quote.ref, quote.text), quote) for quote in new)
            left -= cost
    if not chosen:
        return []
    quotes = sorted(chosen.values(), key=lambda quote: (quote.ref, quote.start))
    lines = [_PREFACE]
    for before, quote in pairwise([None, *quotes]):
        assert quote
        if before is None or before.time.date() != quote.time.date():
            lines.append(f"On {quote.time:%Y-%m-%d}:")
        lines.append(_line(quote))
    fragment = render.message(turn, FragmentKind.EARLIER, Zone.HISTORY, delimited("earlier", "\n".join(lines)))
    in_part = tuple(Cut(str(quote.ref), Stage.OFFLOAD, 0) for quote in quotes if not quote.whole)
    return [replace(fragment, refs=tuple(dict.fromkeys(quote.ref for quote in quotes)), cuts=in_part)]


def _line(quote: Quote) -> str:
    return bullet(f"{quote.ref} {quote.speaker}: {quote.text}")
