"""What a replica holds in memory of one partition of a space: its live passages, and the indexes over them."""

import bisect
import itertools
import threading
from collections.abc import Collection
from datetime import date
from itertools import batched

from tercet_server.knowledge.flat import FlatIndex, Outliers
from tercet_server.knowledge.keywords import KeywordIndex
from tercet_server.knowledge.passages import SHARED, Partition, PassageRow, changes_between
from tercet_server.knowledge.spaces import SPACE_ROWS, SpaceRow
from tercet_server.knowledge.tables import spaces
from tercet_server.storage.database import Database

_MAX_INDEXES, _MAX_PASSAGES = 4096, 200_000  # A passage takes 2 to 4 KB.

_Source = tuple[str | None, str]  # a subject, and a session's id, a source, or "" for the notes that have none


class PassageIndex:
    def __init__(self, database: Database, space: SpaceRow, partition: Partition) -> None:
        self._database, self._lock = database, threading.Lock()
        self.partition, self._first_row, self._version = partition, space, 0
        self.erasures = space.erasures  # the space's count of them, when this index last caught up
        self.passages: dict[int, PassageRow] = {}  # by number, in the order of their changes
        self.keywords = KeywordIndex()
        self.has_captures = False
        self.days: set[date] = set()  # the dates of the notes, including some that have ended
        self._by_source: dict[_Source, list[int]] = {}
        self._previous: dict[int, int] = {}
        self._next: dict[int, int] = {}
        self._outliers: Outliers | None = None
        self._recent = FlatIndex()
        self._recent_after: int | None = None  # None until `_recent` is first asked for

    def is_outdated(self, space: SpaceRow) -> bool:
        """True after an erasure that this index cannot follow, because the rows that it would read are gone."""
        if self.partition == SHARED:
            return space.collection != self._first_row.collection
        return space.erasures != self._first_row.erasures

    def catch_up(self, space: SpaceRow) -> None:
        version = space.shared_version if self.partition == SHARED else space.version
        if self._version >= version:
            return
        with self._lock:
            if self._version >= version:
                return
            with self._database.read() as connection:
                rows = changes_between(connection, space, self.partition, self._version)
            self._apply(rows)
            self._version = max(self._version, version, rows[-1].change if rows else 0)
            self.erasures = space.erasures

    def vectors_after(self, change: int) -> FlatIndex:
        """At least the vectors that came after this change. These are the ones that Chroma lacks."""
        with self._lock:
            held_after = self._recent_after
            if held_after is None or change < held_after or change - held_after > len(self._recent) // 2:
                self._recent, self._recent_after = FlatIndex(), change
                self._recent.add(itertools.takewhile(lambda row: row.change > change, reversed(self.passages.values())))
            return self._recent

    def outliers(self) -> Outliers:
        with self._lock:
            if self._outliers is None:
                self._outliers = Outliers()
                self._outliers.add(self.passages.values())
            return self._outliers

    def neighbours(self, number: int) -> tuple[int, int]:
        """The numbers of the previous and the next passage of the same source, or 0 where there is none."""
        return self._previous.get(number, 0), self._next.get(number, 0)

    def captured_from(self, subject: str | None, session_id: str | None) -> Collection[int]:
        return self._by_source.get((subject, session_id), ()) if session_id else ()

    def _apply(self, rows: list[PassageRow]) -> None:
        live = [row for row in rows if row.terms is not None]
        added = [row for row in live if row.number not in self.passages]
        removed = [self.passages[row.number] for row in rows if row.terms is None and row.number in self.passages]
        for row in rows:
            self.passages.pop(row.number, None)
            if row.terms is not None:
                self.passages[row.number] = row
        self.keywords.remove({row.number: row.terms or "" for row in removed})
        self.keywords.add({row.number: row.terms or "" for row in added})
        for row in removed:
            self._unlink(row)
        for row in added:
            self.has_captures |= row.session_id is not None
            self.days.add(row.time.date())
            self._link(row)
        for vectors in (self._outliers, None if self._recent_after is None else self._recent):
            if vectors is not None:
                vectors.remove([row.number for row in removed])
                vectors.add(live)

    def _link(self, row: PassageRow) -> None:
        numbers = self._by_source.setdefault(_source(row), [])
        place = bisect.bisect_left(numbers, row.number)
        self._join(numbers[place - 1] if place else 0, row.number)
        self._join(row.number, numbers[place] if place < len(numbers) else 0)
        numbers.insert(place, row.number)

    def _unlink(self, row: PassageRow) -> None:
        self._join(self._previous.pop(row.number), self._next.pop(row.number))
        numbers = self._by_source[_source(row)]
        del numbers[bisect.bisect_left(numbers, row.number)]
        if not numbers:
            del self._by_source[_source(row)]

    def _join(self, first: int, second: int) -> None:
        self._next[first], self._previous[second] = second, first


def _source(passage: PassageRow) -> _Source:
    return passage.subject, passage.session_id or passage.source or ""


class IndexCache:
    """The most recently used indexes, bounded in number and in passages."""

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.Lock()
        self._held: dict[tuple[str, Partition], PassageIndex] = {}  # least recently used first
        self._sizes: dict[tuple[str, Partition], int] = {}

    def get(self, space: SpaceRow, partition: Partition) -> PassageIndex:
        """The partition's index, at least as new as this row."""
        key = space.id, partition
        with self._lock:
            index = self._held.pop(key, None)
            if index is None or index.is_outdated(space):
                index = PassageIndex(self._database, space, partition)
            self._held[key] = index
        index.catch_up(space)
        with self._lock:
            if key in self._held and self._sizes.get(key) != len(index.passages):
                self._sizes[key] = len(index.passages)
                self._make_room()
        return index

    def drop_erased(self) -> None:
        """Without this, an index would hold erased terms and vectors until it is next used."""
        with self._lock:
            held = dict(self._held)
        current: dict[str, SpaceRow] = {}
        with self._database.read() as connection:
            for ids in batched({space_id for space_id, _ in held}, 1000):
                current |= {
                    row.id: SpaceRow(*row) for row in connection.execute(SPACE_ROWS.where(spaces.c.id.in_(ids)))
                }
        with self._lock:
            for (space_id, partition), index in list(held.items()):
                if space_id not in current or index.is_outdated(current[space_id]):
                    self._drop((space_id, partition))
                    del held[space_id, partition]
        for (space_id, _), index in held.items():
            if index.erasures != current[space_id].erasures:
                index.catch_up(current[space_id])

    def _make_room(self) -> None:
        """The largest index is not counted, or a small one would evict it at every use."""
        sizes = self._sizes.values()
        while len(self._held) > _MAX_INDEXES or sum(sizes) - max(sizes, default=0) > _MAX_PASSAGES:
            self._drop(next(iter(self._held)))

    def _drop(self, key: tuple[str, Partition]) -> None:
        self._held.pop(key, None)
        self._sizes.pop(key, None)
