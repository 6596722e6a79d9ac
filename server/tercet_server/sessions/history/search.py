"""`SearchSession`: finds a phrase, or its words in any form, in all that was ever in a session's log."""

import heapq
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tercet.errors import InvalidInput
from tercet.session_records import SessionHit
from tercet_server.common.masking import masked
from tercet_server.common.priority import give_way
from tercet_server.formats import format_for
from tercet_server.formats.parts import Ref
from tercet_server.knowledge.terms import terms
from tercet_server.sessions import log
from tercet_server.sessions.history.index import HistoryIndex
from tercet_server.sessions.history.keywords import KeywordIndex, Passage
from tercet_server.sessions.log import StoredMessage
from tercet_server.sessions.store import Session
from tercet_server.storage.database import Database

MAX_QUERY, MAX_HITS = 1000, 100
AROUND = 150  # characters on each side of a match
_MOST_READ = 1000  # messages that have all of a phrase's words, and are read to see if they have the phrase
_PIECE = 50_000  # characters
_MOST_COMPLETIONS = 200
_CLEARLY_SIMILAR = 3  # standard deviations


def search_history(
    database: Database, history: HistoryIndex, session: Session, task_items: Mapping[str, str], query: str, limit: int
) -> list[SessionHit]:
    """Hits with the whole phrase come first, newest first. The others follow by their score."""
    if not query.strip() or len(query) > MAX_QUERY or not 0 < limit <= MAX_HITS:
        raise InvalidInput(f"A search takes a query of 1 to {MAX_QUERY:,} characters, and a limit up to {MAX_HITS}.")
    query, format = query.strip(), format_for(session.format)
    # A tool's JSON may spell the phrase with escapes.
    spellings = [query, *(json.dumps(text)[1:-1] for text in (query, query.lower(), query.title()))]
    phrase = re.compile("|".join(map(re.escape, dict.fromkeys(spellings))), re.IGNORECASE)
    words = list(dict.fromkeys(terms(query)))[:40]
    with history.of(session) as index:
        forms = [_forms(index.keywords, word) for word in words]
        candidates = _with_every_word(index.keywords, forms)
        scores = index.keywords.scores({form: 1.0 for of_word in forms for form in of_word})
        similarities = (
            history.similarities(index, query) if " " in query or not query.isascii() or query.isalpha() else 0
        )
        scores += np.maximum(0, similarities - np.float64(_CLEARLY_SIMILAR)) / 2
        best = [index.keywords.passages[i] for i in np.argsort(-scores, kind="stable")[: 3 * limit] if scores[i] > 0]
    history.update_later(session)

    newest = reversed(list(task_items.items()))
    hits = {ref: SessionHit(ref, _around(text, phrase), False) for ref, text in newest if phrase.search(text)}
    # A query of only function words or marks has no terms to look up.
    for message in _newest_first(database, session, candidates) if words else log.newest_first(database, session):
        for part in reversed(message.parts(format)):
            text = f"{part.text}\n{part.name} {part.call_id}".rstrip()
            if not part.sources and _has_phrase(text, spellings, phrase):
                hits[str(part.ref)] = SessionHit(str(part.ref), _around(text, phrase), not message.live)
        if len(hits) >= limit:
            return list(hits.values())[:limit]
    any_word = re.compile("|".join(map(re.escape, sorted(words, key=len, reverse=True))), re.IGNORECASE)
    for hit in (*_in_task(task_items, words, any_word), *_in_passages(database, session, best, any_word)):
        hits.setdefault(hit.ref, hit)
    return list(hits.values())[:limit]


def _has_phrase(text: str, spellings: Sequence[str], phrase: re.Pattern[str]) -> bool:
    """It takes a piece at a time, because no other thread runs during a pattern's search."""
    overlap = max(map(len, spellings))
    for start in range(0, len(text), _PIECE):
        give_way()
        piece = text[start : start + _PIECE + overlap]
        # For ASCII this test rules out a match, at a small part of the pattern's cost.
        if piece.isascii() and not any(spelling.lower() in piece.lower() for spelling in set(spellings)):
            continue
        if phrase.search(piece):
            return True
    return False


def _forms(keywords: KeywordIndex, word: str) -> list[str]:
    """The word, or if no message has it, the longer words that it is a part of."""
    if word in keywords.postings or len(word) < 3:
        return [word]
    return [term for term in keywords.postings if word in term][-_MOST_COMPLETIONS:]


def _with_every_word(keywords: KeywordIndex, forms: Sequence[Sequence[str]]) -> list[int]:
    numbers = set.intersection(*map(keywords.messages_with, forms)) if forms else set()
    return heapq.nlargest(_MOST_READ, numbers.union(keywords.partly_indexed))


def _newest_first(database: Database, session: Session, numbers: Iterable[int]) -> Iterator[StoredMessage]:
    return log.scan(database, session, sorted(numbers, reverse=True), max_numbers=10)


def _in_task(items: Mapping[str, str], words: Sequence[str], any_word: re.Pattern[str]) -> list[SessionHit]:
    """The items that have at least half of the words."""
    matched = {ref: len(set(words).intersection(terms(text))) for ref, text in items.items() if any_word.search(text)}
    best = sorted((ref for ref in matched if 0 < len(words) <= 2 * matched[ref]), key=lambda ref: -matched[ref])
    return [SessionHit(ref, _around(items[ref], any_word), False) for ref in best[:3]]


def _in_passages(
    database: Database, session: Session, passages: Sequence[Passage], any_word: re.Pattern[str]
) -> Iterator[SessionHit]:
    found: dict[Ref | None, SessionHit] = {}
    first = {passage.ref: passage for passage in reversed(passages)}
    for message in _newest_first(database, session, {passage.number for passage in passages}):
        for part in message.parts(format_for(session.format)):
            if part.ref in first:
                text = _around(part.text, any_word, first[part.ref].start, first[part.ref].end)
                found[part.ref] = SessionHit(str(part.ref), text, not message.live)
    return (found[passage.ref] for passage in passages if passage.ref in found)


def _around(text: str, pattern: re.Pattern[str], start: int = 0, end: int | None = None) -> str:
    """The text around the first match between `start` and `end`, or else from `start`, with its secrets masked."""
    safe = masked(text)
    match = pattern.search(safe, start, len(safe) if end is None else end) if pattern.pattern else None
    first, last = (match.start() - AROUND, match.end() + AROUND) if match else (start, start + 2 * AROUND)
    first = max(0, min(first, len(safe) - 2 * AROUND))
    return f"{'…' * (first > 0)}{safe[first:last]}{'…' * (last < len(safe))}"
