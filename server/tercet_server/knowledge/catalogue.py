"""Reads notes and spaces by id, by filter and by page."""

import itertools
import json
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, bindparam, func, or_, select, true

from tercet.errors import NotFound
from tercet.notes import Note, Space
from tercet_server.access.caller import Caller
from tercet_server.knowledge.filters import IS_PINNED, is_live
from tercet_server.knowledge.search import NOTE_COLUMNS, StoredPassage
from tercet_server.knowledge.tables import NoteState, notes, spaces
from tercet_server.storage import texts
from tercet_server.storage.pages import Page, token_after
from tercet_server.storage.schema import now

_PAGE_BYTES = 3_000_000  # under gRPC's default limit on a reply

_IN_SPACE = (spaces.c.tenant == notes.c.tenant) & (spaces.c.id == notes.c.space_id)
_NOTES = select(notes, spaces.c.name.label("space")).join(spaces, _IN_SPACE)
_UNEXPIRED = or_(notes.c.expires_at.is_(None), notes.c.expires_at > bindparam("now"))
_LIVE = (
    select(notes.c.id, spaces.c.name, notes.c.subject)
    .join(spaces, _IN_SPACE)
    .where(notes.c.tenant == bindparam("tenant"), notes.c.id.in_(bindparam("ids", expanding=True)))
    .where(notes.c.ended_at.is_(None), _UNEXPIRED)
)
_PINNED = (
    select(notes.c.number, texts.texts.c.body, *NOTE_COLUMNS)
    .select_from(spaces)
    .join(notes, _IN_SPACE)
    .join(texts.texts, (texts.texts.c.tenant == notes.c.tenant) & (texts.texts.c.id == notes.c.text_id))
    .where(spaces.c.tenant == bindparam("tenant"), spaces.c.name.in_(bindparam("names", expanding=True)))
    .where(IS_PINNED, _UNEXPIRED)
)
_PINNED_FOR_SUBJECT = _PINNED.where(notes.c.subject.is_(None)).union_all(
    _PINNED.where(notes.c.subject == bindparam("subject"))
)


def find(connection: Connection, caller: Caller, id: str) -> Any:
    row = connection.execute(_NOTES.where(notes.c.tenant == caller.tenant, notes.c.id == id)).first()
    if row is None or not caller.may_use(row.space):
        raise NotFound(f"There is no note {id[:40]!r}.")
    return row


def get(connection: Connection, caller: Caller, id: str) -> Note:
    if found := _records(connection, caller.tenant, [find(connection, caller, id)]):
        return found[0]
    raise NotFound(f"There is no note {id[:40]!r}.")


def live_notes(connection: Connection, tenant: str, ids: Collection[str]) -> list[tuple[str, str, str | None]]:
    """The id, space and subject of each of these notes that is live."""
    return [
        (id, space, subject)
        for id, space, subject in connection.execute(_LIVE, {"tenant": tenant, "ids": list(ids), "now": now()})
    ]


def pinned(connection: Connection, tenant: str, names: Sequence[str], subject: str | None) -> list[StoredPassage]:
    """The whole text of the live pinned notes in these spaces that have no subject or this one, oldest first."""
    rows = connection.execute(_PINNED_FOR_SUBJECT, {"tenant": tenant, "names": names, "subject": subject, "now": now()})
    ordered = sorted(rows, key=lambda row: (row.number, row.id))
    return [StoredPassage(bytes(body).decode(), *of_note) for _, body, *of_note in ordered]


def page(
    connection: Connection,
    tenant: str,
    which: Sequence[ColumnElement[bool]],
    wanted: Page,
    max_bytes: int = _PAGE_BYTES,
) -> tuple[list[Note], str]:
    rows, token = wanted.fetch(connection, _NOTES.where(*which), notes.c.number)
    sizes = itertools.accumulate(row.size + len(row.metadata_json) for row in rows)
    if (fitting := max(1, sum(size <= max_bytes for size in sizes))) < len(rows):
        rows, token = rows[:fitting], token_after(rows[fitting - 1].number)
    return _records(connection, tenant, rows), token


def versions_of(row: Any) -> list[ColumnElement[bool]]:
    """A key's history goes on after its note is forgotten or has expired. It never includes another subject's note."""
    # In notes from version 0.1.0, a key could pass from one subject to another.
    of_subject = or_(notes.c.subject == row.subject, notes.c.subject.is_(None)) if row.subject else true()
    same = and_(notes.c.tenant == row.tenant, notes.c.lineage == row.lineage, of_subject)
    if row.key:
        in_space = (notes.c.tenant == row.tenant, notes.c.space_id == row.space_id)
        same = or_(same, and_(*in_space, notes.c.subject == row.subject, notes.c.key == row.key))
    return [same]


def space_page(connection: Connection, caller: Caller, wanted: Page) -> tuple[list[Space], str]:
    count = select(func.count()).where(_IN_SPACE, is_live()).correlate(spaces).scalar_subquery()
    query = select(spaces.c.name, count, spaces.c.model_name).where(spaces.c.tenant == caller.tenant)
    if caller.spaces is not None:
        query = query.where(spaces.c.name.in_(sorted(caller.spaces)))
    rows, token = wanted.fetch(connection, query, spaces.c.name)
    return [Space(*row) for row in rows], token


def _records(connection: Connection, tenant: str, rows: Sequence[Any]) -> list[Note]:
    bodies = texts.load(connection, tenant, (row.text_id for row in rows))
    return [_record(row, body.decode()) for row in rows if (body := bodies.get(row.text_id))]


def _record(row: Any, text: str) -> Note:
    lapsed = row.state == NoteState.LIVE and row.expires_at is not None and row.expires_at <= now()
    return Note(
        *(row.id, row.space, text, row.key, row.source, json.loads(row.metadata_json), row.subject, row.expires_at),
        *(row.time, row.author, row.stored_at),
        state=NoteState.EXPIRED.value if lapsed else row.state,
        ended_at=row.expires_at if lapsed else row.ended_at,
        ended_by=row.ended_by,
        pinned=row.pinned,
    )
