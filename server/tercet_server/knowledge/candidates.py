"""Gathers the passages of one space that may answer a query, by vector and by keyword side by side."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from tercet_server.knowledge import keywords
from tercet_server.knowledge.chroma.collection import ChromaDown
from tercet_server.knowledge.index import PassageIndex
from tercet_server.knowledge.passages import SHARED, PassageRow
from tercet_server.knowledge.queries import Query
from tercet_server.knowledge.ranking import Candidate, measure
from tercet_server.knowledge.spaces import SpaceRow
from tercet_server.knowledge.vectors import Nearest, VectorSearch

_COMPARE_ALL = 1000  # When a filter leaves no more passages than this, all of them are candidates.
_MAX_DEPTH = 4096


@dataclass(frozen=True)
class Selection:
    """What to search in one space."""

    space: SpaceRow
    indexes: Sequence[PassageIndex]
    among: Collection[int] | None = None  # If given, only these passages count.
    without: Collection[int] = ()  # These never count.

    def __contains__(self, number: object) -> bool:
        return (self.among is None or number in self.among) and number not in self.without

    def passage(self, number: int) -> tuple[PassageRow, PassageIndex] | None:
        for index in self.indexes:
            if (row := index.passages.get(number)) and number in self:
                return row, index
        return None


class CandidateSearch:
    """Starts at once. Chroma answers on another thread, so the caller has time for other work before `finish`."""

    def __init__(self, vectors: VectorSearch, selection: Selection, query: Query, limit: int) -> None:
        self._vectors, self._selection, self._query, self._limit = vectors, selection, query, limit
        self._compare_all = selection.among is not None and len(selection.among) <= _COMPARE_ALL
        self.missed_chroma = False
        self._depth = max(2 * limit, 16)
        self._from_chroma = self._ask_chroma()

    def finish(self, unrelated: float) -> list[Candidate]:
        """Passages of at least `limit` notes, if there are so many."""
        selection, query = self._selection, self._query
        scores = [keywords.score([index.keywords for index in selection.indexes], part.terms) for part in query.parts]
        size = sum(len(index.passages) for index in selection.indexes)
        while True:
            numbers = set(selection.among or ()) if self._compare_all else self._nearest()
            numbers.update(scores[0].best(self._depth + len(selection.without), selection.among))
            found = [passage for number in numbers if (passage := selection.passage(number))]
            # A few long notes can supply every candidate, and then the search must go deeper.
            enough = len({row.note_id for row, _ in found}) >= self._limit
            if enough or self._compare_all or self.missed_chroma or self._depth >= min(size, _MAX_DEPTH):
                return measure(selection.space, found, query, scores, unrelated)
            self._depth *= 4
            self._from_chroma = self._ask_chroma()

    def _ask_chroma(self) -> Future[Nearest] | None:
        selection = self._selection
        shared = next((index for index in selection.indexes if index.partition == SHARED), None)
        if shared is None or self._compare_all or not selection.space.uses_chroma:
            return None
        return self._vectors.begin(selection.space, self._query.vectors[:1], self._depth, _Live(shared, selection))

    def _nearest(self) -> set[int]:
        vectors, numbers = self._query.vectors[:1], set[int]()
        for index in self._selection.indexes:
            reached = 0
            if index.partition == SHARED and self._from_chroma:
                unusual = index.outliers().nearest(vectors, self._limit, self._selection)
                try:
                    nearest, reached = self._from_chroma.result()
                except ChromaDown:
                    self.missed_chroma = True
                    continue
                numbers |= unusual | nearest
            numbers |= index.vectors_after(reached).nearest(vectors, self._depth, self._selection)
        return numbers


@dataclass(frozen=True)
class _Live:
    """The selected passages that are live. Chroma may still hold some that are not."""

    index: PassageIndex
    selection: Selection

    def __contains__(self, number: object) -> bool:
        return number in self.index.passages and number in self.selection
