"""Scores candidates. The fused score orders them; relevance, which ignores the others, decides a minimum."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tercet_server.knowledge.flat import cosines
from tercet_server.knowledge.index import PassageIndex
from tercet_server.knowledge.keywords import KeywordScores
from tercet_server.knowledge.passages import PassageRow, unpack
from tercet_server.knowledge.queries import Query
from tercet_server.knowledge.spaces import SpaceRow

_KEYWORD_WEIGHT = 0.75  # beside the cosine's 1
_COVERAGE_SHARE = 1 / 3  # of relevance; the cosine has the rest


class Match(NamedTuple):
    """A note's best passage."""

    score: float
    relevance: float
    passage: PassageRow
    space: SpaceRow
    source_index: PassageIndex


class Candidate(NamedTuple):
    similarity: float
    keywords: float
    exact: bool
    match: Match


def measure(
    space: SpaceRow,
    found: Sequence[tuple[PassageRow, PassageIndex]],
    query: Query,
    scores: Sequence[KeywordScores],
    unrelated: float,
) -> list[Candidate]:
    """`unrelated` is the cosine that the model gives to unrelated texts, which counts as 0."""
    rows = [row for row, _ in found]
    embedded = np.array([bool(row.vectors) for row in rows], bool)
    similarity = np.zeros((len(rows), len(query.parts)))
    if windows := [row.windows for row in rows if row.vectors]:
        of_windows = cosines(unpack((row.vectors for row in rows), sum(windows)), query.vectors)
        best = np.maximum.reduceat(of_windows, np.cumsum(windows) - windows)
        similarity[embedded] = np.minimum((best - unrelated) / (1 - unrelated), 1)
    bm25, coverage = np.array([part.of([row.number for row in rows]) for part in scores]).transpose(1, 2, 0)
    similarity[~embedded] = coverage[~embedded]  # Until a passage has its vector, keywords stand in for it.
    relevance = ((1 - _COVERAGE_SHARE) * np.maximum(similarity, 0) + _COVERAGE_SHARE * coverage).max(axis=1)
    return [
        Candidate(
            similar, keywords, bool(query.exact) and row.terms == query.exact, Match(0, relevant, row, space, index)
        )
        for (row, index), similar, keywords, relevant in zip(
            found, similarity[:, 0].tolist(), bm25[:, 0].tolist(), relevance.tolist(), strict=True
        )
    ]


def rank(candidates: Sequence[Candidate]) -> list[Match]:
    """Adds the two scores. Keywords are scaled to the best match, unless even that one is poor."""
    scale = max([0.25, *(candidate.keywords for candidate in candidates)])
    matches = []
    for similarity, keywords, exact, match in candidates:
        score = (similarity + _KEYWORD_WEIGHT * (1 if exact else keywords / scale)) / (1 + _KEYWORD_WEIGHT)
        matches.append(match._replace(score=score))
    best: dict[str, Match] = {}
    for match in sorted(matches, key=lambda match: (-match.score, -match.passage.number)):
        best.setdefault(match.passage.note_id, match)
    return list(best.values())
