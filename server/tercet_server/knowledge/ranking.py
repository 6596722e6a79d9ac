"""Scores candidates. The fused score orders them; relevance, which ignores the others, decides a minimum."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tercet_server.knowledge.index import SpaceIndex
from tercet_server.knowledge.passages import unpack
from tercet_server.knowledge.queries import Query

_KEYWORD_WEIGHT = 0.75  # beside the cosine's 1
_COVERAGE_SHARE = 1 / 3  # of relevance; the cosine has the rest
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
    cosines = np.einsum("ij,j", unpack(packed, len(query.vector)), query.vector)
    best = np.maximum.reduceat(cosines, np.cumsum(windows) - windows).tolist()  # of each passage's windows

    subjects = _subjects(index, query)
    ideal, exact = sum(index.keywords.rarities(query.terms)) or 1, query.exact and f" {query.exact} "
    for (number, note_id, _, terms, _), cosine in zip(held, best, strict=True):
        similarity = min((cosine - unrelated) / (1 - unrelated), 1)
        coverage = max([sum([share for term, share in shares if term in terms]) for shares in subjects])
        relevance = (1 - _COVERAGE_SHARE) * max(similarity, 0) + _COVERAGE_SHARE * coverage
        yield Candidate(similarity, bm25.get(number, 0) / ideal, terms == exact, relevance, note_id, space, number)


def _subjects(index: SpaceIndex, query: Query) -> list[list[tuple[str, float]]]:
    """What a passage may cover: the whole query, or one part of it. Each term has a share, by its rarity."""
    *rarities, unknown = index.keywords.rarities([*query.terms, " "], _UNSEEN_PASSAGES)
    whole = list(zip(query.terms, rarities, strict=True))
    subjects = [(whole, sum(rarities))]
    for part in query.parts:
        weighed = [(term, rarity) for term, rarity in whole if term in part]
        # A part as slight as "Answer the question" must not be covered by its two words.
        subjects.append((weighed, max(sum(rarity for _, rarity in weighed), 3 * unknown)))
    return [[(f" {term} ", rarity / total) for term, rarity in weighed] for weighed, total in subjects]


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
