"""Gathers the passages of one space that may answer a query: by vector, by keyword, by date, and their neighbours."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tercet_server.knowledge.chroma.collection import ChromaDown
from tercet_server.knowledge.dates import Period
from tercet_server.knowledge.index import PassageIndex
from tercet_server.knowledge.keywords import KeywordScores
from tercet_server.knowledge.passages import SHARED, PassageRow
from tercet_server.knowledge.spaces import SpaceRow
from tercet_server.knowledge.vectors import VectorSearch
from tercet_server.models.embedder import Vectors

_COMPARE_ALL = 1000  # When a filter leaves no more passages than this, all of them are candidates.
_MAX_DEPTH = 4096

Candidates = dict[int, tuple[PassageRow, PassageIndex]]  # by the passage's number


@dataclass(frozen=True)
class Selection:
    """What to search in one space."""

    space: SpaceRow
    indexes: Sequence[PassageIndex]
    among: Collection[int] | None = None  # If given, only these passages count.
    without: Collection[int] = ()  # These never count.

    def __contains__(self, number: object) -> bool:
        return self._counts(number) and any(number in index.passages for index in self.indexes)

    def candidates(self, numbers: Collection[int]) -> Candidates:
        rows = ((index.passages.get(number), index) for index in self.indexes for number in numbers)
        return {row.number: (row, index) for row, index in rows if row and self._counts(row.number)}

    def within(self, period: Period) -> Selection:
        rows = (row for index in self.indexes for row in list(index.passages.values()))
        return replace(self, among={row.number for row in rows if period.holds(row.time) and self._counts(row.number)})

    def _counts(self, number: object) -> bool:
        return (self.among is None or number in self.among) and number not in self.without


class CandidateSearch:
    def __init__(
        self, chroma: VectorSearch, vectors: Vectors | None, scores: Sequence[KeywordScores], limit: int
    ) -> None:
        self._chroma, self._vectors, self._scores, self._limit = chroma, vectors, scores, limit
        self.missed_chroma = False

    def gather(self, selection: Selection, period: Period | None) -> Candidates:
        found = self._best(selection)
        if period:
            found |= self._best(selection.within(period))
        around = {near for number, (_, index) in found.items() for near in index.neighbours(number)}
        return found | selection.candidates(around - found.keys())

    def _best(self, selection: Selection) -> Candidates:
        """Passages of at least `limit` notes, if there are so many."""
        if self._vectors is not None and selection.among is not None and len(selection.among) <= _COMPARE_ALL:
            return selection.candidates(selection.among)
        deepest = min(sum(len(index.passages) for index in selection.indexes), _MAX_DEPTH)
        depth = max(2 * self._limit, 16)
        while True:
            numbers = set() if self._vectors is None else self._nearest(selection, self._vectors, depth)
            for scores in self._scores:
                numbers.update(scores.best(depth + len(selection.without), selection.among))
            found = selection.candidates(numbers)
            # A few long notes can supply every candidate, and then the search must go deeper.
            enough = len({row.note_id for row, _ in found.values()}) >= self._limit
            if enough or len(numbers) < depth or depth >= deepest:
                return found
            depth *= 4

    def _nearest(self, selection: Selection, vectors: Vectors, depth: int) -> set[int]:
        numbers: set[int] = set()
        for index in selection.indexes:
            reached = 0
            if index.partition == SHARED and selection.space.uses_chroma:
                try:
                    nearest, reached = self._chroma.nearest(selection.space, vectors, depth, selection)
                except ChromaDown:
                    self.missed_chroma = True
                    continue
                numbers |= nearest | index.outliers().nearest(vectors, self._limit, selection)
            numbers |= index.vectors_after(reached).nearest(vectors, depth, selection)
        return numbers
