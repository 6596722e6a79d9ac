"""Keeps a tool's copy of a note, task or message in step with its source."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sqlalchemy import Connection, and_, select

from tercet import jsontext
from tercet_server.access.caller import Caller
from tercet_server.common.ids import IdKind
from tercet_server.formats.base import MessageFormat
from tercet_server.formats.parts import Kind, Part
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.log import StoredMessage
from tercet_server.sessions.scopes import scope_of
from tercet_server.sessions.sources import TAG, Source, sources_in, without_copies
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import entries
from tercet_server.storage.database import Database
from tercet_server.storage.texts import texts

_MAX_SOURCES = 1000  # of one message


def with_checked_sources(
    database: Database, tenant: str, message: StoredMessage, format: MessageFormat
) -> StoredMessage:
    """A new message with its sources noted, and without what it copied from any that was erased since."""
    if TAG not in message.body:
        return message
    results = (part.text for part in message.parts(format) if part.kind is Kind.RESULT)
    named = list(dict.fromkeys(source for text in results for source in sources_in(text)))[:_MAX_SOURCES]
    with database.read() as connection:
        # Text can also show a tag with a made-up id, which names no source.
        exists = {name: found for name in named if (found := _exists(connection, tenant, name)) is not None}
    erased = [name for name, found in exists.items() if not found]
    details = replace(message.details, sources=tuple(name for name in exists if exists[name]), altered=bool(erased))
    return replace(_without(message, erased), details=details, _decoded=None)


def current_parts(
    dependencies: Dependencies,
    caller: Caller,
    session: Session,
    messages: Sequence[StoredMessage],
    format: MessageFormat,
) -> list[Part]:
    """The messages' parts, without what they copied from notes that the session may no longer be shown."""
    notes = {id for message in messages for id in message.details.sources if IdKind.NOTE.names(id)}
    withdrawn = dependencies.knowledge.withdrawn(caller, scope_of(session), notes) if notes else set()
    shown = (_without(message, withdrawn.intersection(message.details.sources)) for message in messages)
    return [part for message in shown for part in message.parts(format)]


def _without(message: StoredMessage, sources: Iterable[str]) -> StoredMessage:
    if not (sources := set(sources)):
        return message
    blanked = without_copies(message.json(), sources)
    return replace(message, body=jsontext.dump(blanked), parsed=blanked, _decoded=None)


def _exists(connection: Connection, tenant: str, name: str) -> bool | None:
    """False if it was erased, and None if it never existed."""
    if (source := Source.parse(name)) is None:
        return None
    query = select(texts.c.erasure.is_(None).label("kept")).where(texts.c.tenant == tenant)
    if source.message:
        query = query.join(entries, and_(entries.c.tenant == texts.c.tenant, entries.c.text_id == texts.c.id))
        query = query.where(entries.c.session_id == source.id, entries.c.number == source.message)
    else:
        query = query.where(texts.c.owner == source.id).distinct()
    return max(connection.scalars(query), default=None)
