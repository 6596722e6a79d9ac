"""Searches the messages of many sessions.

A search first brings the index up to date with SQL, for the sessions that it covers, and then reads each hit from SQL.
So a turn pays nothing for the index, every replica finds the same, and nothing that was erased can be returned.
"""

import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from cachetools import LRUCache
from sqlalchemy import Connection, func, select

from tercet.audit_records import MessageHit
from tercet.errors import InvalidInput, Unavailable
from tercet_server.access.caller import Caller
from tercet_server.audit.message_index import Entry, MessageIndex, Place
from tercet_server.audit.search import sessions_matching, visible_agent
from tercet_server.common.masking import masked
from tercet_server.common.priority import give_way
from tercet_server.erasure.tables import erasures
from tercet_server.formats import format_for
from tercet_server.formats.base import ERASED
from tercet_server.formats.parts import Kind, Part
from tercet_server.knowledge.terms import terms
from tercet_server.sessions import log, store
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import EntryKind, entries, sessions
from tercet_server.storage.database import Database
from tercet_server.storage.pages import MAX_SIZE, Page
from tercet_server.storage.queries import within
from tercet_server.storage.searching import searching
from tercet_server.tasks.state import task_row

_MAX_QUERY, _MAX_HITS = 1000, 100
_TENANTS_KEPT = 16
_INDEXED_CHARACTERS = 1_000_000  # of one part of a message
_INDEXING_SECONDS = 60  # for one call, so that it ends before its deadline
_PIECE = re.compile(r"\S.{0,199}(?!\S)|\S{200}", re.DOTALL)  # A hit shows the best two neighbouring pieces.


@dataclass(frozen=True)
class MessageQuery:
    """The fields are described on `SearchMessagesRequest` in the proto."""

    query: str
    limit: int | None = None
    agent: str | None = None
    task_id: str | None = None
    subject: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    for_session: str | None = None


class MessageSearch:
    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.Lock()
        self._indexes = LRUCache[str, MessageIndex](_TENANTS_KEPT)

    def search(self, caller: Caller, asked: MessageQuery) -> list[MessageHit]:
        limit = asked.limit or 10
        if not asked.query.strip() or len(asked.query) > _MAX_QUERY or not 0 < limit <= _MAX_HITS:
            raise InvalidInput(
                f"A search takes a query of 1 to {_MAX_QUERY:,} characters, and a limit up to {_MAX_HITS}."
            )
        with searching(self._database) as connection:
            lengths = _covered(connection, caller, asked)
        if not (lengths and (wanted := terms(asked.query))):
            return []
        with self._lock:
            index = self._indexes.get(caller.tenant) or self._indexes.setdefault(caller.tenant, MessageIndex())
        with index.lock:
            with index.changing():
                self._catch_up(index, caller.tenant, lengths)
            while True:
                places = index.best(wanted, lengths, asked.since, asked.until, limit)
                hits = [self._hit(caller.tenant, place, set(wanted)) for place in places]
                if all(hits):
                    return list(filter(None, hits))
                with index.changing():
                    for place in (place for place, hit in zip(places, hits, strict=True) if hit is None):
                        index.remove(place)

    def _catch_up(self, index: MessageIndex, tenant: str, lengths: Mapping[str, int]) -> None:
        deadline = time.monotonic() + _INDEXING_SECONDS
        with self._database.read() as connection:
            count = connection.execute(select(func.count()).where(erasures.c.tenant == tenant)).scalar_one()
            if count != index.erasures:
                erased = select(sessions.c.id).filter_by(tenant=tenant).where(sessions.c.erasure.is_not(None))
                for id in connection.scalars(erased):
                    index.remove_session(id)
                index.erasures = count
        for id in (id for id, length in lengths.items() if length > index.indexed.get(id, 0)):
            for number, new in self._unindexed(index, tenant, id):
                give_way()
                index.add(new)
                index.indexed[id] = number
                if time.monotonic() > deadline:
                    raise Unavailable("The index of messages is still being built; search again, or narrow the search.")

    def _unindexed(self, index: MessageIndex, tenant: str, session_id: str) -> Iterator[tuple[int, list[Entry]]]:
        """The session's new entries a message at a time, each with the number up to which it has been read."""
        with self._database.read() as connection:
            session = store.load(connection, tenant, session_id)
            if session is None or session.erasure:
                return
            if after := index.indexed.get(session_id, 0):
                erased = select(entries.c.number).where(log.in_session(session), entries.c.kind == EntryKind.ERASURE)
                if connection.scalar(erased.where(entries.c.number > after).limit(1)):
                    index.remove_session(session_id)
                    after = 0
        format, more = format_for(session.format), "yes"
        while more:
            messages, more = log.page(self._database, session, after, Page(MAX_SIZE))
            for message in messages:
                after, texts = message.number, map(_searched_text, message.parts(format))
                yield (
                    after,
                    [Entry(Place(session_id, after, i), message.time, terms(t)) for i, t in enumerate(texts) if t],
                )
        yield max(after, session.length), []

    def _hit(self, tenant: str, place: Place, wanted: set[str]) -> MessageHit | None:
        """None if the message has been rewound or erased since it was indexed."""
        with self._database.read() as connection:
            session = store.load(connection, tenant, place.session_id)
            if session is None or session.erasure:
                return None
            messages = log.load(connection, session, entries.c.number == place.number, entries.c.live)
        parts = [part for message in messages for part in message.parts(format_for(session.format))]
        if len(parts) <= place.part or not (text := _searched_text(part := parts[place.part])):
            return None
        return _record(session, part, _passage(text, wanted), messages[0].time)


