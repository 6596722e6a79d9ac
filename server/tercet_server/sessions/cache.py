"""What a server keeps in memory of an active session. All of it is checked against the session's row."""

import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from cachetools import LRUCache
from sqlalchemy import Connection

from tercet.errors import NotFound, Unavailable
from tercet_server.common.batching import batched
from tercet_server.context.digest import Digest
from tercet_server.context.models import Model
from tercet_server.context.parts import number_of
from tercet_server.formats import format_for
from tercet_server.sessions import log, records
from tercet_server.sessions.log import StoredMessage
from tercet_server.sessions.records import ContextRecord, Shown, shown_in
from tercet_server.sessions.setups import SentSetup
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import entries
from tercet_server.storage import compression, texts
from tercet_server.storage.database import Database

_CACHE_BYTES = 160 * 2**20
LARGE_MESSAGE_BYTES = 500_000  # it is read again if a compaction needs it


@dataclass
class SessionState:
    context: ContextRecord | None = None
    messages: dict[int, StoredMessage] = field(default_factory=dict)
    text_ids: dict[Shown, str] = field(default_factory=dict)  # so that what is stored already is not stored again
    setup: tuple[str | None, SentSetup] = (None, SentSetup())  # each with the id of its text
    digest: tuple[str | None, Digest] = (None, Digest())
    message_bytes: int = 0  # in memory, with their parts and values

    def catch_up(self, connection: Connection, session: Session) -> None:
        """Reads what another replica, or an earlier process, has added."""
        if session.context != (self.context.number if self.context else 0):
            context, text_ids = records.read(connection, session, session.context, self.context)
            if context is None:
                raise NotFound("The session was erased; open a new one.")
            self.text_ids = self.text_ids | text_ids if self.context and self.context.base == context.base else text_ids
            self.context = _with_passages(context, session)
        if session.setup != self.setup[0]:
            self.setup = session.setup, SentSetup.read(_working_text(connection, session, session.setup))

    def read(self, database: Database, session: Session, numbers: Iterable[int]) -> list[StoredMessage]:
        numbers = list(numbers)
        missing = [number for number in numbers if number not in self.messages]
        for batch in batched(missing, 1000):
            with database.read() as connection:
                self.keep(log.load(connection, session, entries.c.number.in_(batch)))
        return [self.messages[number] for number in numbers]

    def keep(self, messages: Iterable[StoredMessage]) -> None:
        for message in messages:
            self.messages[message.number] = message
            self.text_ids[Shown(message.body)] = message.text_id
            self.message_bytes += 5 * len(message.body) + min(12 * len(message.body), 100_000)

    def read_digest(self, database: Database, session: Session) -> Digest:
        if session.digest != self.digest[0]:
            with database.read() as connection:
                body = session.digest and _working_text(connection, session, session.digest)
            self.digest = session.digest, Digest.read(body) if body else Digest()
        return self.digest[1]

    def settle(self, context: ContextRecord, new: Iterable[StoredMessage]) -> None:
        """Takes the new context, and lets go of the messages that it no longer needs."""
        self.context, view = context, context.view
        if context.base == context.number or any(len(message.body) > LARGE_MESSAGE_BYTES for message in new):
            rounds = [fragment for fragment in view.fragments if fragment.is_round]
            needed = {*view.state.prompt, *(number_of(ref) for fragment in rounds for ref in fragment.sources)}
            kept = [m for number, m in self.messages.items() if number in needed and len(m.body) <= LARGE_MESSAGE_BYTES]
            self.text_ids = {text: self.text_ids[text] for fragment in view.fragments for text in shown_in(fragment)}
            self.messages, self.message_bytes = {}, 0
            self.keep(kept)

    def size_bytes(self) -> int:
        """An estimate, allowing for Python's own overhead."""
        view = self.context.view if self.context else None
        shown = 2 * view.size_bytes + 2500 * len(view.fragments) if view else 0
        return 5000 + shown + self.message_bytes + 6 * len(self.setup[1].tools_json) + 400 * len(self.digest[1].values)


class SessionCache:
    """A desk is taken out for a turn, and put back only if the turn succeeds."""

    def __init__(self) -> None:
        self._desks = LRUCache[tuple[str, str], SessionState](_CACHE_BYTES, SessionState.size_bytes)
        self._guard = threading.Lock()
        self._turns = [threading.Lock() for _ in range(1024)]

    def lock(self, session_id: str) -> threading.Lock:
        return self._turns[hash(session_id) % len(self._turns)]

    def take(self, session: Session) -> SessionState:
        with self._guard:
            return self._desks.pop((session.tenant, session.id), None) or SessionState()

    def newest_context(self, session: Session) -> ContextRecord | None:
        with self._guard:
            desk = self._desks.get((session.tenant, session.id))
        return desk.context if desk else None

    def put_back(self, session: Session, desk: SessionState) -> None:
        with self._guard:
            if desk.size_bytes() <= _CACHE_BYTES:
                self._desks[session.tenant, session.id] = desk

    def clear(self) -> None:
        with self._guard:
            self._desks.clear()


def _working_text(connection: Connection, session: Session, text_id: str | None) -> bytes:
    if body := texts.load(connection, session.tenant, [text_id or ""]).get(text_id or ""):
        return compression.unpack(body)
    raise Unavailable("The session changed during the call; try again.")


def _with_passages(context: ContextRecord, session: Session) -> ContextRecord:
    """A record holds no note's text, so each passage is read out of the message that shows it."""
    provider = format_for(session.format, Model())
    fragments = tuple(
        replace(f, passage=provider.decode(json.loads(f.bodies[0]))[0].text.partition("\n")[2].rpartition("\n")[0])
        if f.kind == "note" and not f.passage
        else f
        for f in context.view.fragments
    )
    notes = {fragment.sources[0]: fragment.passage for fragment in fragments if fragment.kind == "note"}
    return replace(context, view=replace(context.view, fragments=fragments, notes=notes))
