"""Reads a session's messages. Large media are left out unless a caller asks for them: see media.py."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import batched
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, Row, Select, and_, bindparam, func, select

from tercet import jsontext
from tercet.errors import NotFound
from tercet_server.common import fast_json
from tercet_server.common.batching import BATCH_BYTES, batched_by_size
from tercet_server.formats import FORMATS, format_for
from tercet_server.formats.base import MessageFormat
from tercet_server.formats.parts import PROMPT_CATEGORIES, Category, Json, Kind, Origin, Part, Ref, Role
from tercet_server.formats.translation import Loss, translated
from tercet_server.sessions.sources import sources_in
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import EntryKind, entries
from tercet_server.storage.database import Database
from tercet_server.storage.pages import Page, token_after
from tercet_server.storage.texts import json_body, texts

_SCAN_PAGE = 200


class _Queries:
    def __init__(self, *text_ids: ColumnElement[str]) -> None:
        """A message is read from the first of these texts that it has."""
        text_id = func.coalesce(*text_ids)
        columns = entries.c["number", "time", "details", "live", "stand_in", "without_media"]
        self.messages = (
            select(*columns, text_id.label("text_id"), json_body)
            .join(texts, and_(texts.c.tenant == entries.c.tenant, texts.c.id == text_id))
            .where(entries.c.kind == EntryKind.MESSAGE)
        )
        own = self.messages.where(entries.c.tenant == bindparam("tenant"), entries.c.session_id == bindparam("id"))
        between = entries.c.number.between(bindparam("first"), bindparam("last"))
        self.live_between = own.where(between, entries.c.live).order_by(entries.c.number)
        self.numbered = own.where(entries.c.number.in_(bindparam("numbers", expanding=True)))
        self.sizes = self.numbered.with_only_columns(entries.c.number, texts.c.size)


_WHOLE = _Queries(entries.c.stand_in, entries.c.text_id)
_WITHOUT_MEDIA = _Queries(entries.c.stand_in, entries.c.without_media, entries.c.text_id)


def _queries(with_media: bool) -> _Queries:
    return _WHOLE if with_media else _WITHOUT_MEDIA


@dataclass(frozen=True, slots=True)
class Details:
    """What the log notes about a message, apart from its text."""

    category: Category | None = None
    pinned: bool = False
    usage: int = 0  # the input tokens that the provider reported with this reply
    cut_off: bool = False  # the reply hit the output limit
    container: str = ""  # in which the provider ran this reply's code
    container_expires: str = ""
    sources: tuple[str, ...] = ()  # what Tercet's own tools copied into its results
    altered: bool = False  # it is no longer as the caller sent it, because of an erasure
    inherited: bool = False  # a fork has it from its parent, whose text it names
    format: str = ""  # the one that it is written in, if a fork has another
    lost_tools: bool = False  # on a fork's last inherited message: some tools could not be carried over
    parent_context: int = 0  # on that message too: the context with whose summary the fork begins
    media_bytes: int = 0  # how much smaller its text without media is

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        category = Category(stored["category"]) if "category" in stored else None
        return cls(**{**stored, "category": category, "sources": tuple(stored.get("sources", ()))})

    def stored(self) -> dict[str, object]:
        return {name: value for name in self.__slots__ if (value := getattr(self, name))}


@dataclass(slots=True)
class StoredMessage:
    """One message in the log."""

    number: int
    time: datetime
    text_id: str
    body: bytes
    details: Details
    live: bool = True  # false once a rewind has taken it out of the log
    parsed: Json | None = None
    lacks_media: bool = False  # it was read without its media, which therefore cannot be shown
    losses: Sequence[Loss] = ()  # by its last decoding, for a format other than its own
    _decoded: tuple[MessageFormat, list[Part]] | None = field(default=None, repr=False)

    @property
    def is_prompt(self) -> bool:
        return self.details.category in PROMPT_CATEGORIES

    def json(self) -> Json:
        message: Json = self.parsed or fast_json.load(self.body)
        return message

    def parts(self, format: MessageFormat) -> list[Part]:
        """The message is decoded once, and again only for another model."""
        if self._decoded is None or self._decoded[0] is not format:
            parts = self._decode(self.own_format(format))
            if self.details.format and not isinstance(format, FORMATS[self.details.format]):
                parts, self.losses = translated(parts, format)
            if self.lacks_media:
                parts = [replace(p, media=tuple(replace(media, refused=True) for media in p.media)) for p in parts]
            self._decoded = format, parts
        return self._decoded[1]

    def own_format(self, of_session: MessageFormat) -> MessageFormat:
        return format_for(self.details.format) if self.details.format else of_session

    def _decode(self, format: MessageFormat) -> list[Part]:
        raw, details = self.json(), self.details
        # The second test tells a surrogate's escape from text that only mentions one.
        if b"\\ud" in self.body and b"\\ud" in self.body.replace(b"\\\\", b""):
            raw = jsontext.well_formed(raw)
        parts = without_open_end(format.decode(raw)) if details.cut_off else format.decode(raw)
        if not parts and self.is_prompt:
            parts = [Part(Kind.TEXT, Role.SYSTEM)]  # an empty prompt replaces the last one too
        if details.sources:
            parts = [_with_sources(part, details.sources) for part in parts]
        origin = Origin(self.number, self.time, raw, details.category, details.pinned, format.speaker(raw))
        places = range(1, len(parts) + 1) if len(parts) > 1 else [0]
        return [replace(part, origin=origin, ref=Ref(self.number, i)) for i, part in zip(places, parts, strict=False)]


def _with_sources(part: Part, of_message: tuple[str, ...]) -> Part:
    named = sources_in(part.text) if part.kind is Kind.RESULT else []
    return replace(part, sources=tuple(source for source in named if source in of_message))


def without_open_end(parts: list[Part]) -> list[Part]:
    """For the last message of a reply that was cut off, where a call at the end has incomplete arguments."""
    return parts[:-1] if parts and parts[-1].kind is Kind.CALL else parts


def in_session(session: Session) -> ColumnElement[bool]:
    return and_(entries.c.tenant == session.tenant, entries.c.session_id == session.id)


def load(
    connection: Connection, session: Session, *conditions: ColumnElement[bool], with_media: bool = False
) -> list[StoredMessage]:
    if session.erasure:  # An erased fork's first texts are its parent's, and may live on.
        raise NotFound("The session was erased; open a new one.")
    query = _queries(with_media).messages.where(in_session(session), *conditions).order_by(entries.c.number)
    return [_from_row(row) for row in connection.execute(query).all()]


def numbered(
    database: Database, session: Session, numbers: Iterable[int], with_media: bool = False
) -> list[StoredMessage]:
    found = []
    for batch in batched(sorted(numbers), 1000):
        with database.read() as connection:
            found += load(connection, session, entries.c.number.in_(batch), with_media=with_media)
    return found


def live_between(
    connection: Connection, session: Session, first: int, last: int, with_media: bool = False
) -> list[StoredMessage]:
    span = {"tenant": session.tenant, "id": session.id, "first": first, "last": last}
    return [_from_row(row) for row in connection.execute(_queries(with_media).live_between, span).all()]


def in_batches(
    source: Database | Connection,
    session: Session,
    numbers: Iterable[int],
    max_numbers: int = _SCAN_PAGE,
    with_media: bool = False,
) -> Iterator[list[StoredMessage]]:
    """The messages among these entries, rewound ones too, in the order given and in batches of bounded size.

    Given the database, it holds no connection between batches.
    """
    if session.erasure:
        raise NotFound("The session was erased; open a new one.")

    def fetch(query: Select[*tuple[Any, ...]], wanted: Sequence[int]) -> dict[int, Row[*tuple[Any, ...]]]:
        with source.read() if isinstance(source, Database) else contextlib.nullcontext(source) as connection:
            rows = connection.execute(query, {"tenant": session.tenant, "id": session.id, "numbers": wanted})
            return {row.number: row for row in rows}

    for wanted in batched(numbers, max_numbers):
        sizes = {number: row.size or 0 for number, row in fetch(_queries(with_media).sizes, wanted).items()}
        for batch in batched_by_size(filter(sizes.__contains__, wanted), sizes.__getitem__, max_numbers):
            rows = fetch(_queries(with_media).numbered, batch)
            yield [_from_row(rows[number]) for number in batch]


def scan(
    source: Database | Connection,
    session: Session,
    numbers: Iterable[int],
    max_numbers: int = _SCAN_PAGE,
    with_media: bool = False,
) -> Iterator[StoredMessage]:
    return itertools.chain.from_iterable(in_batches(source, session, numbers, max_numbers, with_media))


def live_pages(database: Database, session: Session, first: int, last: int) -> Iterator[list[StoredMessage]]:
    for batch in in_batches(database, session, range(first, last + 1)):
        yield [message for message in batch if message.live]


def newest_first(database: Database, session: Session) -> Iterator[StoredMessage]:
    """Every message that was ever in the log."""
    return scan(database, session, range(session.length, 0, -1))


def page(
    database: Database, session: Session, after: int, page: Page, with_media: bool = False
) -> tuple[list[StoredMessage], str]:
    """A page of the log, which ends early where its messages are large."""
    sizes = (
        _queries(with_media)
        .messages.with_only_columns(entries.c.number, texts.c.size)
        .where(in_session(session), entries.c.live, entries.c.number > after)
    )
    with database.read() as connection:
        rows, token = page.fetch(connection, sizes, entries.c.number)
        totals = itertools.accumulate(row.size or 0 for row in rows)
        numbers = [
            row.number for row, total in zip(rows, totals, strict=True) if total <= BATCH_BYTES or row is rows[0]
        ]
        messages = load(connection, session, entries.c.number.in_(numbers), with_media=with_media)
    return messages, token if len(numbers) == len(rows) else token_after(numbers[-1])


def _from_row(row: Row[*tuple[Any, ...]]) -> StoredMessage:
    if row.body is None:
        raise NotFound("The session was erased; open a new one.")
    details = Details.read(json.loads(row.details))
    if row.stand_in:
        details = replace(details, altered=True, media_bytes=0)
    lacks_media = row.text_id == row.without_media
    return StoredMessage(row.number, row.time, row.text_id, row.body, details, row.live, lacks_media=lacks_media)
