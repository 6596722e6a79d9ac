"""Copies vectors from SQL to Chroma in the background."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Iterable
from datetime import timedelta
from itertools import batched

from sqlalchemy import or_, select

from tercet_server.knowledge.chroma.collection import Chroma, ChromaDown, Collection, CollectionLost, Progress
from tercet_server.knowledge.passages import SHARED, PassageRow, changes_between, unpack
from tercet_server.knowledge.spaces import SpaceRow, space_by_id
from tercet_server.knowledge.tables import passages, spaces, stale_collections
from tercet_server.storage.database import Database
from tercet_server.storage.schema import now

logger = logging.getLogger(__name__)

_MIN_BACKLOG = 64  # Fewer changes than this are not worth a call to Chroma.
_ROUND_CHANGES = 256  # After this many, progress is recorded and other spaces get their turn.
_BATCH_VECTORS = 32  # Embedded Chroma holds the interpreter lock while it adds a batch.
# Without this pause after each batch, a search that arrives meanwhile takes two to three times as long, because it must
# wait for the interpreter lock again and again. Nothing but speed depends on it.
_PAUSE_SECONDS = 0.002
_LEASE = timedelta(seconds=15)


def passage_number(vector_id: str) -> int:
    return int(vector_id.partition(".")[0])


def _vector_ids(rows: Iterable[PassageRow]) -> list[str]:
    return [f"{row.number}.{window}" for row in rows for window in range(row.windows)]


class Feeder:
    def __init__(self, database: Database, chroma: Chroma) -> None:
        self._database, self._chroma = database, chroma
        self._behind: dict[tuple[str, str], None] = {}  # the tenant and id of each space to feed, in turn
        self._replica, self._wake, self._stopping = uuid.uuid4().hex, threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="feeder", daemon=True)
        self._thread.start()

    def notice(self, space: SpaceRow) -> None:
        """Queues the space for feeding, if its collection is far enough behind this row."""
        collection = self._chroma.opened(space.collection)
        reached = collection.progress.reached if collection else 0
        if space.uses_chroma and space.shared_version - reached >= _MIN_BACKLOG:
            self._behind[space.tenant, space.id] = None
            self._wake.set()

    def open(self, space: SpaceRow, create: bool) -> Collection | None:
        """Opens the space's collection. One that is ahead of a database restored from a backup is dropped."""
        collection = self._chroma.open(space.collection, create)
        if collection and collection.progress.reached and not self._is_in_sql(space, collection.progress):
            self._chroma.drop(space.collection)
            raise CollectionLost
        return collection

    def preload(self, space: SpaceRow) -> None:
        with contextlib.suppress(CollectionLost, ChromaDown):
            self.open(space, create=False)
        self.notice(space)

    def drop_stale(self) -> None:
        """If Chroma is down, the stale collections stay on record and are dropped when it is back."""
        with self._database.read() as connection:
            names = connection.scalars(select(stale_collections.c.name)).all()
        with contextlib.suppress(ChromaDown):
            for name in names:
                self._chroma.drop(name)
                with self._database.write() as connection:
                    connection.execute(stale_collections.delete().filter_by(name=name))

    def close(self) -> None:
        self._stopping.set()
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        probed_at = 0.0
        while not self._stopping.is_set():
            try:
                if time.monotonic() - probed_at > (1 if self._chroma.down else 10):
                    probed_at = time.monotonic()
                    self._chroma.probe()
                    self.drop_stale()
                    self._drop_unused()
                if self._behind and not self._chroma.down:
                    del self._behind[key := next(iter(self._behind.copy()))]
                    self._feed(*key)
                    continue
            except Exception as error:  # Recall is right without Chroma, and queues a space again if it is behind.
                if not isinstance(error, CollectionLost | ChromaDown):
                    logger.error("Feeding the vector index failed: %s: %s", type(error).__name__, error)
                self._stopping.wait(0.5)
            self._wake.wait(1)
            self._wake.clear()

    def _drop_unused(self) -> None:
        """A server with another data folder may have erased notes whose vectors are in this one."""
        for names in batched(self._chroma.private_names(), 1000):
            with self._database.read() as connection:
                used = set(connection.scalars(select(spaces.c.collection).where(spaces.c.collection.in_(names))))
            for name in set(names) - used:
                self._chroma.drop(name)

    def _feed(self, tenant: str, space_id: str) -> None:
        if (space := self._space(tenant, space_id)) is None:
            return
        try:
            collection = self.open(space, create=True)
            if collection and collection.progress.removed > space.shared_size:
                self._chroma.drop(space.collection)  # Heavy churn leaves vectors unreachable, so it starts afresh.
            elif collection and space.shared_version - collection.progress.reached >= _MIN_BACKLOG:
                if self._chroma.shared and not self._take_lease(space):
                    self._stopping.wait(0.5)
                    return
                self._feed_round(space, collection)
        except CollectionLost:
            self._chroma.close(space.collection)
            raise
        latest = self._space(tenant, space_id)
        if latest is None or latest.collection != space.collection:
            self._chroma.drop(space.collection)  # An erasure discarded it during this round.
        if latest:
            self.notice(latest)

    def _feed_round(self, space: SpaceRow, collection: Collection) -> None:
        progress = collection.progress
        with self._database.read() as connection:
            rows = changes_between(connection, space, SHARED, progress.reached, _ROUND_CHANGES)
        # A passage that a broken round added past `reached` may stay. That is harmless, because hits are checked.
        removed = [row for row in rows if row.terms is None and row.number <= progress.reached]
        if added := [row for row in rows if row.vectors]:
            ids = _vector_ids(added)
            vectors = unpack((row.vectors for row in added), len(ids))
            for start in range(0, len(ids), _BATCH_VECTORS):
                collection.add(ids[start : start + _BATCH_VECTORS], vectors[start : start + _BATCH_VECTORS])
                self._stopping.wait(_PAUSE_SECONDS)
        for batch in batched(_vector_ids(removed), _BATCH_VECTORS * 4):
            collection.delete(batch)
        if rows:
            collection.record(Progress(rows[-1].change, rows[-1].note_id, progress.removed + len(removed)))

    def _is_in_sql(self, space: SpaceRow, progress: Progress) -> bool:
        last = select(passages.c.number).filter_by(tenant=space.tenant, note_id=progress.last_note)
        with self._database.read() as connection:
            return connection.execute(last.where(passages.c.change >= progress.reached).limit(1)).first() is not None

    def _space(self, tenant: str, space_id: str) -> SpaceRow | None:
        with self._database.read() as connection:
            return space_by_id(connection, tenant, space_id)

    def _take_lease(self, space: SpaceRow) -> bool:
        """Only one replica at a time feeds a space."""
        free = or_(spaces.c.lease_until.is_(None), spaces.c.lease_until < now(), spaces.c.lease_holder == self._replica)
        taking = spaces.update().filter_by(tenant=space.tenant, id=space.id).where(free)
        with self._database.write() as connection:
            taken = connection.execute(taking.values(lease_holder=self._replica, lease_until=now() + _LEASE))
            return taken.rowcount == 1
