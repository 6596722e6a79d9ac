"""Brings back the earlier messages that a user's new message bears on."""

import itertools
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tercet_server.common.delimit import one_line
from tercet_server.common.masking import masked
from tercet_server.context.earlier import shown_whole
from tercet_server.context.sources import Earlier, Quote
from tercet_server.context.summary.text import CUT, is_question, sentences
from tercet_server.context.summary.user_words import is_from_a_program
from tercet_server.context.view import View
from tercet_server.formats import format_for
from tercet_server.formats.parts import Kind, Part, Ref, Role
from tercet_server.knowledge.terms import terms
from tercet_server.sessions import log
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.history.index import SessionIndex
from tercet_server.sessions.history.keywords import Author, KeywordIndex, Passage
from tercet_server.sessions.store import Session, SessionWrite
from tercet_server.storage.database import Database

_READ = 1000  # characters at each end of a long request
_MOST_TOKENS = 2000
_QUESTION_SHARE, _REMARK_SHARE = 0.3, 0.12  # of the budget
_MOST_HITS, _WITH_NEIGHBOURS = 24, 2
_OF_THE_BEST = 0.35  # the least score of a hit, as a share of the best one's
_SIMILAR = 1.5  # standard deviations; closeness in meaning counts from here
_USUAL_BATCH = 4  # parts; the messages of a larger batch may be compacted before any context has shown them


def recall_earlier(
    dependencies: Dependencies, write: SessionWrite, view: View, new: Sequence[Part], query: str | None, room: float
) -> Earlier:
    """`room` is what the view and the new messages leave of the budget. An empty `query` recalls nothing."""
    session, (request, own) = write.session, _request_in(new)
    has_lost_messages = room < 0 or view.has_summary or any(fragment.cuts for fragment in view.fragments)
    if query == "" or not request or not has_lost_messages:
        return Earlier()
    # If a compaction may follow, what the view shows now may be gone by the end of this turn.
    shown = own | (shown_whole(view.fragments) if room > _MOST_TOKENS else set())
    unstored = [part for part in new if part.ref and part.ref.number > session.length] if room < 0 else []
    weights, asks = _query(request)
    with dependencies.history.of(session) as index:
        similarities = dependencies.history.similarities(index, request)
        if len(unstored) > _USUAL_BATCH:
            index = _with(index, KeywordIndex.of(unstored))
        groups = _groups(index, _hits(index, _scores(index, weights, similarities), weights, asks, shown), weights)
    dependencies.history.update_later(session)
    # A rewind in this very call is not stored yet, so the log still shows its messages as live.
    retracted = range(0) if write.rewound_to is None else range(write.rewound_to + 1, session.length + 1)
    passages = {passage for group in groups for passage in group if passage.number not in retracted}
    quotes = _quotes(dependencies.database, session, passages, unstored)
    found = tuple(tuple(quotes[p] for p in group if p in quotes) for group in groups if group[0] in quotes)
    return Earlier(found, _QUESTION_SHARE if asks else _REMARK_SHARE, _MOST_TOKENS)


def _request_in(new: Sequence[Part]) -> tuple[str, set[Ref]]:
    """What the user has written since the model last spoke, and where."""
    since = itertools.takewhile(lambda part: part.role is not Role.ASSISTANT, reversed(new))
    parts = [p for p in since if p.kind is Kind.TEXT and p.role is Role.USER and not is_from_a_program(p.text)][:3]
    text = "\n".join(part.text for part in reversed(parts))
    text = text if len(text) <= 2 * _READ else f"{text[:_READ]}\n{text[-_READ:]}"
    return text, {part.ref for part in parts if part.ref}


def _query(request: str) -> tuple[dict[str, float], bool]:
    """Each term's weight, and whether the request asks something. The talk around a question counts for less."""
    pieces = sentences(request)
    asks = any(map(is_question, pieces))
    query: dict[str, float] = {}
    for piece in sorted(pieces, key=is_question):
        query.update(dict.fromkeys(terms(piece), 1.0 if is_question(piece) or not asks else 0.3))
    return dict(list(query.items())[-80:]), asks


def _with(index: SessionIndex, unstored: KeywordIndex) -> SessionIndex:
    """A copy, since the turn may yet fail and store nothing."""
    copy = SessionIndex()
    copy.extend(index.keywords)
    copy.extend(unstored)
    return copy


