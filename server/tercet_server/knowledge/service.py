"""Long-term knowledge: what the handlers and the other zones call."""

import dataclasses
import logging
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, func, select

from tercet.errors import Conflict, InvalidInput, NotFound, PermissionDenied, TercetError
from tercet.notes import Draft, Hits, Note, Space, check
from tercet_server import checks
from tercet_server.access.caller import Caller
from tercet_server.context.sources import Passage, Recalled
from tercet_server.knowledge import catalogue, erasure, models, queries, tables, writing
from tercet_server.knowledge.changes import COLLECTION_FROM, Change, check_model, find_space
from tercet_server.knowledge.chroma import Embedded, Remote
from tercet_server.knowledge.duplicates import repeats
from tercet_server.knowledge.filters import NoteFilter, is_live
from tercet_server.knowledge.index import Indexes
from tercet_server.knowledge.search import Search
from tercet_server.knowledge.tables import notes
from tercet_server.knowledge.vectors import VectorIndex
from tercet_server.settings import Settings
from tercet_server.storage.database import Database
from tercet_server.storage.pages import Page
from tercet_server.storage.retries import Retry

logger = logging.getLogger(__name__)

MIN_RELEVANCE = 0.35  # for a place in a context
MAX_SPACES, MAX_HITS = 32, 200

_NO_RETRY, _NO_FILTER = Retry("", "", ""), NoteFilter()


@dataclass(frozen=True)
class NoteChange:
    text: str | None
    source: str | None
    metadata: Any
    expires_at: datetime | None
    permanent: bool

    def applied_to(self, note: Note) -> Draft:
        if self.permanent and self.expires_at:
            raise InvalidInput("An update cannot both set an expiry and make the note permanent.")
        check(Draft(note.text, metadata=self.metadata))
        removed = {name for name, value in (self.metadata or {}).items() if value is None}
        return dataclasses.replace(
            note.draft(),
            text=note.text if self.text is None else self.text,
            source=note.source if self.source is None else self.source,
            metadata={k: v for k, v in (note.metadata | (self.metadata or {})).items() if k not in removed},
            expires_at=None if self.permanent else self.expires_at or note.expires_at,
            time=note.time if self.text in (None, note.text) else None,
        )


