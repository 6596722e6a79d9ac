"""Reads a session's messages."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, bindparam, select

from tercet import jsontext
from tercet.errors import NotFound
from tercet_server.context.parts import Origin, Part
from tercet_server.formats.base import MessageFormat
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import entries
from tercet_server.storage import compression
from tercet_server.storage.database import Database
from tercet_server.storage.pages import Page, token_after
from tercet_server.storage.texts import texts

_MESSAGES = (
    select(entries.c.number, entries.c.time, entries.c.text_id, texts.c.body, entries.c.details, entries.c.live)
    .join(texts, and_(texts.c.tenant == entries.c.tenant, texts.c.id == entries.c.text_id))
    .where(entries.c.kind == "message")
)
_LIVE_BETWEEN = (
    _MESSAGES.where(entries.c.tenant == bindparam("tenant"), entries.c.session_id == bindparam("session_id"))
    .where(entries.c.number.between(bindparam("first"), bindparam("last")), entries.c.live)
    .order_by(entries.c.number)
)
_SCAN_PAGE = 200
_PAGE_BYTES = 8_000_000


@dataclass(slots=True)
class StoredMessage:
    """One message in the log."""

    number: int
    time: datetime
    text_id: str
    body: bytes
    details: dict[str, Any]
    live: bool = True
    parsed: Any = None
    _decoded: tuple[MessageFormat, list[Part]] | None = field(default=None, repr=False)

    def parts(self, provider: MessageFormat) -> list[Part]:
        """Decoded once for each model, so that each part is also counted once."""
        if self._decoded is None or self._decoded[0] is not provider:
            self._decoded = provider, self._decode(provider)
        return self._decoded[1]

    def _decode(self, provider: MessageFormat) -> list[Part]:
        raw = self.parsed or json.loads(self.body)
        if b"\\ud" in self.body and b"\\ud" in self.body.replace(b"\\\\", b""):  # an escape, and not text about one
            raw = jsontext.well_formed(raw)
        parts, details = provider.decode(raw), self.details
        parts = without_open_end(parts) if details.get("cut_off") else parts
        if not parts and details.get("category", "").startswith("prompt"):
            parts = [Part("text", "system")]  # an empty prompt replaces the last one too
        marks = details.get("category", ""), details.get("pinned", False), details.get("usage", 0)
        origin = Origin(self.number, self.time, raw, *marks)
        for i, part in enumerate(parts, 1):
            part.origin, part.ref = origin, f"m{self.number}" if len(parts) == 1 else f"m{self.number}.{i}"
        return parts


def without_open_end(parts: list[Part]) -> list[Part]:
    """Of the last message of a reply that was cut off: a call at its end has incomplete arguments."""
    return parts[:-1] if parts and parts[-1].kind == "call" else parts


def in_session(session: Session) -> ColumnElement[bool]:
    return and_(entries.c.tenant == session.tenant, entries.c.session_id == session.id)


def from_row(row: Any) -> StoredMessage:
    number, time, text_id, body, details, live = row
    if body is None:
        raise NotFound("The session was erased; open a new one.")
    return StoredMessage(number, time, text_id, compression.unpack(body), json.loads(details), live)


def load(connection: Connection, session: Session, *conditions: ColumnElement[bool]) -> list[StoredMessage]:
    query = _MESSAGES.where(in_session(session), *conditions).order_by(entries.c.number)
    return [from_row(row) for row in connection.execute(query)]


def live_between(connection: Connection, session: Session, first: int, last: int) -> list[StoredMessage]:
    span = {"tenant": session.tenant, "session_id": session.id, "first": first, "last": last}
    return [from_row(row) for row in connection.execute(_LIVE_BETWEEN, span).all()]


def newest_first(database: Database, session: Session) -> Iterator[StoredMessage]:
    """Every message that was ever in the log. It holds neither a connection nor the whole log while it runs."""
    for end in range(session.length, 0, -_SCAN_PAGE):
        with database.read() as connection:
            page = load(connection, session, entries.c.number.between(end - _SCAN_PAGE + 1, end))
        yield from reversed(page)


def page(database: Database, session: Session, after: int, page: Page) -> tuple[list[StoredMessage], str]:
    """A page of the log, which ends early where its messages are large."""
    sizes = _MESSAGES.with_only_columns(entries.c.number, texts.c.size).where(
        in_session(session), entries.c.live, entries.c.number > after
    )
    with database.read() as connection:
        rows, token = page.fetch(connection, sizes, entries.c.number)
        totals = itertools.accumulate(size or 0 for _, size in rows)
        numbers = [
            row.number for row, total in zip(rows, totals, strict=True) if total <= _PAGE_BYTES or row is rows[0]
        ]
        messages = load(connection, session, entries.c.number.in_(numbers))
    return messages, token if len(numbers) == len(rows) else token_after(numbers[-1])
