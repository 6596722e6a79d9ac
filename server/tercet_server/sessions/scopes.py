"""What a session may be shown of the notes and of its task."""

from tercet_server.access.caller import Caller
from tercet_server.common.ids import IdKind
from tercet_server.knowledge.scope import Scope
from tercet_server.knowledge.service import Knowledge
from tercet_server.sessions.sources import Source
from tercet_server.sessions.store import Session
from tercet_server.tasks.items import Reader


def scope_of(session: Session) -> Scope:
    """The notes that this session may be shown."""
    return Scope(session.spaces, session.subject, session.all_subjects, session.id)


def reader_of(session: Session) -> Reader:
    """The items of its task that this session may be shown."""
    return Reader(session.subject, session.all_subjects)


def note_behind(knowledge: Knowledge, caller: Caller, session: Session, ref: str) -> str | None:
    """The id of the note that a ref names. A message captured in another session goes by its own ref."""
    if IdKind.NOTE.names(ref):
        return ref
    source = Source.parse(ref)
    if source is None or not source.message or source.id == session.id:
        return None
    id = knowledge.captured_id(caller, source.id, source.message)
    return id if id and not knowledge.withdrawn(caller, scope_of(session), [id]) else None