def _scores(index: SessionIndex, query: Mapping[str, float], similarities: NDArray[np.float64]) -> NDArray[np.float64]:
    own = index.keywords.scores(query)
    own[: len(similarities)] += 0.4 * np.maximum(0, similarities - _SIMILAR)
    scores = 0.7 * own  # Calls and results are long and full of words, so a match in one says less.
    spoken = np.pad(own[index.spoken], 2)
    # An answer often repeats none of the words of the question before it.
    nearby = 0.3 * spoken[1:-3] + 0.15 * spoken[3:-1] + 0.1 * (spoken[:-4] + spoken[4:])
    scores[index.spoken] = spoken[2:-2] + nearby
    return scores


def _hits(
    index: SessionIndex, scores: NDArray[np.float64], query: Mapping[str, float], asks: bool, shown: Collection[Ref]
) -> list[int]:
    """The places of the passages to bring back, best first. A hit has to match much of what the request is about."""
    keywords = index.keywords
    # A word that the session has never seen is as often a mere turn of phrase, so it counts half.
    about = sum(keywords.rarity(term) if term in keywords.postings else 0.5 for term in query)
    best = np.argsort(-scores, kind="stable")[: _MOST_HITS + len(shown)].tolist()
    hidden = [place for place in best if keywords.passages[place].ref not in shown][:_MOST_HITS]
    least = max(0.45, 0.35 * about) if asks else max(0.7, 0.5 * about)
    if not hidden or scores[hidden[0]] < least:
        return []
    return [place for place in hidden if scores[place] >= _OF_THE_BEST * scores[best[0]]]


def _groups(index: SessionIndex, hits: Sequence[int], query: Collection[str]) -> list[list[Passage]]:
    """The best hits come with their neighbours, and the others get theirs if there is room."""
    passages, groups, neighbours = index.keywords.passages, list[list[int]](), list[list[int]]()
    for rank, place in enumerate(hits):
        at = bisect_left(index.spoken, place)
        around = index.spoken[max(0, at - 1) : at + 2] if passages[place].author != Author.TOOL else []
        groups.append([place])
        (groups if rank < _WITH_NEIGHBOURS else neighbours).extend([place, other] for other in around if other != place)
    last_word = _last_words(index.keywords, query)
    return [
        [passages[place] for place in dict.fromkeys([*group, *(last_word.get(place, place) for place in group)])]
        for group in (*groups, *neighbours)
    ]


def _last_words(keywords: KeywordIndex, query: Collection[str]) -> dict[int, int]:
    """For each of the user's passages with a rare query term, their newest with that term, which may correct it."""
    newest: dict[int, int] = {}
    for term in sorted((term for term in query if term in keywords.postings), key=keywords.rarity):
        if keywords.rarity(term) >= 0.5:
            places = [place for place in keywords.postings[term] if keywords.passages[place].author == Author.USER]
            newest.update(dict.fromkeys(places, places[-1]) if places else ())
    return newest


def _quotes(
    database: Database, session: Session, passages: Collection[Passage], unstored: Sequence[Part]
) -> dict[Passage, Quote]:
    numbers = {passage.number for passage in passages if passage.number <= session.length}
    stored = (message for message in log.numbered(database, session, numbers) if message.live)
    parts = {part.ref: part for message in stored for part in message.parts(format_for(session.format))}
    parts.update((part.ref, part) for part in unstored)
    quotes = {}
    for passage in passages:
        part = parts.get(passage.ref)
        if part and part.origin and not (part.is_prompt or part.kind is Kind.REASONING):
            whole = passage.start == 0 and passage.end >= len(part.text)
            text = f"{CUT} " * bool(passage.start) + _masked_passage(part.text, passage).strip()
            text += f" {CUT}" * (passage.end < len(part.text))
            quotes[passage] = Quote(passage.ref, part.origin.time, _speaker(part), text, passage.start, whole)
    return quotes


def _masked_passage(text: str, passage: Passage) -> str:
    """A secret can begin before the passage, so the text is masked first and cut afterwards."""
    before, upto_end = masked(text[: passage.start]), masked(text[: passage.end])
    return upto_end[len(before) :] if upto_end.startswith(before) else upto_end[-(passage.end - passage.start) :]


def _speaker(part: Part) -> str:
    if part.kind is Kind.CALL:
        return f"your call to {one_line(part.name, 64)}"
    if part.kind is not Kind.TEXT:
        return "a tool's result"
    name = one_line(part.origin.speaker, 60) if part.origin else ""
    return "you" if part.role is Role.ASSISTANT else f"{part.role} {name}".strip()
