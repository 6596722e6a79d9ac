"""Stores what was said in a session as notes, inside the transaction that stores the messages."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, Select, select

from tercet.notes import Draft, check
from tercet_server.access.caller import Caller
from tercet_server.knowledge.changes import SpaceWrite
from tercet_server.knowledge.passages import NewPassage, prepare_without_vectors
from tercet_server.knowledge.spaces import ensure_space, granted
from tercet_server.knowledge.tables import NoteState, notes
from tercet_server.knowledge.writing import new_note
from tercet_server.models.embedder import ModelInfo
from tercet_server.storage.texts import texts


@dataclass(frozen=True)
class CapturedMessage:
    number: int  # in its session's log, so 12 for the ref m12
    speaker: str
    text: str
    time: datetime | None = None  # by default, when it is stored


class Capture:
    """Messages that are checked and cut into passages, ready to be stored. Nothing is embedded on this path."""

    def __init__(
        self,
        caller: Caller,
        space: str,
        subject: str | None,
        session_id: str,
        messages: Sequence[CapturedMessage],
        model: ModelInfo,
        on_stored: Callable[[], None],
    ) -> None:
        self._caller, self._space, self._session_id = caller, granted(caller, space), session_id
        self._model, self._on_stored = model, on_stored
        self._prepared: list[tuple[int, Draft, list[NewPassage]]] = []
        for message in messages:
            text, ref = message.text.encode(errors="replace").decode(), f"{session_id}:m{message.number}"
            draft = Draft(text, source=ref, metadata={"speaker": message.speaker}, subject=subject, time=message.time)
            check(draft, "A captured message")
            self._prepared.append((message.number, draft, prepare_without_vectors(text)))

    def store(self, connection: Connection) -> list[str]:
        """Returns the notes' ids. It locks the space, so call it before locking the session, as an erasure does."""
        if not self._prepared:
            return []
        tenant = self._caller.tenant
        write = SpaceWrite(connection, tenant, ensure_space(connection, tenant, self._space, self._model).id)
        write.space.check_model(self._model)
        new, passages = [], []
        for number, draft, of_note in self._prepared:
            note, text = new_note(write, self._caller.agent, draft)
            note.session_id, note.message = self._session_id, number
            new.append((note, text))
            passages.append((note.id, note.subject, of_note))
        write.add_notes(new)
        write.add_passages(passages)
        write.save()
        self._on_stored()
        return [note.id for note, _ in new]


def forget_captured(
    connection: Connection, caller: Caller, session_id: str, after: int, also: Select[str] | Sequence[str] | None = None
) -> int:
    """Ends the notes captured from the session's messages after this number, and `also` those ids. It counts them."""
    captured = (notes.c.session_id == session_id) & (notes.c.message > after)
    count = 0
    for which in [captured] if also is None else [captured, notes.c.id.in_(also)]:
        holders = select(notes.c.space_id).filter_by(tenant=caller.tenant).where(which)
        for space_id in sorted(set(connection.scalars(holders))):
            write = SpaceWrite(connection, caller.tenant, space_id)
            count += write.end(which, NoteState.FORGOTTEN, caller.agent)
            write.save()
    return count


def captured_id(connection: Connection, tenant: str, session_id: str, number: int) -> str | None:
    query = select(notes.c.id).filter_by(tenant=tenant, session_id=session_id, message=number, ended_at=None)
    id: str | None = connection.scalar(query.limit(1))
    return id


def newest_captured(
    connection: Connection, tenant: str, session_id: str, upto: int, limit: int
) -> list[CapturedMessage]:
    """The last messages up to this number that were captured from the session and are still live, oldest first."""
    query = select(notes.c.message, notes.c.metadata_json, texts.c.body).select_from(notes)
    query = query.join(texts, (texts.c.tenant == notes.c.tenant) & (texts.c.id == notes.c.text_id))
    query = query.where(notes.c.tenant == tenant, notes.c.session_id == session_id)
    query = query.where(notes.c.message <= upto, notes.c.ended_at.is_(None)).order_by(notes.c.message.desc())
    rows = reversed(connection.execute(query.limit(limit)).all())
    return [CapturedMessage(n, json.loads(about).get("speaker", ""), body.decode()) for n, about, body in rows]
