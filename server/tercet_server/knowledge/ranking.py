"""Scores candidates. The score orders them. Relevance, which ignores the other candidates, decides what is shown."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet_server.knowledge.candidates import Candidates
from tercet_server.knowledge.dates import Period
from tercet_server.knowledge.flat import cosines
from tercet_server.knowledge.index import PassageIndex
from tercet_server.knowledge.keywords import KeywordScores
from tercet_server.knowledge.passages import PassageRow, unpack
from tercet_server.knowledge.queries import Query
from tercet_server.knowledge.spaces import SpaceRow

# What each signal adds to the score, beside the similarity of the vectors.
_BM25_WEIGHT, _COVERAGE_WEIGHT, _PERIOD_WEIGHT = 0.15, 0.25, 0.25
_COVERAGE_WEIGHT_IN_CHAT = 0.4  # The messages of one person have similar vectors, so their words count for more.
# How far a passage's score moves towards a better previous or next one. An answer more often follows than precedes.
_LIFTS = (0.7, 0.4)
_LIFTS_WITH_NO_SOURCE = (0.5, 0.4)  # Such notes may only have been stored one after the other.
_COVERAGE_SHARE = 1 / 3  # of relevance. The vectors have the rest.
_PERIOD_RELEVANCE = 0.5  # A note from the period that the query names gains this share of its relevance.
_BACKGROUND_HANDICAP = 0.3
_BM25_AS_SIMILARITY = 0.4  # Where there is no vector to compare, keywords stand in at this rate.
_MOST_REPEATS = 4  # of one captured message

Matrix = NDArray[np.float64]  # a row for each candidate, and a column for each of the query's texts


class Match(NamedTuple):
    """A note's best passage."""

    score: float
    relevance: float
    behind: float  # how far its score is behind the best one for the same text of the query
    passage: PassageRow
    space: SpaceRow
    source_index: PassageIndex


class Measured(NamedTuple):
    """The candidates of one space, with the signals for each."""

    space: SpaceRow
    candidates: Candidates
    similarity: Matrix  # NaN where there is no vector to compare
    bm25: Matrix
    coverage: Matrix
    relevance: Matrix


def measure(space: SpaceRow, candidates: Candidates, query: Query, scores: Sequence[KeywordScores]) -> Measured:
    rows = [row for row, _ in candidates.values()]
    bm25, coverage = np.array([of_text.of(list(candidates)) for of_text in scores]).transpose(1, 2, 0)
    similarity, closeness = np.full(coverage.shape, np.nan), coverage.copy()
    windows = [row.windows for row in rows if row.vectors]
    if windows and query.vectors is not None and query.calibration:
        of_windows = cosines(unpack((row.vectors for row in rows), sum(windows)), query.vectors)
        best = np.maximum.reduceat(of_windows, np.cumsum(windows) - windows)
        embedded = [bool(row.vectors) for row in rows]
        similarity[embedded], closeness[embedded] = (
            query.calibration.similarity(best),
            query.calibration.closeness(best),
        )
    relevance = (1 - _COVERAGE_SHARE) * closeness + _COVERAGE_SHARE * coverage
    return Measured(space, candidates, similarity, bm25, coverage, relevance)


def rank(spaces: Sequence[Measured], query: Query, period: Period | None) -> list[Match]:
    """The best passage of each note, best first."""
    if not spaces:
        return []
    # BM25 is scaled to the best match, unless even that one is poor.
    scale = np.maximum(np.vstack([space.bm25 for space in spaces]).max(axis=0), 0.25)
    scored = [_scored(space, scale, query, period) for space in spaces]
    top = np.vstack([scores for scores, _ in scored]).max(axis=0)
    handicap = np.zeros(len(query.texts))
    if query.leading:
        handicap[query.leading :] = _BACKGROUND_HANDICAP
    matches = []
    for space, (scores, relevance) in zip(spaces, scored, strict=True):
        figures = np.column_stack(
            [(scores - handicap).max(axis=1), relevance.max(axis=1), (top - scores).min(axis=1)]
        ).tolist()
        for (row, index), (score, relevant, behind) in zip(space.candidates.values(), figures, strict=True):
            matches.append(Match(score, relevant, behind, row, space.space, index))
    best: dict[str, Match] = {}
    for match in sorted(matches, key=lambda match: (-match.score, -match.passage.number)):
        best.setdefault(match.passage.note_id, match)
    return list(_with_few_repeats(best.values()))


def _with_few_repeats(matches: Iterable[Match]) -> Iterator[Match]:
    """A question that is asked every day would otherwise take every place, ahead of the note that answers it."""
    repeats = Counter[tuple[str | None, str | None]]()
    for match in matches:
        repeats[words := (match.passage.subject, match.passage.terms)] += 1
        if match.passage.session_id is None or repeats[words] <= _MOST_REPEATS:
            yield match


def _scored(space: Measured, bm25_scale: Matrix, query: Query, period: Period | None) -> tuple[Matrix, Matrix]:
    """Each candidate's score and relevance."""
    rows = [row for row, _ in space.candidates.values()]
    bm25 = space.bm25 / bm25_scale
    bm25[[bool(query.exact) and row.terms == query.exact for row in rows]] = 1
    captured = np.array([[row.session_id is not None] for row in rows])
    coverage_weight = np.where(captured, _COVERAGE_WEIGHT_IN_CHAT, _COVERAGE_WEIGHT)
    scores = _with_stand_ins(space.similarity, bm25) + _BM25_WEIGHT * bm25 + coverage_weight * space.coverage

    place = {number: position for position, number in enumerate(space.candidates)}
    around = np.array(
        [
            [place.get(near, own) for near in index.neighbours(row.number)]
            for own, (row, index) in enumerate(space.candidates.values())
        ]
    )
    lifts = np.array([_LIFTS if row.source else _LIFTS_WITH_NO_SOURCE for row in rows])
    scores = _lifted(scores, around, lifts)
    # In a conversation the answer often follows the turn that names the topic, so there relevance is lifted too.
    relevance = np.where(captured, _lifted(space.relevance, around, lifts), space.relevance)
    if period:
        in_period = np.array([[period.holds(row.time)] for row in rows])
        scores, relevance = scores + _PERIOD_WEIGHT * in_period, relevance * (1 + _PERIOD_RELEVANCE * in_period)
    return scores, np.minimum(relevance, 1)


def _with_stand_ins(similarity: Matrix, bm25: Matrix) -> Matrix:
    """A passage with no vector starts from the similarity of a poor candidate, so that it can compete by keywords."""
    unknown = np.isnan(similarity[:, 0])
    if not unknown.any():
        return similarity
    start = 0 if unknown.all() else np.quantile(similarity[~unknown], 0.25, axis=0)
    return np.where(unknown[:, np.newaxis], start + _BM25_AS_SIMILARITY * bm25, similarity)


def _lifted(values: Matrix, around: NDArray[np.int64], lifts: Matrix) -> Matrix:
    """`around` has the rows of each candidate's neighbours. A lifted passage never overtakes its neighbour."""
    gaps = values[around] - values[:, np.newaxis]
    lifted: Matrix = values + np.maximum((lifts[:, :, np.newaxis] * gaps).max(axis=1), 0)
    return lifted
