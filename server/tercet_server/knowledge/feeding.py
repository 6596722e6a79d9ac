"""Copies vectors from SQL to Chroma in the background."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import batched

from sqlalchemy import Row, or_, select

from tercet_server.knowledge.chroma import removal
from tercet_server.knowledge.chroma.collection import (
    BATCH_VECTORS,
    Chroma,
    ChromaDown,
    Collection,
    CollectionLost,
    Progress,
)
from tercet_server.knowledge.passages import SHARED, PassageRow, changes_between, unpack
from tercet_server.knowledge.spaces import SpaceRow, space_by_id
from tercet_server.knowledge.tables import erased_vectors, passages, spaces, stale_collections
from tercet_server.storage.database import Database
from tercet_server.storage.schema import now

logger = logging.getLogger(__name__)

_MIN_BACKLOG = 64  # Fewer changes than this are not worth a call to Chroma.
_ROUND_CHANGES = 256  # After this many, progress is recorded and other spaces get their turn.
# Without this pause after each batch, a search that arrives meanwhile takes two to three times as long, because it must
# wait for the interpreter lock again and again. Nothing but speed depends on it.
_PAUSE_SECONDS = 0.002
_LEASE = timedelta(seconds=15)


def passage_number(vector_id: str) -> int:
    return int(vector_id.partition(".")[0])


def _vector_ids(rows: Iterable[PassageRow | Row[int, int]]) -> list[str]:
    return [f"{row.number}.{window}" for row in rows for window in range(row.windows)]


class Feeder:
    def __init__(self, database: Database, chroma: Chroma) -> None:
        self._database, self._chroma = database, chroma
        self._behind: dict[tuple[str, str], None] = {}  # the tenant and id of each space to feed, in turn
        self._replica, self._wake, self._stopping = uuid.uuid4().hex, threading.Event(), threading.Event()
        self._changing = threading.Lock()  # Without it, a round could add a vector that was erased since it was read.
        if not database.is_sqlite:  # A server with another data folder may have erased vectors that are in this one.
            self._drop_unused(or_with_erasures=True)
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

    def purge(self) -> None:
        """Destroys erased vectors and stale collections. If Chroma is down, they stay on record until it is back."""
        with self._database.read() as connection:
            stale = connection.scalars(select(stale_collections.c.name)).all()
            with_erased = connection.scalars(select(erased_vectors.c.collection).distinct()).all()
        with contextlib.suppress(ChromaDown):
            for name in stale:
                self._chroma.drop(name)
                with self._database.write() as connection:
                    connection.execute(stale_collections.delete().filter_by(name=name))
            for name in with_erased:
                with self._changing:
                    self._erase_vectors(name)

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
                    self.purge()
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

    def _erase_vectors(self, name: str) -> None:
        listed = select(erased_vectors.c.number, erased_vectors.c.windows).filter_by(collection=name)
        with self._database.read() as connection:
            rows = connection.execute(listed).all()
            erasures = connection.scalar(select(spaces.c.erasures).filter_by(collection=name)) or 0
        try:
            if rows and (collection := self._chroma.open(name, create=False)):
                removal.erase(collection, _vector_ids(rows))
                collection.record(collection.progress._replace(erasures=erasures))
        except CollectionLost:
            self._chroma.drop(name)  # It is damaged, and will be built again from SQL.
        done = erased_vectors.delete().filter_by(collection=name)
        for batch in batched(rows, 1000):
            with self._database.write() as connection:
                connection.execute(done.where(erased_vectors.c.number.in_([row.number for row in batch])))

    def _drop_unused(self, or_with_erasures: bool = False) -> None:
        """Drops those of this server's own collections that no space uses."""
        conditions = [spaces.c.erasures == 0] if or_with_erasures else []
        for names in batched(self._chroma.private_names(), 1000):
            with self._database.read() as connection:
                kept = select(spaces.c.collection).where(spaces.c.collection.in_(names), *conditions)
                used = set(connection.scalars(kept))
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
                with self._changing:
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
        if added := [row for row in rows if row.vectors]:
            ids = _vector_ids(added)
            vectors = unpack((row.vectors for row in added), len(ids))
            for start in range(0, len(ids), BATCH_VECTORS):
                collection.add(ids[start : start + BATCH_VECTORS], vectors[start : start + BATCH_VECTORS])
                self._stopping.wait(_PAUSE_SECONDS)
            if self._chroma.shared and (ended := self._ended_since(space, added)):
                removal.erase(collection, _vector_ids(ended))  # Another replica may have erased them just before.
        removed = [row for row in rows if row.terms is None]
        removal.remove(collection, _vector_ids(removed))
        if rows:
            held = sum(row.number <= progress.reached for row in removed)
            collection.record(Progress(rows[-1].change, rows[-1].note_id, progress.removed + held, progress.erasures))

    def _ended_since(self, space: SpaceRow, rows: Sequence[PassageRow]) -> Sequence[Row[int, int]]:
        these = select(passages.c.number, passages.c.windows).filter_by(tenant=space.tenant, space_id=space.id)
        ended = these.where(passages.c.number.in_([row.number for row in rows]), passages.c.terms.is_(None))
        with self._database.read() as connection:
            return connection.execute(ended).all()

    def _is_in_sql(self, space: SpaceRow, progress: Progress) -> bool:
        last = select(passages.c.number).filter_by(tenant=space.tenant, note_id=progress.last_note)
        with self._database.read() as connection:
            has_change = connection.execute(last.where(passages.c.change >= progress.reached).limit(1)).first()
            latest = space_by_id(connection, space.tenant, space.id)
        return bool(has_change and latest and latest.erasures >= progress.erasures)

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
