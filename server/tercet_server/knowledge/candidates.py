"""Gathers one space's candidates, by vector and by keyword side by side."""

from collections.abc import Collection
from concurrent.futures import Future
from typing import Any

from tercet_server.knowledge.chroma.collection import Down
from tercet_server.knowledge.index import SpaceIndex
from tercet_server.knowledge.queries import Query
from tercet_server.knowledge.ranking import Candidate, measure
from tercet_server.knowledge.vectors import VectorIndex

_COMPARE_ALL = 1000  # when a filter leaves no more passages than this, all of them are candidates
_DEEPEST = 4096


class CandidateSearch:
    """Starts at once. Chroma answers on another thread, so the caller has time for other work before `finish`."""

    def __init__(
        self,
        vectors: VectorIndex,
        space: Any,
        index: SpaceIndex,
        query: Query,
        limit: int,
        among: Collection[int] | None,
    ) -> None:
        """`among` holds the passages that a filter lets through."""
        self._vectors, self._space, self._index, self._query, self._among = vectors, space, index, query, among
        self._limit, self._allowed = limit, index.passages if among is None else among
        self.missed_chroma = False
        self._ask(max(2 * limit, 16))

    def finish(self, unrelated: float) -> list[Candidate]:
        """Passages of at least `limit` notes, if there are so many."""
        deepest = min(self._space.size if self._among is None else len(self._among), _DEEPEST)
        while True:
            found = self._measured(unrelated)
            # A few long notes can supply every candidate.
            if self.missed_chroma or self._depth >= deepest or len({c.note_id for c in found}) >= self._limit:
                return found
            self._ask(4 * self._depth)

    def _ask(self, depth: int) -> None:
        self._depth = depth
        self._nearest: Future[tuple[list[int], int]] | None = None
        if self._among is None or len(self._among) > _COMPARE_ALL:
            self._nearest = self._vectors.begin_nearest(self._space, self._query.vector, depth, self._allowed)
        self._keywords = self._index.keywords  # the same one throughout, so that its scores compare
        self._bm25 = self._keywords.search(self._query.terms, depth, self._among)

    def _measured(self, unrelated: float) -> list[Candidate]:
        query, bm25 = self._query, self._bm25
        numbers = set(bm25 if self._nearest else self._allowed)
        try:
            if self._nearest:
                unusual = self._index.outliers.flat.nearest(query.vector, self._limit, self._allowed)
                nearest, reached = self._nearest.result()
                numbers.update(
                    unusual, nearest, self._index.since(reached).nearest(query.vector, self._depth, self._allowed)
                )
        except Down:
            self.missed_chroma = True
        if len(bm25) == self._depth and (unscored := numbers - bm25.keys()):
            bm25 |= self._keywords.search(query.terms, len(unscored), unscored)
        return list(measure(self._space, self._index, query, numbers, bm25, unrelated))
