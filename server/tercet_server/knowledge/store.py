"""Keeps notes for a caller: remember, list, update and forget."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, func, select

from tercet.errors import Conflict, InvalidInput
from tercet.notes import Draft, Note, Space, check
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import NO_KEY, IdempotencyKey
from tercet_server.knowledge import catalogue, writing
from tercet_server.knowledge.changes import SpaceWrite
from tercet_server.knowledge.feeding import Feeder
from tercet_server.knowledge.filters import NoteFilter, is_live
from tercet_server.knowledge.index import IndexCache
from tercet_server.knowledge.passages import SHARED
from tercet_server.knowledge.spaces import find_space, granted
from tercet_server.knowledge.tables import NoteState, notes
from tercet_server.models.embedder import Embedder
from tercet_server.storage.database import Database
from tercet_server.storage.pages import Page

_UPDATE_NOTES, _UPDATE_BYTES = 100, 300_000  # a batch fits one write even if each note gains all the metadata it may


@dataclass(frozen=True)
class NoteChange:
    text: str | None
    source: str | None
    metadata: Any
    expires_at: datetime | None
    permanent: bool
    pinned: bool | None = None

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
            pinned=note.pinned if self.pinned is None else self.pinned,
            time=note.time if self.text in (None, note.text) else None,
        )


class NoteStore:
    def __init__(self, database: Database, embedder: Embedder, indexes: IndexCache, feeder: Feeder) -> None:
        self._database, self.embedder, self._indexes, self._feeder = database, embedder, indexes, feeder

    def remember(
        self, caller: Caller, space: str, drafts: Sequence[Draft], idempotency: IdempotencyKey = NO_KEY
    ) -> list[str]:
        """It embeds before it writes, so the caller must hold no connection."""
        return self._write(caller, granted(caller, space), drafts, idempotency)

    def get(self, caller: Caller, id: str) -> Note:
        with self._database.read() as connection:
            return catalogue.get(connection, caller, id)

    def notes(
        self, caller: Caller, space: str, where: NoteFilter, include_ended: bool, page: Page
    ) -> tuple[list[Note], str]:
        with self._database.read() as connection:
            which = _conditions(connection, caller, space, where)
            return catalogue.page(connection, caller.tenant, which if include_ended else [*which, is_live()], page)

    def versions(self, caller: Caller, id: str, page: Page) -> tuple[list[Note], str]:
        with self._database.read() as connection:
            which = catalogue.versions_of(catalogue.find(connection, caller, id))
            return catalogue.page(connection, caller.tenant, which, page)

    def count(self, caller: Caller, space: str, where: NoteFilter) -> int:
        with self._database.read() as connection:
            which = _conditions(connection, caller, space, where)
            return connection.execute(select(func.count()).where(*which, is_live())).scalar_one()

    def spaces(self, caller: Caller, page: Page) -> tuple[list[Space], str]:
        with self._database.read() as connection:
            return catalogue.space_page(connection, caller, page)

    def update(self, caller: Caller, id: str, change: NoteChange, idempotency: IdempotencyKey) -> Note:
        with self._database.read() as connection:
            ids, note = idempotency.first_result(connection), catalogue.get(connection, caller, id)
        if ids is None and note.state != NoteState.LIVE:
            raise Conflict(f"The note is {note.state}; update its newest version, or remember it again.")
        return self.get(
            caller, (ids or self._write(caller, note.space, [change.applied_to(note)], idempotency, [id]))[0]
        )

    def update_where(
        self, caller: Caller, space: str, where: NoteFilter, change: NoteChange, idempotency: IdempotencyKey
    ) -> int:
        if change.text is not None:
            raise InvalidInput("An update by filter cannot set the text.")
        with self._database.read() as connection:
            if (changed := idempotency.first_result(connection)) is not None:
                return int(changed)
            which = _conditions(connection, caller, space, where)
            if (row := find_space(connection, caller.tenant, space)) is None:
                return 0
        which += [is_live(), notes.c.number <= row.version]  # not the versions that this call makes
        changed, token = 0, None
        while token != "":
            with self._database.read() as connection:
                page = Page(_UPDATE_NOTES, token or "")
                found, token = catalogue.page(connection, caller.tenant, which, page, _UPDATE_BYTES)
            if older := [note.id for note in found]:
                newer = self._write(caller, space, [change.applied_to(note) for note in found], NO_KEY, older)
                changed += len(set(newer) - set(older))
        with self._database.write() as connection:
            idempotency.record(connection, row.id, changed)
        return changed

    def forget(
        self, caller: Caller, id: str | None, space: str | None, where: NoteFilter, idempotency: IdempotencyKey
    ) -> int:
        if (id is None) == (space is None) or (id is not None and where):
            raise InvalidInput("Say what to forget: one note's id, or a space with an optional filter.")
        if "" in (where.source_prefix, id) or where.metadata == {}:
            raise InvalidInput("An empty condition would forget every note; give it a value, or leave it out.")
        with self._database.write() as connection:
            if id is not None:
                space, where = catalogue.find(connection, caller, id).space, NoteFilter(ids=(id,))
            which = _conditions(connection, caller, space or "", where)
            if (row := find_space(connection, caller.tenant, space or "")) is None:
                return 0
            change = SpaceWrite(connection, caller.tenant, row.id)
            if (count := idempotency.first_result(connection)) is not None:
                return int(count)
            change.expire()
            count = change.end(and_(*which), NoteState.FORGOTTEN, caller.agent)
            idempotency.record(connection, row.id, count)
            row = change.save()
        self._feeder.notice(row)
        return count

    def _write(
        self,
        caller: Caller,
        space: str,
        drafts: Sequence[Draft],
        idempotency: IdempotencyKey,
        replacing: Sequence[str] = (),
    ) -> list[str]:
        ids, row = writing.write(self._database, self.embedder, caller, space, drafts, idempotency, replacing)
        if row:
            self._feeder.notice(row)
            if row.uses_chroma and len(drafts) > 1:
                self._indexes.get(row, SHARED).outliers()  # A bulk load pays for its indexing, so that no turn does.
        return ids


def _conditions(connection: Connection, caller: Caller, space: str, where: NoteFilter) -> list[ColumnElement[bool]]:
    row = find_space(connection, caller.tenant, granted(caller, space))
    return where.conditions(caller.tenant, row.id if row else "")
