"""Long-term knowledge as the handlers and the other zones see it: keeping, recall, and the indexes' life."""

import logging
import threading
from collections.abc import Collection, Sequence

from sqlalchemy import select

from tercet.errors import InvalidInput, NotFound, TercetError
from tercet.notes import Hits
from tercet_server.access.caller import Caller
from tercet_server.knowledge import catalogue, duplicates, erasure, models, queries, tables
from tercet_server.knowledge.changes import COLLECTION_FROM, check_model
from tercet_server.knowledge.chroma.embedded import Embedded
from tercet_server.knowledge.chroma.remote import Remote
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.knowledge.index import Indexes
from tercet_server.knowledge.recalling import Recall
from tercet_server.knowledge.search import Search
from tercet_server.knowledge.store import NoteStore, granted
from tercet_server.knowledge.vectors import VectorIndex
from tercet_server.runtime.settings import Settings
from tercet_server.storage.database import Database

logger = logging.getLogger(__name__)

MAX_SPACES, MAX_HITS = 32, 200

_NO_FILTER = NoteFilter()


class Knowledge(NoteStore):
    erase = staticmethod(erasure.erase)

    def __init__(self, database: Database, settings: Settings) -> None:
        embedder = models.load(settings.model)
        foreign = select(tables.spaces).where(tables.spaces.c.model != embedder.card.fingerprint).limit(1)
        with database.read() as connection:
            for space in connection.execute(foreign):
                check_model(space, embedder.card)
        store = Remote(settings.chroma) if settings.chroma else Embedded(settings.data / "chroma")
        vectors = VectorIndex(database, store, embedder.dimension)
        super().__init__(database, embedder, Indexes(database, embedder.dimension), vectors)
        self._search = Search(database, self._embedder, self._indexes, self._vectors)
        self._preloading = threading.Thread(target=self._preload, name="preload", daemon=True)
        self._preloading.start()

    def begin_recall(
        self, caller: Caller, spaces: Sequence[str], query: Sequence[str], *, implicit: bool, limit: int
    ) -> Recall | None:
        """`query` is the caller's one text or, if `implicit`, the newest message, the open step and the goal.

        Spaces closed to the caller are skipped. None if there is nothing to search, or nothing to search for.
        """
        names = [name for name in spaces if caller.may_use(name)]
        if not (names and any(map(str.strip, query)) and (rows := self._search.spaces(caller.tenant, names))):
            return None
        asked = queries.implicit(self._embedder, *query) if implicit else queries.explicit(self._embedder, query[0])
        return Recall(self._search, self._search.begin(rows, asked, limit, None), limit)

    def withdrawn(self, caller: Caller, spaces: Sequence[str], note_ids: Collection[str]) -> set[str]:
        """Those of the notes that have ended, were erased, or lie outside the spaces open to the caller."""
        if not note_ids:
            return set()
        with self._database.read() as connection:
            live = catalogue.live_spaces(connection, caller.tenant, note_ids)
        return {id for id in note_ids if id not in live or live[id] not in spaces or not caller.may_use(live[id])}

    def read(self, caller: Caller, spaces: Sequence[str] | None, note_id: str) -> str:
        """A live note's whole text. Its id starts with `note_`. Raises NotFound outside `spaces`."""
        note = self.get(caller, note_id)
        if note.state != "live" or (spaces is not None and note.space not in spaces):
            raise NotFound(f"There is no note {note_id[:40]!r}.")
        return note.text

    def recall(
        self,
        caller: Caller,
        spaces: Sequence[str],
        query: str,
        limit: int = 10,
        where: NoteFilter = _NO_FILTER,
        min_relevance: float = 0,
    ) -> Hits:
        if not 0 < len(spaces) <= MAX_SPACES:
            raise InvalidInput(f"Name the space to search, or up to {MAX_SPACES} of them.")
        if not query.strip():
            raise InvalidInput("The query is blank; to see a space's notes, list them.")
        if not (0 < limit <= MAX_HITS and 0 <= min_relevance <= 1):
            raise InvalidInput(f"limit must be 1 to {MAX_HITS}, and min_relevance 0 to 1.")
        where.conditions(caller.tenant, "")  # a bad filter is refused also where the space is empty
        if not (rows := self._search.spaces(caller.tenant, [granted(caller, name) for name in spaces])):
            return Hits()
        begun = self._search.begin(rows, queries.explicit(self._embedder, query), limit, where)
        matches, degraded = self._search.finish(begun)
        return Hits(self._search.hits([m for m in matches if m.relevance >= min_relevance][:limit]), degraded)

    def purge(self) -> None:
        """After an erasure's commit, removes what the indexes and SQLite's files still hold of it."""
        self._indexes.drop_erased()
        duplicates.forget_cached()
        queries.forget_cached()
        self._vectors.drop_stale()
        self._database.scrub()

    def ready(self) -> bool:
        """False while Chroma is down. Recall then goes on with keywords."""
        return not self._vectors.down

    def close(self) -> None:
        self._preloading.join()
        self._vectors.close()
        self._embedder.close()

    def _preload(self) -> None:
        """The largest spaces take longest to open, so they do not wait for their first recall."""
        size = tables.spaces.c.size
        try:
            with self._database.read() as connection:
                largest = select(tables.spaces).where(size >= COLLECTION_FROM).order_by(size.desc()).limit(4)
                rows = connection.execute(largest).all()
            for space in rows:
                self._indexes.of(space)
                self._vectors.preload(space)
        except TercetError as error:
            logger.warning("The indexes were not loaded ahead of use: %s", error)
