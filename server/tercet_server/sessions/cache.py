"""What a server keeps in memory of an active session. All of it is checked against the session's row."""

import threading
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from tercet.errors import NotFound, Unavailable
from tercet_server.context import engine
from tercet_server.context.summary.batches import Prepared
from tercet_server.context.summary.state import SummaryState
from tercet_server.context.turn import Setup
from tercet_server.sessions import log, records
from tercet_server.sessions.log import StoredMessage
from tercet_server.sessions.records import ContextRecord, ShownText, texts_in
from tercet_server.sessions.request import AssembleRequest
from tercet_server.sessions.setups import SentSetup
from tercet_server.sessions.store import Session, SessionWrite, WorkingText
from tercet_server.storage import texts
from tercet_server.storage.database import Database

_CACHE_BYTES = 160 * 2**20
LARGE_MESSAGE_BYTES = 500_000  # a larger one is not kept, and is read again if a compaction needs it


@dataclass
class SessionState:
    context: ContextRecord | None = None  # the newest
    text_ids: dict[ShownText, str] = field(default_factory=dict)  # so that no text is stored twice
    prepared: Prepared | None = None  # for the next compaction
    tokens_when_prepared: int = 0
    _messages: dict[int, StoredMessage] = field(default_factory=dict)
    _message_bytes: int = 0
    _setup: SentSetup = field(default_factory=SentSetup)
    _setup_id: str | None = None
    _summary: SummaryState = field(default_factory=SummaryState)
    _summary_id: str | None = None

    def catch_up(self, database: Database, session: Session) -> None:
        """Reads what another replica, or an earlier process, has added."""
        if session.context != (self.context.number if self.context else 0):
            with database.read() as connection:
                context, text_ids = records.read(connection, session, session.context, self.context)
            if context is None:
                raise NotFound("The session was erased; open a new one.")
            if not self.context or self.context.base != context.base:
                self.forget_texts()  # The rewrite may have followed an erasure.
            self.context, self.text_ids = context, self.text_ids | text_ids
        if session.setup and session.setup != self._setup_id:
            self._setup, self._setup_id = SentSetup.read(_working_text(database, session, session.setup)), session.setup

    def forget_texts(self) -> None:
        self.text_ids, self._messages, self._message_bytes, self.prepared = {}, {}, 0, None

    def copy(self) -> SessionState:
        return replace(self, text_ids={}, _messages=dict(self._messages))

    def keep(self, messages: Iterable[StoredMessage]) -> None:
        for message in messages:
            self._messages[message.number] = message
            if not message.lacks_media:
                self.text_ids[ShownText(message.body)] = message.text_id
            self._message_bytes += 5 * len(message.body) + 1000  # with its JSON parsed and its parts decoded

    def read_messages(
        self, database: Database, session: Session, numbers: Sequence[int], with_media: Container[int] = ()
    ) -> list[StoredMessage]:
        """Only the messages in `with_media` come with their media, whatever is cached."""

        def is_cached(number: int) -> bool:
            if (message := self._messages.get(number)) is None:
                return False
            return not message.details.media_bytes or message.lacks_media != (number in with_media)

        missing = [number for number in numbers if not is_cached(number)]
        for whole in (True, False):
            self.keep(log.numbered(database, session, (n for n in missing if (n in with_media) == whole), whole))
        return [self._messages[number] for number in numbers]

    def read_summary(self, database: Database, session: Session) -> SummaryState:
        if session.digest != self._summary_id:
            id = session.digest
            self._summary = SummaryState.read(_working_text(database, session, id)) if id else SummaryState()
            self._summary_id = id
        return self._summary

    def update_summary(self, write: SessionWrite, summary: SummaryState) -> None:
        self._summary, self._summary_id = summary, write.working_text(WorkingText.SUMMARY_STATE, summary.written())
        self.prepared, self.tokens_when_prepared = None, 0

    def update_setup(self, write: SessionWrite, request: AssembleRequest) -> Setup:
        """The tools and sections for this turn. They are stored if the request changes them."""
        if (sent := self._setup.after(request)) != self._setup:
            self._setup, self._setup_id = sent, write.working_text(WorkingText.SETUP, sent.written())
        return self._setup.setup

    def advance(self, context: ContextRecord, new: Iterable[StoredMessage]) -> None:
        """Takes the new context, and lets go of the messages that it no longer needs."""
        self.context, view = context, context.view
        if context.base == context.number or any(len(message.body) > LARGE_MESSAGE_BYTES for message in new):
            needed = filter(None, map(self._messages.get, engine.messages_needed(view)))
            kept = [message for message in needed if len(message.body) <= LARGE_MESSAGE_BYTES]
            self.text_ids = {text: self.text_ids[text] for fragment in view.fragments for text in texts_in(fragment)}
            self._messages, self._message_bytes = {}, 0
            self.keep(kept)

    def size_bytes(self) -> int:
        """An estimate, allowing for Python's own overhead."""
        view = self.context.view if self.context else None
        shown = 2 * view.size_bytes + 2500 * len(view.fragments) if view else 0
        summaries = self._summary.size_bytes() + (self.prepared.state.size_bytes() if self.prepared else 0)
        return 5000 + shown + self._message_bytes + 6 * len(self._setup.tools_json) + summaries


class SessionCache:
    """A session's state is taken out for a turn, and put back only if the turn succeeds."""

    def __init__(self) -> None:
        self._states = LRUCache[tuple[str, str], SessionState](_CACHE_BYTES, SessionState.size_bytes)
        self._guard = threading.Lock()
        self._locks = [threading.Lock() for _ in range(1024)]

    def lock(self, session_id: str) -> threading.Lock:
        """Writes to one session take turns on this server. Between servers, the commit detects a race."""
        return self._locks[hash(session_id) % len(self._locks)]

    def take(self, session: Session) -> SessionState:
        with self._guard:
            return self._states.pop((session.tenant, session.id), None) or SessionState()

    def put_back(self, session: Session, state: SessionState) -> None:
        with self._guard:
            if state.size_bytes() <= _CACHE_BYTES:
                self._states[session.tenant, session.id] = state

    def peek(self, tenant: str, session_id: str) -> SessionState | None:
        """None during a turn."""
        with self._guard:
            return self._states.get((tenant, session_id))

    def clear(self, tenants: Container[str]) -> None:
        with self._guard:
            for key in [key for key in self._states if key[0] in tenants]:
                del self._states[key]


def _working_text(database: Database, session: Session, text_id: str) -> bytes:
    with database.read() as connection:
        body = texts.load_json(connection, session.tenant, [text_id]).get(text_id)
    if not body:
        raise Unavailable("The session changed during the call; try again.")
    return body
