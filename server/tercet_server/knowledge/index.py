"""What a replica holds in memory of a space: its keyword index, and the vectors that Chroma does not have."""

import threading
from collections.abc import Collection
from typing import Any

import numpy as np
from sqlalchemy import bindparam, select

from tercet_server.knowledge.embedder import Vectors
from tercet_server.knowledge.keywords import Keywords
from tercet_server.knowledge.passages import unpack
from tercet_server.knowledge.tables import passages
from tercet_server.storage.database import Database

_MAX_SPACES, _MAX_PASSAGES = 256, 1_000_000

CHANGES = select(passages.c.number, passages.c.change).where(
    passages.c.tenant == bindparam("tenant"),
    passages.c.space_id == bindparam("space_id"),
    passages.c.change > bindparam("after"),
    passages.c.change <= bindparam("until"),
)
_TERMS = CHANGES.add_columns(passages.c.terms).order_by(passages.c.change)
_VECTORS = CHANGES.add_columns(passages.c.vectors).where(passages.c.vectors.is_not(None)).order_by(passages.c.change)


class SpaceIndex:
    def __init__(self, database: Database, dimension: int) -> None:
        self._database, self._dimension, self._lock = database, dimension, threading.Lock()
        self.keywords, self.version = Keywords(), 0
        self.live: set[int] = set()
        self._removed = 0
        self._tail_after = self._tail_until = 0
        self._tail = np.empty(0, np.int64), unpack([], dimension)  # each vector's passage, and the vectors

    def catch_up(self, space: Any) -> None:
        if self.version >= space.version:
            return
        with self._lock:
            if self.version >= space.version:
                return
            rows = self._changes(_TERMS, space, self.version, space.version)
            removed = [number for number, _, terms in rows if terms is None and number in self.live]
            keywords, live = self.keywords, self.live
            self._removed += len(removed)
            if self._removed * 4 > space.size:  # removed passages still count in the terms' statistics
                rows = self._changes(_TERMS, space, 0, space.version)
                keywords, live, removed, self._removed = Keywords(), set(), [], 0
            added = {number: terms for number, _, terms in rows if terms is not None}
            keywords.apply(added.items(), removed)
            live.update(added)
            live.difference_update(removed)
            self.keywords, self.live, self.version = keywords, live, space.version

    def nearest(self, space: Any, after: int, vector: Vectors, limit: int, among: Collection[int]) -> list[int]:
        """The nearest passages that were added after the change `after`, by comparing them all."""
        if after >= space.version:
            self._keep_tail(space, space.version)
            return []
        numbers, vectors = self._keep_tail(space, after)
        found: dict[int, None] = {}
        # einsum, because a matrix product would wake the BLAS threads, which then spin.
        for number in numbers[np.argsort(-np.einsum("ij,j", vectors, vector))].tolist():
            if number in among:
                found[number] = None
                if len(found) == limit:
                    break
        return list(found)

    def _keep_tail(self, space: Any, after: int) -> tuple[Any, Vectors]:
        with self._lock:
            numbers, vectors = self._tail
            if after < self._tail_after:
                numbers, vectors, self._tail_until = numbers[:0], vectors[:0], after
            elif after > self._tail_after:
                kept = numbers > after
                numbers, vectors, self._tail_until = numbers[kept], vectors[kept], max(after, self._tail_until)
            self._tail, self._tail_after = (numbers, vectors), after
            if self._tail_until < space.version:
                rows = self._changes(_VECTORS, space, self._tail_until, space.version)
                windows = [len(row.vectors) // (2 * self._dimension) for row in rows]
                numbers = np.append(numbers, np.repeat(np.array([row.number for row in rows], np.int64), windows))
                vectors = np.vstack([vectors, unpack((row.vectors for row in rows), self._dimension)])
                kept = np.array([number in self.live for number in numbers.tolist()], bool)
                self._tail, self._tail_until = (numbers[kept], vectors[kept]), space.version
            return self._tail

    def _changes(self, query: Any, space: Any, after: int, until: int) -> Any:
        with self._database.read() as connection:
            span = {"tenant": space.tenant, "space_id": space.id, "after": after, "until": until}
            return connection.execute(query, span).all()


class Indexes:
    """The most recently used spaces' indexes, bounded in number and in passages."""

    def __init__(self, database: Database, dimension: int) -> None:
        self._database, self._dimension, self._lock = database, dimension, threading.Lock()
        self._held: dict[str, SpaceIndex] = {}  # least recently used first

    def of(self, space: Any) -> SpaceIndex:
        """The space's index, at least as new as this row."""
        with self._lock:
            index = self._held.pop(space.id, None)
            if index is None:
                index, room = SpaceIndex(self._database, self._dimension), _MAX_PASSAGES - space.size
                room -= sum(len(held.live) for held in self._held.values())
                while self._held and (room < 0 or len(self._held) >= _MAX_SPACES):
                    room += len(self._held.pop(next(iter(self._held))).live)
            self._held[space.id] = index
        index.catch_up(space)
        return index
