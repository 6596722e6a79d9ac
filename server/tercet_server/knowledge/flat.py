"""Vectors that are searched by comparing them all."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tercet_server.common.batching import batched
from tercet_server.knowledge.embedder import Vectors
from tercet_server.knowledge.passages import unpack

Held = tuple[str, int, str, bytes]  # a passage's note, its number of windows, its terms between spaces, its vectors

_OUTLIERS = 128


class Flat(NamedTuple):
    numbers: Any  # the passage of each vector
    vectors: Vectors

    @classmethod
    def empty(cls, dimension: int) -> "Flat":
        return cls(np.empty(0, np.int64), unpack([], dimension))

    def only(self, chosen: Any) -> "Flat":
        return Flat(self.numbers[chosen], self.vectors[chosen])

    def plus(self, new: Sequence[int], live: Mapping[int, Held]) -> "Flat":
        """With these passages, and without those that are no longer live."""
        kept = self.only(np.array([number in live for number in self.numbers.tolist()], bool))
        numbers = np.repeat(np.array(new, np.int64), [live[number][1] for number in new])
        vectors = unpack((live[number][3] for number in new), self.vectors.shape[1])
        return Flat(np.append(kept.numbers, numbers), np.vstack([kept.vectors, vectors]))

    def cosines(self, vector: Vectors) -> Any:
        return np.einsum("ij,j", self.vectors, vector)  # a matrix product would wake the BLAS threads, which then spin

    def nearest(self, vector: Vectors, limit: int, among: Container[int]) -> list[int]:
        found: dict[int, None] = {}
        for number in self.numbers[np.argsort(-self.cosines(vector))].tolist():
            if number in among:
                found[number] = None
                if len(found) == limit:
                    break
        return list(found)


class Outliers:
    """A space's vectors that are least like the rest. Among many look-alikes, Chroma's graph seldom leads to one."""

    def __init__(self, dimension: int) -> None:
        self.flat, self._total = Flat.empty(dimension), np.zeros(dimension, np.float32)

    def take(self, new: Sequence[int], live: Mapping[int, Held]) -> None:
        for batch in batched(new, 1000):
            flat = self.flat.plus(batch, live)
            self._total += flat.vectors[flat.numbers >= batch[0]].sum(axis=0)
            self.flat = flat.only(np.argsort(flat.cosines(self._total))[:_OUTLIERS])
