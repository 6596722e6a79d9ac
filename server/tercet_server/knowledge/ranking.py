"""Scores candidates. The fused score orders them; relevance, which ignores the others, decides a minimum."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tercet_server.knowledge.index import SpaceIndex
from tercet_server.knowledge.passages import unpack
from tercet_server.knowledge.queries import Query

_KEYWORD_WEIGHT = 0.75  # beside the cosine's 1
_COVERAGE_SHARE = 1 / 3  # of relevance; the cosine has the rest
_SUBJECT_TERMS = 3  # a slighter part of a query, such as "Answer the question", makes no passage relevant on its own
_UNSEEN_PASSAGES = 100  # without them, every term of a tiny space would look common


class Match(NamedTuple):
    """A note's best passage."""

    score: float
    relevance: float
    note_id: str
    space: Any
    number: int


class Candidate(NamedTuple):
    similarity: float
    keywords: float  # its BM25 score, as a share of that of an average passage with each of the query's terms
    exact: bool
    relevance: float
    note_id: str
    space: Any
    number: int


def measure(
    space: Any, index: SpaceIndex, query: Query, numbers: Iterable[int], bm25: Mapping[int, float], unrelated: float
) -> Iterator[Candidate]:
    """`unrelated` is the cosine that the model gives to unrelated texts, which counts as 0."""
    if not (held := [(number, *passage) for number in numbers if (passage := index.passages.get(number))]):
        return
    _, _, windows, _, packed = zip(*held, strict=True)
    subjects = [query, *(part for part in query.parts if len(part.terms) >= _SUBJECT_TERMS)]
    cosines = np.einsum("ij,kj", unpack(packed, len(query.vector)), np.array([s.vector for s in subjects]))
    best = np.maximum.reduceat(cosines, np.cumsum(windows) - windows)  # of each passage's windows
    similarities = np.minimum((best - unrelated) / (1 - unrelated), 1).tolist()

    shares = [_shares(index, subject) for subject in subjects]
    ideal, exact = sum(index.keywords.rarities(query.terms)) or 1, query.exact and f" {query.exact} "
    for (number, note_id, _, terms, _), similar in zip(held, similarities, strict=True):
        relevance = max(
            (1 - _COVERAGE_SHARE) * max(similarity, 0) + _COVERAGE_SHARE * sum([s for t, s in weighed if t in terms])
            for similarity, weighed in zip(similar, shares, strict=True)
        )
        yield Candidate(similar[0], bm25.get(number, 0) / ideal, terms == exact, relevance, note_id, space, number)


def _shares(index: SpaceIndex, subject: Query) -> list[tuple[str, float]]:
    """Each term with its share of the subject, by its rarity."""
    rarities = index.keywords.rarities(subject.terms, _UNSEEN_PASSAGES)
    total = sum(rarities)
    return [(f" {term} ", rarity / total) for term, rarity in zip(subject.terms, rarities, strict=True)]


def rank(candidates: Sequence[Candidate]) -> list[Match]:
    """Adds the two scores. Keywords are scaled to the best match, unless even that one is poor."""
    scale = max([0.25, *(candidate.keywords for candidate in candidates)])
    matches = []
    for similarity, keywords, exact, relevance, note_id, space, number in candidates:
        score = (similarity + _KEYWORD_WEIGHT * (1 if exact else keywords / scale)) / (1 + _KEYWORD_WEIGHT)
        matches.append(Match(score, relevance, note_id, space, number))
    best: dict[str, Match] = {}
    for match in sorted(matches, key=lambda match: (-match.score, -match.number)):
        best.setdefault(match.note_id, match)
    return list(best.values())