def _covered(connection: Connection, caller: Caller, asked: MessageQuery) -> dict[str, int]:
    """The length of each session that the search covers, by its id."""
    if asked.task_id:
        task_row(connection, caller.tenant, asked.task_id)
    agent = visible_agent(caller, asked.agent)
    which = sessions_matching(caller, agent=agent, task_id=asked.task_id, subject=asked.subject)
    which += [*within(sessions.c.updated, asked.since, None), *within(sessions.c.created, None, asked.until)]
    if asked.for_session and not (reader := store.find(connection, caller, asked.for_session)).all_subjects:
        # Other sessions with no subject may hold anyone's data, so a person's session finds only that person's.
        which += [sessions.c.subject == reader.subject, ~sessions.c.all_subjects]
    query = select(sessions.c.id, sessions.c.length).where(*which, sessions.c.erasure.is_(None), sessions.c.length > 0)
    return dict(connection.execute(query).all())


def _searched_text(part: Part) -> str:
    """Empty for a system prompt, for reasoning, and for what Tercet's own tools copied from elsewhere."""
    is_copy = part.sources or part.text.startswith("<tercet-hits")
    if part.is_prompt or part.kind is Kind.REASONING or is_copy or part.text == ERASED:
        return ""
    text = f"{part.name} {part.text}" if part.kind is Kind.CALL else part.text
    return masked(text)[:_INDEXED_CHARACTERS].encode(errors="replace").decode()


def _passage(text: str, wanted: set[str]) -> str:
    pieces = list(_PIECE.finditer(text))
    if len(pieces) <= 2:
        return text.strip()
    found: Sequence[set[str]] = [wanted.intersection(terms(piece[0])) for piece in pieces]
    first = max(range(len(pieces) - 1), key=lambda i: (len(found[i] | found[i + 1]), len(found[i])))
    shown = text[pieces[first].start() : pieces[first + 1].end()]
    return f"{'…' * (first > 0)}{shown}{'…' * (first + 2 < len(pieces))}"


def _record(session: Session, part: Part, text: str, when: datetime) -> MessageHit:
    return MessageHit(
        text=text,
        ref=str(part.ref),
        session_id=session.id,
        session_name=session.name,
        agent=session.agent,
        subject=session.subject,
        task_id=session.task_id,
        role=part.role.value,
        time=when,
    )
