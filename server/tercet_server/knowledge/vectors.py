"""Searches spaces' collections, and feeds them from SQL in the background."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Container
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from sqlalchemy import or_, select

from tercet_server.common.batching import batched
from tercet_server.knowledge.changes import COLLECTION_FROM
from tercet_server.knowledge.chroma.collection import Collection, Down, Lost
from tercet_server.knowledge.chroma.embedded import Embedded
from tercet_server.knowledge.chroma.remote import Remote
from tercet_server.knowledge.embedder import Vectors
from tercet_server.knowledge.index import CHANGES
from tercet_server.knowledge.passages import unpack
from tercet_server.knowledge.tables import passages, spaces, stale_collections
from tercet_server.storage.database import Database
from tercet_server.storage.schema import now

logger = logging.getLogger(__name__)

_BACKLOG = 64  # changes; fewer are not worth a call to Chroma
_ROUND = 256  # changes fed before progress is recorded and other spaces get their turn
_BATCH = 32  # vectors; embedded Chroma holds the interpreter lock while it adds them
_MAX_RESULTS = 16_384
_LEASE = timedelta(seconds=15)


class VectorIndex:
    def __init__(self, database: Database, store: Embedded | Remote, dimension: int) -> None:
        self._database, self._store, self._dimension = database, store, dimension
        self._open: dict[str, Collection] = {}
        self._opening = threading.RLock()
        self._behind: dict[tuple[str, str], None] = {}  # spaces to feed, in turn
        self._replica, self._wake, self._stopping = uuid.uuid4().hex, threading.Event(), False
        self._searches = ThreadPoolExecutor(16, "nearest")
        self._feeder = threading.Thread(target=self._run, name="feeder", daemon=True)
        self._feeder.start()

    @property
    def down(self) -> bool:
        return self._store.down

    def begin_nearest(
        self, space: Any, vector: Vectors, limit: int, among: Container[int]
    ) -> Future[tuple[list[int], int]]:
        return self._searches.submit(self.nearest, space, vector, limit, among)

    def nearest(self, space: Any, vector: Vectors, limit: int, among: Container[int]) -> tuple[list[int], int]:
        """The nearest passages in Chroma, and the change up to which it has them. Raises `Down`."""
        if space.size < COLLECTION_FROM:
            return [], 0
        try:
            collection = self._open.get(space.collection) or self._load(space, create=False)
            reached = collection.progress["reached"] if collection else 0
            self.notice(space)
            asked = limit * 3 // 2  # a passage may have several windows
            while collection and reached:
                numbers = collection.nearest(vector, asked)
                found = list(dict.fromkeys(number for number in numbers if number in among))
                if len(found) >= limit:
                    return found[:limit], reached
                if len(numbers) < asked or asked >= _MAX_RESULTS:
                    break  # it cannot reach enough of them, so SQL serves
                asked = min(asked * 4, _MAX_RESULTS)
        except Lost:
            self._forget(space.collection)
            self.notice(space)
        return [], 0

    def notice(self, space: Any) -> None:
        """Has the space fed, if its collection is far enough behind this row."""
        collection = self._open.get(space.collection)
        reached = collection.progress["reached"] if collection else 0
        if space.size >= COLLECTION_FROM and space.version - reached >= _BACKLOG:
            self._behind[space.tenant, space.id] = None
            self._wake.set()

    def preload(self, space: Any) -> None:
        with contextlib.suppress(Lost, Down):
            self._load(space, create=False)
        self.notice(space)

    def drop_stale(self) -> None:
        """What Chroma is too far down to drop stays on record, and the feeder tries again."""
        with self._database.read() as connection:
            names = connection.scalars(select(stale_collections.c.name)).all()
        with contextlib.suppress(Down):
            for name in names:
                self._drop(name)
                with self._database.write() as connection:
                    connection.execute(stale_collections.delete().filter_by(name=name))

    def close(self) -> None:
        self._stopping = True
        self._wake.set()
        self._feeder.join()
        self._searches.shutdown()
        for name in list(self._open):
            self._forget(name)

    def _load(self, space: Any, create: bool) -> Collection | None:
        with self._opening if isinstance(self._store, Embedded) else contextlib.nullcontext():
            if collection := self._open.get(space.collection):
                return collection
            while len(self._open) >= self._store.max_open:
                self._forget(min(list(self._open.values()), key=lambda held: held.used_at).name)
            if collection := self._store.open(space.collection, create):
                if not self._follows_sql(space, collection):
                    self._store.close(collection)
                    self._store.drop(space.collection)
                    raise Lost
                self._open[space.collection] = collection
            return collection

    def _follows_sql(self, space: Any, collection: Collection) -> bool:
        """False for a collection that is ahead of a database restored from a backup."""
        if not (reached := collection.progress["reached"]):
            return True
        last = select(passages.c.number).filter_by(tenant=space.tenant, note_id=collection.progress["last_note"])
        with self._database.read() as connection:
            return connection.execute(last.where(passages.c.change >= reached).limit(1)).first() is not None

    def _forget(self, name: str) -> None:
        with self._opening:
            if collection := self._open.pop(name, None):
                self._store.close(collection)

    def _drop(self, name: str) -> None:
        with self._opening if isinstance(self._store, Embedded) else contextlib.nullcontext():
            self._forget(name)
            self._store.drop(name)

    def _run(self) -> None:
        checked_at = 0.0
        while not self._stopping:
            try:
                if time.monotonic() - checked_at > (1 if self.down else 10):
                    checked_at = time.monotonic()
                    self._store.probe()
                    self.drop_stale()
                if self._behind and not self.down:
                    del self._behind[key := next(iter(self._behind.copy()))]
                    self._feed(*key)
                    continue
            except Exception as error:  # recall is right without the index, and asks again for what is behind
                if not isinstance(error, Lost | Down):
                    logger.error("Feeding the vector index failed: %s: %s", type(error).__name__, error)
                time.sleep(0.5)
            self._wake.wait(1)
            self._wake.clear()

    def _feed(self, tenant: str, space_id: str) -> None:
        space = self._space(tenant, space_id)
        if space is None:
            return
        try:
            if isinstance(self._store, Remote):
                self._open.pop(space.collection, None)  # another replica may have fed it further
            collection = self._load(space, create=True)
            if collection and collection.progress["removed"] > space.size:
                self._drop(space.collection)  # heavy churn leaves vectors unreachable
            elif collection and space.version - collection.progress["reached"] >= _BACKLOG:
                if not self._take_lease(space):
                    time.sleep(0.5)
                    return
                self._feed_round(space, collection)
        except Lost:
            self._forget(space.collection)
            raise
        latest = self._space(tenant, space_id)
        if latest is None or latest.collection != space.collection:
            self._drop(space.collection)  # an erasure discarded it during this round
        if latest:
            self.notice(latest)

    def _feed_round(self, space: Any, collection: Collection) -> None:
        reached = collection.progress["reached"]
        with self._database.read() as connection:
            span = {"tenant": space.tenant, "space_id": space.id, "after": reached, "until": space.version}
            rows = connection.execute(CHANGES.limit(_ROUND), span).all()
        added = [row for row in rows if row.vectors]
        # A passage that a broken round added past `reached` may stay, which costs nothing: hits are checked.
        removed = [row for row in rows if not row.vectors and row.number <= reached]
        vectors, ids = unpack((row.vectors for row in added), self._dimension), _ids(added)
        for start in range(0, len(ids), _BATCH):
            collection.add(ids[start : start + _BATCH], vectors[start : start + _BATCH])
            time.sleep(0.002)  # lets a waiting query in
        for batch in batched(_ids(removed), _BATCH * 4):
            collection.delete(batch)
        if rows:
            total_removed = collection.progress["removed"] + len(removed)
            collection.record(reached=rows[-1].change, last_note=rows[-1].note_id, removed=total_removed)

    def _space(self, tenant: str, space_id: str) -> Any:
        with self._database.read() as connection:
            return connection.execute(select(spaces).filter_by(tenant=tenant, id=space_id)).first()

    def _take_lease(self, space: Any) -> bool:
        if isinstance(self._store, Embedded):
            return True
        free = or_(spaces.c.lease_until.is_(None), spaces.c.lease_until < now(), spaces.c.lease_holder == self._replica)
        taking = spaces.update().filter_by(tenant=space.tenant, id=space.id).where(free)
        with self._database.write() as connection:
            taken = connection.execute(taking.values(lease_holder=self._replica, lease_until=now() + _LEASE))
            return taken.rowcount == 1


def _ids(rows: list[Any]) -> list[str]:
    return [f"{row.number}.{window}" for row in rows for window in range(row.windows)]
