"""Keyword search by BM25, in memory.

A search spans several indexes, such as a space's shared passages and one subject's, and takes its statistics from
exactly those. So what other subjects have stored never changes a score. Search libraries cannot do that.
"""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's usual k1 and b


class KeywordIndex:
    """One thread at a time may change it, while any number search."""

    def __init__(self) -> None:
        # For each term, three integers for each passage that has it: its number, the term's count and its length.
        self._postings: dict[str, bytes] = {}
        self.passages = self.total_length = 0

    def add(self, terms_by_number: Mapping[int, str]) -> None:
        added: dict[str, array[int]] = defaultdict(lambda: array("I"))
        for number, text in terms_by_number.items():
            terms = text.split()
            for term, count in Counter(terms).items():
                added[term].extend((number, count, len(terms)))
            self.total_length += len(terms)
        self.passages += len(terms_by_number)
        for term, postings in added.items():
            self._postings[term] = self._postings.get(term, b"") + postings.tobytes()

    def remove(self, terms_by_number: Mapping[int, str]) -> None:
        removed = defaultdict(list)
        for number, text in terms_by_number.items():
            terms = text.split()
            for term in set(terms):
                removed[term].append(number)
            self.total_length -= len(terms)
        self.passages -= len(terms_by_number)
        for term, numbers in removed.items():
            postings = self.postings(term)
            if kept := postings[~np.isin(postings[:, 0], numbers)].tobytes():
                self._postings[term] = kept
            else:
                del self._postings[term]

    def postings(self, term: str) -> NDArray[np.uint32]:
        return np.frombuffer(self._postings.get(term, b""), np.uint32).reshape(-1, 3)


class KeywordScores(NamedTuple):
    """The scores of the passages that have at least one of a query's terms."""

    numbers: NDArray[np.uint32]  # in rising order
    bm25: NDArray[np.float64]  # as a share of the score of an average passage that has each term once
    coverage: NDArray[np.float64]  # the share of the query's terms that the passage has, weighted by their rarity

    def best(self, limit: int, among: Collection[int] | None) -> list[int]:
        numbers, bm25 = self.numbers, self.bm25
        if among is not None:
            allowed = np.isin(numbers, np.fromiter(among, np.int64, len(among)))
            numbers, bm25 = numbers[allowed], bm25[allowed]
        return list((numbers if len(numbers) <= limit else numbers[np.argpartition(-bm25, limit)[:limit]]).tolist())

    def of(self, numbers: Sequence[int]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The BM25 score and the coverage of each of these passages."""
        if not len(self.numbers):
            return np.zeros(len(numbers)), np.zeros(len(numbers))
        wanted = np.array(numbers, np.uint32)
        places = np.minimum(np.searchsorted(self.numbers, wanted), len(self.numbers) - 1)
        found = self.numbers[places] == wanted
        return self.bm25[places] * found, self.coverage[places] * found


_UNSEEN_PASSAGES = 100  # Coverage counts this many more passages, or every term of a tiny space would look common.
_NO_SCORES = KeywordScores(np.empty(0, np.uint32), np.empty(0), np.empty(0))


def score(indexes: Sequence[KeywordIndex], terms: Sequence[str]) -> KeywordScores:
    """The indexes must be of one space, where no two passages have the same number."""
    size, total_length = sum(index.passages for index in indexes), sum(index.total_length for index in indexes)
    by_term = [[index.postings(term) for index in indexes] for term in terms]
    frequencies = [sum(map(len, postings)) for postings in by_term]
    if not (any(frequencies) and size and total_length):
        return _NO_SCORES
    numbers, counts, lengths = np.concatenate([found for postings in by_term for found in postings]).T
    norm = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * size / total_length * lengths)
    bm25 = _shares(frequencies, size) * counts * (_SATURATION + 1) / (counts + norm)
    coverage = _shares(frequencies, size + _UNSEEN_PASSAGES)

    order = np.argsort(numbers, kind="stable")  # This sort is quick on runs that are sorted already.
    numbers = numbers[order]
    firsts = np.flatnonzero(np.append(True, numbers[1:] != numbers[:-1]))
    return KeywordScores(
        numbers[firsts], np.add.reduceat(bm25[order], firsts), np.add.reduceat(coverage[order], firsts)
    )


def _shares(frequencies: Sequence[int], size: int) -> NDArray[np.float64]:
    """Each term's inverse document frequency as a share of them all, repeated for each passage that has the term."""
    rarities = np.array([math.log((size + 1) / (min(frequency, size) + 0.5)) for frequency in frequencies])
    return np.repeat(rarities / rarities.sum(), frequencies)
