"""What a replica holds in memory of a space: its live passages' terms and vectors, and their keyword index."""

import itertools
import threading
from typing import Any

from sqlalchemy import bindparam, select

from tercet_server.knowledge.flat import Flat, Held, Outliers
from tercet_server.knowledge.keywords import Keywords
from tercet_server.knowledge.tables import passages, spaces
from tercet_server.storage.database import Database

_MAX_SPACES, _MAX_PASSAGES = 256, 200_000  # a passage takes about 1.5 KB

CHANGES = (
    select(*passages.c["number", "change", "note_id", "windows", "terms", "vectors"])
    .where(passages.c.tenant == bindparam("tenant"), passages.c.space_id == bindparam("space_id"))
    .where(passages.c.change > bindparam("after"), passages.c.change <= bindparam("until"))
    .order_by(passages.c.change)
)


class SpaceIndex:
    def __init__(self, database: Database, dimension: int, collection: str) -> None:
        self._database, self._dimension, self._lock = database, dimension, threading.Lock()
        self.keywords, self.version, self.collection = Keywords(), 0, collection
        self.passages: dict[int, Held] = {}  # by number, in rising order
        self._removed = 0
        self.outliers, self._tail = Outliers(dimension), Flat.empty(dimension)
        self._tail_after = self._tail_until = 0

    def catch_up(self, space: Any) -> None:
        if self.version >= space.version:
            return
        with self._lock:
            if self.version >= space.version:
                return
            with self._database.read() as connection:
                span = {"tenant": space.tenant, "space_id": space.id, "after": self.version, "until": space.version}
                rows = connection.execute(CHANGES, span).all()
            added = {
                n: (note, windows, f" {terms} ", vectors) for n, _, note, windows, terms, vectors in rows if vectors
            }
            removed = [number for number, *_ in rows if number in self.passages and number not in added]
            for number in removed:
                del self.passages[number]
            self.passages |= added
            self._removed += len(removed)
            self.outliers.take(list(added), self.passages)
            keywords = self.keywords
            if self._removed * 4 > len(self.passages):  # removed passages still count in the terms' statistics
                keywords, added, removed, self._removed = Keywords(), self.passages, [], 0
            keywords.apply(((number, held[2]) for number, held in added.items()), removed)
            self.keywords, self.version = keywords, space.version

    def since(self, after: int) -> Flat:
        """The passages added after this change, which Chroma lacks."""
        with self._lock:
            tail = self._tail
            if after < self._tail_after:
                tail, self._tail_until = Flat.empty(self._dimension), after
            elif after > self._tail_after:
                tail, self._tail_until = tail.only(tail.numbers > after), max(after, self._tail_until)
            if self._tail_until < self.version:
                new = list(itertools.takewhile(lambda number: number > self._tail_until, reversed(self.passages)))
                tail, self._tail_until = tail.plus(new, self.passages), self.version
            self._tail, self._tail_after = tail, after
            return tail


class Indexes:
    """The most recently used spaces' indexes, bounded in number and in passages."""

    def __init__(self, database: Database, dimension: int) -> None:
        self._database, self._dimension, self._lock = database, dimension, threading.Lock()
        self._held: dict[str, SpaceIndex] = {}  # least recently used first

    def of(self, space: Any) -> SpaceIndex:
        """The space's index, at least as new as this row."""
        with self._lock:
            index = self._held.pop(space.id, None) or SpaceIndex(self._database, self._dimension, space.collection)
            if index.version < space.version:
                self._make_room(space.size)
            self._held[space.id] = index
        index.catch_up(space)
        return index

    def drop_erased(self) -> None:
        """An erasure gives a space a new collection, or deletes it. Its index would keep the terms until next used."""
        with self._lock:
            held = dict(self._held)
        with self._database.read() as connection:
            current = set(connection.scalars(select(spaces.c.collection).where(spaces.c.id.in_(held))))
        with self._lock:
            for id, index in held.items():
                if index.collection not in current:
                    self._held.pop(id, None)

    def _make_room(self, size: int) -> None:
        """The largest space is not counted, or a small one would evict it at every use."""
        sizes = [len(index.passages) for index in self._held.values()]
        while len(sizes) >= _MAX_SPACES or sum(sizes) + size - max([size, *sizes]) > _MAX_PASSAGES:
            del self._held[next(iter(self._held))], sizes[0]