class Knowledge:
    erase = staticmethod(erasure.erase)

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._embedder = database, models.load(settings.model)
        foreign = select(tables.spaces).where(tables.spaces.c.model != self._embedder.card.fingerprint).limit(1)
        with database.read() as connection:
            for space in connection.execute(foreign):
                check_model(space, self._embedder.card)
        store = Remote(settings.chroma) if settings.chroma else Embedded(settings.data / "chroma")
        self._indexes = Indexes(database, self._embedder.dimension)
        self._vectors = VectorIndex(database, store, self._embedder.dimension)
        self._search = Search(database, self._embedder, self._indexes, self._vectors)
        self._preloading = threading.Thread(target=self._preload, name="preload", daemon=True)
        self._preloading.start()

    def for_context(
        self,
        caller: Caller,
        spaces: Sequence[str],
        query: Sequence[str],
        *,
        implicit: bool,
        limit: int,
        shown: Mapping[str, str],
    ) -> Recalled:
        """`query` is the caller's one text or, if `implicit`, the newest message, the open step and the goal.

        `shown` maps the id of each note in the context to its passage. Spaces closed to the caller are skipped.
        Shown notes count towards `limit` where they are among the best, so a repeated query adds nothing.
        """
        names = [name for name in spaces if caller.may_use(name)]
        if not (names and limit > 0 and any(map(str.strip, query))):
            return Recalled()
        if not (rows := self._search.spaces(caller.tenant, names)):
            return Recalled()
        asked = queries.implicit(self._embedder, query) if implicit else queries.explicit(self._embedder, query[0])
        matches, degraded = self._search.matches(rows, asked, limit, _NO_FILTER)
        relevant = [match for match in matches if match.relevance >= MIN_RELEVANCE][: 2 * limit]
        hits = {hit.id: hit for hit in self._search.hits([match for match in relevant if match.note_id not in shown])}
        passages, seen, places = [], list(shown.values()), limit
        for match in relevant:
            if places and match.note_id in shown:
                places -= 1
            elif places and (hit := hits.get(match.note_id)) and not repeats(hit.text, seen):
                passages.append(Passage(hit.id, hit.text, hit.source or hit.author, hit.time, hit.score))
                seen.append(hit.text)
                places -= 1
        return Recalled(tuple(passages), frozenset(m.note_id for m in relevant if m.note_id in shown), degraded)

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
        if not (rows := self._search.spaces(caller.tenant, [_granted(caller, name) for name in spaces])):
            return Hits()
        matches, degraded = self._search.matches(rows, queries.explicit(self._embedder, query), limit, where)
        return Hits(self._search.hits([m for m in matches if m.relevance >= min_relevance][:limit]), degraded)

    def remember(self, caller: Caller, space: str, drafts: Sequence[Draft], retry: Retry = _NO_RETRY) -> list[str]:
        """Embeds and then writes, so hold no connection."""
        return self._write(caller, _granted(caller, space), drafts, retry)

    def get(self, caller: Caller, id: str) -> Note:
        with self._database.read() as connection:
            return catalogue.get(connection, caller, id)

    def notes(
        self, caller: Caller, space: str, where: NoteFilter, include_ended: bool, page: Page
    ) -> tuple[list[Note], str]:
        with self._database.read() as connection:
            which = _scope(connection, caller, space, where)
            return catalogue.page(connection, caller.tenant, which if include_ended else [*which, is_live()], page)

    def versions(self, caller: Caller, id: str, page: Page) -> tuple[list[Note], str]:
        with self._database.read() as connection:
            which = catalogue.versions_of(catalogue.find(connection, caller, id))
            return catalogue.page(connection, caller.tenant, which, page)

    def count(self, caller: Caller, space: str, where: NoteFilter) -> int:
        with self._database.read() as connection:
            which = _scope(connection, caller, space, where)
            return connection.execute(select(func.count()).where(*which, is_live())).scalar_one()

    def spaces(self, caller: Caller, page: Page) -> tuple[list[Space], str]:
        with self._database.read() as connection:
            return catalogue.space_page(connection, caller, page)

    def update(self, caller: Caller, id: str, change: NoteChange, retry: Retry) -> Note:
        with self._database.read() as connection:
            ids, note = retry.first_result(connection), catalogue.get(connection, caller, id)
        if ids is None and note.state != "live":
            raise Conflict(f"The note is {note.state}; update its newest version, or remember it again.")
        return self.get(caller, (ids or self._write(caller, note.space, [change.applied_to(note)], retry, [id]))[0])

    def update_where(self, caller: Caller, space: str, where: NoteFilter, change: NoteChange, retry: Retry) -> int:
        if change.text is not None:
            raise InvalidInput("An update by filter cannot set the text.")
        with self._database.read() as connection:
            if (changed := retry.first_result(connection)) is not None:
                return int(changed)
            which = _scope(connection, caller, space, where)
            if (row := find_space(connection, caller.tenant, space)) is None:
                return 0
        which += [is_live(), notes.c.number <= row.version]  # not the versions that this call makes
        changed, token = 0, None
        while token != "":
            with self._database.read() as connection:
                page = Page(writing.MAX_CALL_NOTES, token or "")
                found, token = catalogue.page(connection, caller.tenant, which, page, writing.MAX_CALL_BYTES)
            if older := [note.id for note in found]:
                newer = self._write(caller, space, [change.applied_to(note) for note in found], _NO_RETRY, older)
                changed += len(set(newer) - set(older))
        with self._database.write() as connection:
            retry.record(connection, row.id, changed)
        return changed

    def forget(self, caller: Caller, id: str | None, space: str | None, where: NoteFilter, retry: Retry) -> int:
        if (id is None) == (space is None) or (id is not None and where):
            raise InvalidInput("Say what to forget: one note's id, or a space with an optional filter.")
        if "" in (where.source_prefix, id) or where.metadata == {}:
            raise InvalidInput("An empty condition would forget every note; give it a value, or leave it out.")
        with self._database.write() as connection:
            if id is not None:
                space, where = catalogue.find(connection, caller, id).space, NoteFilter(ids=(id,))
            which = _scope(connection, caller, space or "", where)
            if (row := find_space(connection, caller.tenant, space or "")) is None:
                return 0
            change = Change(connection, caller.tenant, row.id)
            if (count := retry.first_result(connection)) is not None:
                return int(count)
            change.expire()
            count = change.end(and_(*which), "forgotten", caller.agent)
            retry.record(connection, row.id, count)
            row = change.save()
        self._vectors.notice(row)
        return count

    def purge(self) -> None:
        """After an erasure's commit, removes what the indexes and SQLite's log still hold of it."""
        self._vectors.drop_stale()
        if self._database.is_sqlite:
            with self._database.read() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def ready(self) -> bool:
        """False while Chroma is down. Recall then goes on with keywords."""
        return not self._vectors.down

    def close(self) -> None:
        self._preloading.join()
        self._vectors.close()
        self._embedder.close()

    def _write(
        self, caller: Caller, space: str, drafts: Sequence[Draft], retry: Retry, replacing: Sequence[str] = ()
    ) -> list[str]:
        ids, row = writing.write(self._database, self._embedder, caller, space, drafts, retry, replacing)
        if row:
            self._vectors.notice(row)
            if row.size >= COLLECTION_FROM and len(drafts) > 1:
                self._indexes.of(row)  # a bulk load pays for its own indexing, so that no turn does
        return ids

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


def _granted(caller: Caller, space: str) -> str:
    if not caller.may_use(checks.name(space, "A space's name")):
        raise PermissionDenied(f"This token was not granted the space {space!r}.")
    return space


def _scope(connection: Connection, caller: Caller, space: str, where: NoteFilter) -> list[ColumnElement[bool]]:
    row = find_space(connection, caller.tenant, _granted(caller, space))
    return where.conditions(caller.tenant, row.id if row else "")
