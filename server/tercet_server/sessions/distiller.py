"""The background job that turns what a person said into facts in their profile. It needs a language model."""

import logging
import threading
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection, and_, select

from tercet.notes import Draft
from tercet_server.access.caller import Caller, Role
from tercet_server.formats import format_for
from tercet_server.formats.model_table import find_model
from tercet_server.formats.parts import Role as Speaker
from tercet_server.knowledge.capture import forget_captured
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.knowledge.service import Knowledge
from tercet_server.knowledge.writing import MAX_PINNED_NOTES
from tercet_server.models.llm import LLM
from tercet_server.runtime.settings import Settings
from tercet_server.sessions import derived, distilling, facts, log, store
from tercet_server.sessions.capture import spoken_text
from tercet_server.sessions.distilling import Queued
from tercet_server.sessions.facts import Fact, Said
from tercet_server.sessions.sources import Source
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import entries
from tercet_server.storage.database import Database
from tercet_server.storage.pages import Page
from tercet_server.storage.texts import texts
from tercet_server.tasks.events import SERVER

logger = logging.getLogger(__name__)

_KEY_PREFIX = "fact/"  # So a distilled fact never replaces a note that the application stored under its own key.
_POLL_SECONDS = 1
_DEFAULT_WINDOW, _MAX_BATCH_CHARACTERS = 16_000, 24_000


class Distiller:
    def __init__(self, database: Database, settings: Settings, knowledge: Knowledge, llm: LLM) -> None:
        self._database, self._knowledge, self._llm = database, knowledge, llm
        window = find_model(llm.name, 0, settings.windows).window or _DEFAULT_WINDOW
        self._batch_characters = min(window // 2, _MAX_BATCH_CHARACTERS)  # A character can be a whole token.
        self._stopping = threading.Event()
        threading.Thread(target=self._run, name="distiller", daemon=True).start()

    def close(self) -> None:
        """It does not wait for the model. A session that was under way stays in the queue."""
        self._stopping.set()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                if queued := distilling.claim(self._database):
                    self._distil(queued)
                    continue
            except Exception as error:  # Its message may quote the conversation.
                logger.warning("The distiller failed with %s, and will try again later.", type(error).__name__)
            self._stopping.wait(_POLL_SECONDS)

    def _distil(self, queued: Queued) -> None:
        with self._database.read() as connection:
            session = store.load(connection, queued.tenant, queued.session_id)
        assert session  # Even an erased session keeps its row.
        conversation, times, upto = self._unread(session, queued.after)
        stored: list[tuple[str, Fact]] = []
        if any(said.by_user for said in conversation):
            stored = self._store_facts(session, conversation, times)
        with self._database.write() as connection:
            latest = store.lock(connection, session.tenant, session.id)
            links = [(Source(session.id, number), Source(id)) for id, fact in stored for number in fact.messages]
            derived.record(connection, session.tenant, links)
            # An erasure or a rewind that came while a fact was being stored has missed it.
            fates = {id: _fate(connection, session, fact) for id, fact in stored}
            for id, (live, erasure) in fates.items():
                if erasure:
                    self._knowledge.erase(connection, session.tenant, erasure, ids=[id])
                elif not live:
                    forget_captured(connection, _caller(session), session.id, latest.length, also=[id])
            distilling.advance(connection, queued, upto if upto < latest.version and latest.capture else None)
        if any(erasure for _, erasure in fates.values()):
            self._knowledge.purge()

    def _unread(self, session: Session, after: int) -> tuple[list[Said], dict[int, datetime], int]:
        """As many of the next messages as one call takes, their times, and the number up to which they reach."""
        if not (session.capture and session.subject):  # It was erased.
            return [], {}, session.length
        messages, more = log.page(self._database, session, after, Page())
        conversation, room = list[Said](), self._batch_characters
        format, times = format_for(session.format), {message.number: message.time for message in messages}
        for message in messages:
            parts = message.parts(format)
            if text := spoken_text(message, parts)[: self._batch_characters]:
                if (room := room - len(text)) < 0:
                    return conversation, times, message.number - 1
                conversation.append(Said(message.number, any(part.role is Speaker.USER for part in parts), text))
        return conversation, times, messages[-1].number if more else max([session.length, *times])

    def _store_facts(
        self, session: Session, conversation: Sequence[Said], times: dict[int, datetime]
    ) -> list[tuple[str, Fact]]:
        """Each new fact, with the id of its note."""
        caller, space = _caller(session), session.capture or ""
        pinned = NoteFilter(subject=session.subject, pinned=True)
        notes, _ = self._knowledge.notes(caller, space, pinned, False, Page(MAX_PINNED_NOTES))
        profile = {(note.key or note.id).removeprefix(_KEY_PREFIX): note for note in notes}
        found = facts.distil(self._llm, {key: note.text for key, note in profile.items()}, conversation)
        with self._database.read() as connection:
            found = [fact for fact in found if _fate(connection, session, fact) == (True, None)]
        known = {note.text for note in notes}
        stored, room = [], MAX_PINNED_NOTES - len(notes)
        for fact in sorted(found, key=lambda fact: fact.messages[-1]):
            older, time = profile.get(fact.key), times[fact.messages[-1]]
            replaces = older and older.key == _KEY_PREFIX + fact.key
            if fact.text in known or (older and older.time > time):
                continue
            if not replaces and (room := room - 1) < 0:
                logger.warning("The profile of %s's subject is full, so a new fact was left out.", session.id)
                continue
            cited = [str(Source(session.id, number)) for number in fact.messages]
            key, about = _KEY_PREFIX + fact.key, {"messages": cited}
            draft = Draft(fact.text, key, cited[-1], about, subject=session.subject, time=time, pinned=True)
            stored.append((self._knowledge.remember(caller, space, [draft])[0], fact))
        return stored


def _caller(session: Session) -> Caller:
    return Caller(session.tenant, SERVER, Role.ADMIN)


def _fate(connection: Connection, session: Session, fact: Fact) -> tuple[bool, str | None]:
    """Whether all the fact's messages are still in the log, and the id of an erasure that took one."""
    with_text = and_(texts.c.tenant == entries.c.tenant, texts.c.id == entries.c.text_id)
    query = select(entries.c.live, texts.c.erasure).join(texts, with_text)
    rows = connection.execute(query.where(log.in_session(session), entries.c.number.in_(fact.messages))).all()
    return all(row.live for row in rows), next((row.erasure for row in rows if row.erasure), None)
