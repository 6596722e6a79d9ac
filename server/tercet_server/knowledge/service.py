"""Long-term knowledge as the handlers and the other zones see it: keeping, recall, and the indexes' life."""

import logging
import threading
from collections.abc import Collection, Sequence
from dataclasses import replace

from tercet.errors import InvalidInput, NotFound, TercetError
from tercet.notes import Hits, NoteHit
from tercet_server.access.caller import Caller
from tercet_server.context.sources import Passage, Recalled
from tercet_server.knowledge import capture, catalogue, erasure
from tercet_server.knowledge.backfill import Backfill
from tercet_server.knowledge.capture import Capture, CapturedMessage
from tercet_server.knowledge.chroma.collection import Chroma
from tercet_server.knowledge.chroma.embedded import EmbeddedChroma
from tercet_server.knowledge.chroma.remote import RemoteChroma
from tercet_server.knowledge.dates import Period
from tercet_server.knowledge.feeding import Feeder
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.knowledge.index import IndexCache
from tercet_server.knowledge.passages import SHARED
from tercet_server.knowledge.queries import Prompt, QueryReader
from tercet_server.knowledge.recalling import choose, passage_of
from tercet_server.knowledge.scope import Scope
from tercet_server.knowledge.search import ReadMatch, Search
from tercet_server.knowledge.spaces import MIN_COLLECTION_PASSAGES, SPACE_ROWS, SpaceRow, granted
from tercet_server.knowledge.store import NoteStore
from tercet_server.knowledge.tables import NoteState, spaces
from tercet_server.knowledge.terms import forget_words
from tercet_server.knowledge.vectors import VectorSearch
from tercet_server.models.embedder import Embedder
from tercet_server.models.reranker import Reranker
from tercet_server.runtime.settings import Settings
from tercet_server.storage.database import Database

logger = logging.getLogger(__name__)

MAX_SPACES, MAX_HITS = 32, 200

_TOOL_NOTES = 5
_NO_FILTER = NoteFilter()


