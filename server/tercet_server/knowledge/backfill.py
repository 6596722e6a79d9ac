"""Embeds, in the background, the passages that were stored without vectors.

The queue is the table `passages` itself, so a crash loses nothing and any replica can do the work.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable

from sqlalchemy import select

from tercet.errors import TercetError
from tercet_server.knowledge.changes import SpaceWrite
from tercet_server.knowledge.filters import LACKS_VECTORS
from tercet_server.knowledge.passages import TEXT, WITH_TEXT, embed_passages
from tercet_server.knowledge.spaces import SpaceRow
from tercet_server.knowledge.tables import passages
from tercet_server.models.embedder import Embedder
from tercet_server.storage.database import Database

logger = logging.getLogger(__name__)

_BATCH_PASSAGES = 32
_POLL_SECONDS = 2
_COMMIT_SECONDS = 0.05  # `wake` is called inside a transaction, which needs a moment to commit.
_WAITING = (
    select(passages.c.tenant, passages.c.space_id, passages.c.number, TEXT)
    .select_from(WITH_TEXT)
    .where(LACKS_VECTORS)
    .order_by(passages.c.number)
    .limit(_BATCH_PASSAGES)
)


class Backfill:
    def __init__(self, database: Database, embedder: Embedder, on_change: Callable[[SpaceRow], None]) -> None:
        self._database, self._embedder, self._on_change = database, embedder, on_change
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="backfill", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def close(self) -> None:
        self._stopping.set()
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                if self._embed_batch():
                    continue
            except Exception as error:
                expected = isinstance(error, TercetError)
                logger.warning(
                    "Captured text was not embedded, and will be tried again: %s", error, exc_info=not expected
                )
                self._stopping.wait(5 * _POLL_SECONDS)
            self._wake.wait(_POLL_SECONDS)
            self._wake.clear()
            self._stopping.wait(_COMMIT_SECONDS)

    def _embed_batch(self) -> bool:
        """False if nothing was waiting."""
        with self._database.read() as connection:
            rows = connection.execute(_WAITING).all()
        if not rows:
            return False
        by_space: dict[tuple[str, str], dict[int, tuple[int, bytes]]] = defaultdict(dict)
        embedded = embed_passages(self._embedder, [bytes(row.text).decode() for row in rows])
        for row, vectors in zip(rows, embedded, strict=True):
            by_space[row.tenant, row.space_id][row.number] = vectors
        for (tenant, space_id), of_space in by_space.items():
            with self._database.write() as connection:
                write = SpaceWrite(connection, tenant, space_id)
                write.space.check_model(self._embedder.info)
                write.add_vectors(of_space)
                space = write.save()
            self._on_change(space)
        return True
