"""Writes what is stored about one person as plain text, for that person to read."""

import json
from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import Connection, and_, select

from tercet.errors import NotFound
from tercet_server.common.masking import masked
from tercet_server.formats import format_for
from tercet_server.formats.parts import Category, Kind, Part, Role
from tercet_server.knowledge.erasure import about
from tercet_server.knowledge.tables import NoteState, notes
from tercet_server.sessions import log
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import sessions
from tercet_server.storage.schema import now
from tercet_server.storage.texts import texts
from tercet_server.tasks.events import WITH_TEXTS, record_of
from tercet_server.tasks.items import Goal, Status, Subtask, describe
from tercet_server.tasks.tables import task_events

_SPEAKERS = {Role.USER: "You", Role.ASSISTANT: "Assistant"}
_ENDED = {NoteState.SUPERSEDED: "replaced", NoteState.FORGOTTEN: "forgotten", NoteState.EXPIRED: "expired"}


def readable_export(connection: Connection, tenant: str, subject: str) -> Iterator[str]:
    """The file's text, a piece at a time. Stored text is indented, so that it cannot pass for a heading."""
    yield f"What is stored about {subject}\n\nAs of {_moment(now())}. All times are UTC. "
    yield "Passwords, keys and card numbers are masked.\n"
    anything = False
    for title, items in (
        ("Profile", _notes(connection, tenant, subject, pinned=True)),
        ("Other notes", _notes(connection, tenant, subject, pinned=False)),
        ("Tasks", _task_items(connection, tenant, subject)),
        ("Conversations", _conversations(connection, tenant, subject)),
    ):
        for i, item in enumerate(items):
            yield f"\n\n{title}\n{'=' * len(title)}\n{item}" if i == 0 else item
            anything = True
    if not anything:
        raise NotFound("Nothing is stored about that subject. Check its spelling and letter case.")


def _notes(connection: Connection, tenant: str, subject: str, pinned: bool) -> Iterator[str]:
    with_text = and_(texts.c.tenant == notes.c.tenant, texts.c.id == notes.c.text_id)
    query = select(notes, texts.c.body).join(texts, with_text).where(notes.c.tenant == tenant, about(tenant, subject))
    # A captured note repeats a message, which its conversation shows.
    query = query.where(notes.c.pinned == pinned, notes.c.session_id.is_(None))
    for note in connection.execute(query.order_by(notes.c.stored_at, notes.c.number)):
        ended = f", {_ENDED[note.state]} on {_moment(note.ended_at)}" if note.ended_at else ""
        metadata = json.loads(note.metadata_json)
        details = [f"{name}: {value}" for name, value in {"source": note.source, **metadata}.items() if value]
        yield _item(
            f"{_moment(note.time)}{ended}", note.body.decode() + (f"\n({'; '.join(details)})" if details else "")
        )


def _task_items(connection: Connection, tenant: str, subject: str) -> Iterator[str]:
    events = WITH_TEXTS.where(task_events.c.tenant == tenant, task_events.c.subject == subject)
    task_id = None
    for row in connection.execute(events.order_by(task_events.c.task_id, task_events.c.version)):
        if (record := record_of(row)) is None or isinstance(record.item, Subtask):
            continue
        if row.task_id != task_id:
            yield f"\nTask {(task_id := row.task_id)}\n"
        label = "Goal: " if isinstance(record.item, Goal) else "Status: " if isinstance(record.item, Status) else ""
        yield _item(_moment(row.time), label + describe(record.item))


def _conversations(connection: Connection, tenant: str, subject: str) -> Iterator[str]:
    query = select(sessions).filter_by(tenant=tenant, subject=subject).order_by(sessions.c.created, sessions.c.id)
    for session in [Session(*row) for row in connection.execute(query.where(sessions.c.version > 0))]:
        heading, format = f"Conversation {session.id}, begun {_moment(session.created)}", format_for(session.format)
        yield f"\n{heading}\n{'-' * len(heading)}\n"
        for message in log.scan(connection, session, range(1, session.length + 1)):
            withdrawn = "" if message.live else ", later withdrawn"
            for part in [] if message.details.category is Category.SYSTEM else message.parts(format):
                if said := _said(part):
                    yield _item(f"{said[0]}, {_moment(message.time)} (m{message.number}){withdrawn}", said[1])


def _said(part: Part) -> tuple[str, str] | None:
    """Who spoke, and what. The application's prompts, the model's reasoning and copies of notes are left out."""
    if part.is_prompt or part.role is Role.SYSTEM or part.kind is Kind.REASONING or part.sources:
        return None
    text = " ".join(filter(None, [part.text, *(f"[{media.kind}]" for media in part.media)]))
    if part.kind in (Kind.CALL, Kind.HOSTED_CALL):
        return "The assistant used a tool", f"{part.name} {text}"
    speaker = _SPEAKERS.get(part.role) if part.kind in (Kind.TEXT, Kind.MEDIA) else None
    return (speaker or "A tool answered", text) if text else None


def _item(heading: str, text: str) -> str:
    lines = "".join(f"    {line}\n" for line in masked(text).splitlines())
    return f"\n{heading}\n{lines}"


def _moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}"
