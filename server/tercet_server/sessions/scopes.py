"""What a session may be shown of the notes and of its task."""

from tercet_server.knowledge.scope import Scope
from tercet_server.sessions.store import Session
from tercet_server.tasks.items import Reader


def scope_of(session: Session) -> Scope:
    """The notes that this session may be shown."""
    return Scope(session.spaces, session.subject, session.all_subjects, session.id)


def reader_of(session: Session) -> Reader:
    """The items of its task that this session may be shown."""
    return Reader(session.subject, session.all_subjects)
