"""Reads notes and spaces by id, by filter and by page."""

import itertools
import json
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, or_, select

from tercet.errors import NotFound
from tercet.notes import Note, Space
from tercet_server.access.caller import Caller
from tercet_server.knowledge.filters import is_live
from tercet_server.knowledge.tables import notes, spaces
from tercet_server.storage import texts
from tercet_server.storage.pages import Page, token_after
from tercet_server.storage.schema import now

_PAGE_BYTES = 3_000_000  # under gRPC's default limit on a reply

_IN_SPACE = (spaces.c.tenant == notes.c.tenant) & (spaces.c.id == notes.c.space_id)
_NOTES = select(notes, spaces.c.name.label("space")).join(spaces, _IN_SPACE)
_LIVE = (
    select(notes.c.id, spaces.c.name)
    .join(spaces, _IN_SPACE)
    .where(notes.c.tenant == bindparam("tenant"), notes.c.id.in_(bindparam("ids", expanding=True)))
    .where(notes.c.ended_at.is_(None), or_(notes.c.expires_at.is_(None), notes.c.expires_at > bindparam("now")))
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


def live_spaces(connection: Connection, tenant: str, ids: Collection[str]) -> dict[str, str]:
    """The space of each of these notes that is live."""
    return dict(connection.execute(_LIVE, {"tenant": tenant, "ids": list(ids), "now": now()}).all())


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
    """A key's history goes on after its note is forgotten or has expired."""
    same = notes.c.key == row.key if row.key else notes.c.lineage == row.lineage
    return [notes.c.tenant == row.tenant, notes.c.space_id == row.space_id, same]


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
    lapsed = row.state == "live" and row.expires_at is not None and row.expires_at <= now()
    return Note(
        *(row.id, row.space, text, row.key, row.source, json.loads(row.metadata_json), row.subject, row.expires_at),
        *(row.time, row.author, row.stored_at),
        state="expired" if lapsed else row.state,
        ended_at=row.expires_at if lapsed else row.ended_at,
        ended_by=row.ended_by,
    )
