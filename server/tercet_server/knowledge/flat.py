"""Vectors that are searched by comparing them all."""

from collections.abc import Collection, Container, Iterable, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet_server.knowledge.passages import PassageRow, unpack
from tercet_server.models.embedder import Vectors

_BLOCK_PASSAGES = 1024  # A change copies only the block that it touches.
_OUTLIERS = 128


def cosines(vectors: Vectors, queries: Vectors) -> Vectors:
    """A row for each vector and a column for each query. `@` would wake the BLAS threads, which then spin."""
    products: Vectors = np.einsum("ij,kj", vectors, queries)
    return products


class _Block(NamedTuple):
    numbers: NDArray[np.int64]  # the passage of each vector
    vectors: Vectors

    @staticmethod
    def of(rows: Sequence[PassageRow]) -> _Block:
        numbers = np.repeat([row.number for row in rows], [row.windows for row in rows])
        return _Block(numbers, unpack((row.vectors for row in rows), len(numbers)))

    def joined(self, other: _Block) -> _Block:
        return _Block(np.append(self.numbers, other.numbers), np.vstack([self.vectors, other.vectors]))

    def only(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> _Block:
        return _Block(self.numbers[chosen], self.vectors[chosen])


class FlatIndex:
    """One thread at a time may change it, while any number search."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []

    def __len__(self) -> int:
        return sum(len(block.numbers) for block in self._blocks)

    def add(self, rows: Iterable[PassageRow]) -> None:
        for batch in batched((row for row in rows if row.vectors), _BLOCK_PASSAGES):
            self._add_block(_Block.of(batch))

    def remove(self, numbers: Collection[int]) -> None:
        for place, block in enumerate(self._blocks if numbers else ()):
            if (gone := np.isin(block.numbers, list(numbers))).any():
                self._blocks[place] = block.only(~gone)

    def nearest(self, queries: Vectors, limit: int, among: Container[int]) -> set[int]:
        """The numbers of the `limit` nearest passages to each query."""
        if not (blocks := list(self._blocks)):
            return set()
        numbers = np.concatenate([block.numbers for block in blocks])
        found: set[int] = set()
        for similarities in np.vstack([cosines(block.vectors, queries) for block in blocks]).T:
            nearest: set[int] = set()
            for number in map(int, numbers[np.argsort(-similarities)]):
                if number in among:
                    nearest.add(number)
                    if len(nearest) == limit:
                        break
            found |= nearest
        return found

    def _add_block(self, block: _Block) -> None:
        if self._blocks and len(self._blocks[-1].numbers) < _BLOCK_PASSAGES:
            self._blocks[-1] = self._blocks[-1].joined(block)
        else:
            self._blocks.append(block)


class Outliers(FlatIndex):
    """Keeps only the vectors that are least like the rest. Among many look-alikes, Chroma seldom finds these."""

    def __init__(self) -> None:
        super().__init__()
        self._total: Vectors | None = None  # the sum of all vectors seen

    def _add_block(self, block: _Block) -> None:
        total = block.vectors.sum(axis=0, keepdims=True)
        self._total = total = total if self._total is None else self._total + total
        block = self._blocks[0].joined(block) if self._blocks else block
        self._blocks = [block.only(np.argsort(cosines(block.vectors, total)[:, 0])[:_OUTLIERS])]