class Knowledge(NoteStore):
    erase = staticmethod(erasure.erase)
    forget_captured = staticmethod(capture.forget_captured)

    def __init__(
        self, database: Database, settings: Settings, embedder: Embedder, reranker: Reranker | None = None
    ) -> None:
        if embedder.loaded:
            _check_stored_model(database, embedder)
        self._chroma: Chroma = (
            RemoteChroma(settings.chroma) if settings.chroma else EmbeddedChroma(settings.data / "chroma")
        )
        super().__init__(database, embedder, IndexCache(database), Feeder(database, self._chroma))
        self._vectors = VectorSearch(self._chroma, self._feeder)
        self._search = Search(database, embedder, self._indexes, self._vectors, reranker)
        self._queries = QueryReader(embedder)
        self._backfill = Backfill(database, embedder, self._feeder.notice)
        self._preloading = threading.Thread(target=self._preload, name="preload", daemon=True)
        self._preloading.start()

    def for_context(
        self,
        caller: Caller,
        scope: Scope,
        asked: Prompt | str,
        limit: int,
        floor: float | None = None,
        shown: Collection[str] = (),
    ) -> Recalled:
        """The pinned notes, and those relevant to a caller's own query or to what is new in a session.

        Spaces that are closed to the caller are skipped.
        """
        names = scope.spaces_for(caller)
        rows = self._search.spaces(caller.tenant, names)
        missing = tuple(sorted(set(names) - {row.name for row in rows}))
        recalled = Recalled(searched=isinstance(asked, str))  # A blank query says that no note is relevant.
        if limit and (asked.strip() if isinstance(asked, str) else asked.message.strip() or asked.topics):
            selections = self._search.selections(rows, scope, _NO_FILTER)
            if selections and (query := self._queries.read(asked)):
                recalled = choose(self._search, selections, query, limit, floor, shown)
        return replace(recalled, pinned=self.pinned(caller, scope) if rows else (), missing_spaces=missing)

    def for_tool(self, caller: Caller, scope: Scope, text: str, floor: float | None, period: Period | None) -> Recalled:
        """The answer to a model's own search. With a period, it has the best notes from then, however poor."""
        rows = self._search.spaces(caller.tenant, scope.spaces_for(caller))
        selections = self._search.selections(rows, scope, _NO_FILTER)
        if period:
            selections, floor = [selection.within(period) for selection in selections], floor or 0
        if not (selections and text.strip()):
            return Recalled()
        return choose(self._search, selections, self._queries.of_text(text), _TOOL_NOTES, floor, ())

    def pinned(self, caller: Caller, scope: Scope) -> tuple[Passage, ...]:
        """The whole text of the pinned notes with no subject or the scope's own, oldest first. It needs no model."""
        with self._database.read() as connection:
            stored = catalogue.pinned(connection, caller.tenant, scope.spaces_for(caller), scope.subject)
        return tuple(map(passage_of, stored))

    def withdrawn(self, caller: Caller, scope: Scope, note_ids: Collection[str]) -> set[str]:
        """Those of the notes that have ended, were erased, or lie outside the scope."""
        if not note_ids:
            return set()
        with self._database.read() as connection:
            live = catalogue.live_notes(connection, caller.tenant, note_ids)
        return set(note_ids) - {id for id, space, subject in live if scope.admits(caller, space, subject)}

    def read(self, caller: Caller, scope: Scope, note_id: str) -> str:
        """A live note's whole text. Raises NotFound outside the scope."""
        note = self.get(caller, note_id)
        if note.state != NoteState.LIVE or not scope.admits(caller, note.space, note.subject):
            raise NotFound(f"There is no note {note_id[:40]!r}.")
        return note.text

    def captured_id(self, caller: Caller, session_id: str, number: int) -> str | None:
        """The id of the live note that was captured from this message, if there is one. It checks no scope."""
        with self._database.read() as connection:
            return capture.captured_id(connection, caller.tenant, session_id, number)

    def prepare_capture(
        self, caller: Caller, space: str, subject: str | None, session_id: str, messages: Sequence[CapturedMessage]
    ) -> Capture:
        """Call this before the transaction, and the result's `store` inside it."""
        return Capture(caller, space, subject, session_id, messages, self.embedder.info, self._backfill.wake)

    def recall(
        self,
        caller: Caller,
        spaces: Sequence[str],
        query: str,
        limit: int = 10,
        where: NoteFilter = _NO_FILTER,
        min_relevance: float = 0,
        with_neighbours: bool = False,
    ) -> Hits:
        """The application's own search, which sees every subject's notes unless `where` names one."""
        if not 0 < len(spaces) <= MAX_SPACES:
            raise InvalidInput(f"Name the space to search, or up to {MAX_SPACES} of them.")
        if not query.strip():
            raise InvalidInput("The query is blank; to see a space's notes, list them.")
        if not (0 < limit <= MAX_HITS and 0 <= min_relevance <= 1):
            raise InvalidInput(f"limit must be 1 to {MAX_HITS}, and min_relevance 0 to 1.")
        where.conditions(caller.tenant, "")  # A bad filter is refused also where the space is empty.
        scope = Scope([granted(caller, name) for name in spaces], all_subjects=True)
        rows = self._search.spaces(caller.tenant, scope.spaces)
        missing = sorted(set(spaces) - {row.name for row in rows})
        if not (selections := self._search.selections(rows, scope, where)):
            return Hits(missing_spaces=missing)
        matches, degraded = self._search.find(selections, self._queries.of_text(query), limit)
        best = [match for match in matches if match.relevance >= min_relevance][:limit]
        return Hits(map(_hit, self._search.read_matches(best, with_neighbours)), degraded, missing)

    def purge(self) -> None:
        """After an erasure's commit, removes what the indexes and SQLite's files still hold of it."""
        self._indexes.drop_erased()
        forget_words()
        self._feeder.purge()
        self._database.scrub()

    def ready(self) -> bool:
        """False while Chroma is down. Recall then goes on with keywords."""
        return not self._chroma.down

    def close(self) -> None:
        self._preloading.join()
        self._backfill.close()
        self._feeder.close()
        self._chroma.close_all()

    def _preload(self) -> None:
        """The largest spaces take longest to open, so they do not wait for their first recall."""
        if not self.embedder.loaded:
            return
        size = spaces.c.shared_size
        try:
            with self._database.read() as connection:
                largest = SPACE_ROWS.where(size >= MIN_COLLECTION_PASSAGES).order_by(size.desc()).limit(4)
                rows = [SpaceRow(*row) for row in connection.execute(largest)]
            if rows:
                self._queries.calibration()
            for space in rows:
                self._indexes.get(space, SHARED).outliers()
                self._feeder.preload(space)
        except TercetError as error:
            logger.warning("The indexes were not loaded ahead of use: %s", error)


def _check_stored_model(database: Database, embedder: Embedder) -> None:
    foreign = SPACE_ROWS.where(spaces.c.model != embedder.info.fingerprint).limit(1)
    with database.read() as connection:
        for row in connection.execute(foreign):
            SpaceRow(*row).check_model(embedder.info)


def _hit(found: ReadMatch) -> NoteHit:
    match, stored, before, after = found
    return NoteHit(
        id=stored.id,
        space=match.space.name,
        text=stored.text,
        score=match.score,
        relevance=match.relevance,
        key=stored.key,
        source=stored.source,
        metadata=stored.metadata,
        author=stored.author,
        time=stored.time,
        subject=stored.subject,
        before=before.text if before else None,
        after=after.text if after else None,
    )
