"""Searches the Chroma collections of large spaces. A collection holds the passages that have no subject."""

from collections.abc import Container
from typing import NamedTuple

from tercet_server.knowledge.chroma.collection import Chroma, CollectionLost
from tercet_server.knowledge.feeding import Feeder, passage_number
from tercet_server.knowledge.spaces import SpaceRow
from tercet_server.models.embedder import Vectors

_MAX_RESULTS = 16_384


class Nearest(NamedTuple):
    numbers: frozenset[int] = frozenset()
    reached: int = 0  # The search covered the changes up to this one. The caller must compare the later ones.


class VectorSearch:
    def __init__(self, chroma: Chroma, feeder: Feeder) -> None:
        self._chroma, self._feeder = chroma, feeder

    def nearest(self, space: SpaceRow, vectors: Vectors, limit: int, among: Container[int]) -> Nearest:
        """The `limit` nearest passages to each of the vectors. Raises `ChromaDown`."""
        try:
            collection = self._chroma.opened(space.collection) or self._feeder.open(space, create=False)
            reached = collection.progress.reached if collection else 0
            asked = limit * 3 // 2  # A passage may have several vectors.
            while collection and reached:
                replies = collection.nearest(vectors, asked)
                found = [[n for n in dict.fromkeys(map(passage_number, ids)) if n in among] for ids in replies]
                if min(map(len, found)) >= limit:
                    return Nearest(frozenset(number for numbers in found for number in numbers[:limit]), reached)
                if min(map(len, replies)) < asked or asked >= _MAX_RESULTS:
                    break  # Chroma cannot reach enough of them, so the caller compares them all.
                asked = min(asked * 4, _MAX_RESULTS)
        except CollectionLost:
            self._chroma.close(space.collection)
        finally:
            self._feeder.notice(space)
        return Nearest()
