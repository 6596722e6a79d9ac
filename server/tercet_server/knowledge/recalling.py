"""Chooses, from what a search finds, the notes for one context."""

import itertools
import math
from collections.abc import Collection, Sequence

from tercet.notes import citation
from tercet_server.context.sources import Passage, Recalled, Said
from tercet_server.knowledge.candidates import Selection
from tercet_server.knowledge.messages import is_only_a_question, sentence_starts
from tercet_server.knowledge.queries import Query
from tercet_server.knowledge.ranking import Match
from tercet_server.knowledge.search import Search, StoredPassage
from tercet_server.knowledge.terms import terms

MESSAGES_PER_NOTE = 4  # Captured messages are short, so this many take one of a recall's places.

_FLOOR, _BEST_FLOOR, _ALWAYS_RELEVANT = 0.35, 0.27, 0.5
_CHANCE_RANK, _LEAD_OVER_CHANCE = 8, 0.1  # The match at this rank shows what a query finds by chance.
_MAX_BEHIND = 1 / 3  # A note whose score is further behind the best one is beside the point.


def choose(
    search: Search,
    selections: Sequence[Selection],
    query: Query,
    limit: int,
    floor: float | None,
    shown: Collection[str],
) -> Recalled:
    """Notes that are `shown` already are chosen like any other, so a repeated question adds nothing."""
    captured = any(index.has_captures for selection in selections for index in selection.indexes)
    matches, degraded = search.find(selections, query, limit * MESSAGES_PER_NOTE if captured else limit)
    passages: list[Passage] = []
    repeats: dict[str, str] = {}
    originals: dict[tuple[object, ...], str] = {}
    places = limit * MESSAGES_PER_NOTE
    wanted = _first(_relevant(matches, floor), 2 * places)  # The extra ones stand in for repeats.
    found = [(read.stored, read.after) for read in search.read_matches(wanted, with_neighbours=captured)]
    # Of two notes that say the same, the one that the context already shows is the original.
    for stored, _ in sorted(found, key=lambda pair: pair[0].id not in shown):
        originals.setdefault(_statement(stored), stored.id)
    for stored, following in found:
        if stored.session_id and is_only_a_question(stored.text):
            if following is None:
                continue
            stored = following  # An earlier question says nothing, but its answer may.
        cost = 1 if stored.session_id else MESSAGES_PER_NOTE
        if cost > places or any(passage.note_id == stored.id for passage in passages):
            continue
        if (original := originals.setdefault(_statement(stored), stored.id)) != stored.id:
            repeats[stored.id] = original
            continue
        passages.append(passage_of(stored, 0 if passages else _focus(stored.text, query)))
        places -= cost
    return Recalled(tuple(passages), repeats=repeats, searched=True, degraded=degraded)


def passage_of(stored: StoredPassage, focus: int = 0) -> Passage:
    metadata, said = stored.metadata, None
    if stored.session_id and stored.message:
        said = Said(stored.session_id, stored.message, str(metadata.get("speaker", "")))
    source = citation(stored.source, metadata) or stored.author
    return Passage(stored.id, stored.text, source, stored.time, stored.salt, focus, stored.subject, said)


def _relevant(matches: Sequence[Match], floor: float | None) -> list[Match]:
    """With no floor from a policy, a match must also stand clear of those that any query finds by chance."""
    if floor is not None:
        return [match for match in matches if match.relevance >= floor]
    # Notes compete only with notes. A captured copy of the question would otherwise outscore the note that answers it.
    best_notes = _standing_out([match for match in matches if not match.passage.session_id])
    # One message seldom tells a whole story, so when any is relevant the next best come too.
    floor = _BEST_FLOOR if any(match.passage.session_id for match in _standing_out(matches)) else math.inf

    def is_relevant(match: Match) -> bool:
        if not match.passage.session_id:
            return match in best_notes
        # Until a message is embedded, only the words that it shares with the query speak for it.
        return match.relevance >= (floor if match.passage.vectors else _BEST_FLOOR / 2)

    return list(filter(is_relevant, matches))


def _standing_out(matches: Sequence[Match]) -> list[Match]:
    """Those that are well above chance, and not far behind the best of them."""
    by_relevance = sorted((match.relevance for match in matches), reverse=True)
    chance = by_relevance[_CHANCE_RANK] if len(matches) > _CHANCE_RANK else 0
    clear = min(chance + _LEAD_OVER_CHANCE, _ALWAYS_RELEVANT)
    least_behind = min((match.behind for match in matches), default=0)
    best = [m for m in matches if m.relevance >= max(clear, _BEST_FLOOR if m.behind == least_behind else _FLOOR)]
    return [match for match in best if match.behind - least_behind <= _MAX_BEHIND]


def _first(matches: Sequence[Match], places: int) -> list[Match]:
    costs = itertools.accumulate(1 if match.passage.session_id else MESSAGES_PER_NOTE for match in matches)
    return [match for match, total in zip(matches, costs, strict=True) if total <= places]


def _statement(stored: StoredPassage) -> tuple[object, ...]:
    """Equal for two passages only if they have the same words, about the same person and day."""
    words = " ".join(stored.text.casefold().split()).rstrip(".。")
    return words, stored.subject, stored.time.date(), stored.session_id and stored.metadata.get("speaker")


def _focus(text: str, query: Query) -> int:
    """The offset of the sentence that has the most of the query's terms."""
    wanted = {term for of_text in query.terms for term in of_text}
    spans = itertools.pairwise([*sentence_starts(text), len(text)])
    return max(spans, key=lambda span: len(wanted.intersection(terms(text[slice(*span)]))))[0]
