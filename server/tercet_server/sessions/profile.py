"""A person's profile is their pinned notes. These tools let a model keep it, for its session's subject only."""

from collections.abc import Sequence

from tercet.errors import InvalidInput, NotFound, PermissionDenied
from tercet.notes import Draft, Note
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import NO_KEY
from tercet_server.common.masking import masked
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.knowledge.store import NoteChange
from tercet_server.sessions import store
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.scopes import note_behind
from tercet_server.sessions.store import Session

MAX_FACT_CHARACTERS = 500  # A fact is in every context of its subject's.


def profile_space(session: Session) -> str | None:
    """Where the session's model writes. None if it has no subject, or it is unclear which space is meant."""
    only = session.spaces[0] if len(session.spaces) == 1 else None
    return (session.capture or only) if session.subject else None


def remember(dependencies: Dependencies, caller: Caller, session: Session, text: str, key: str) -> str:
    draft = Draft(_fact(text), key=key or None, source=session.id, subject=session.subject, pinned=True)
    ids = dependencies.knowledge.remember(caller, profile_space(session) or "", [draft])
    _follow_erasure(dependencies, session, ids)
    return f"Remembered as {ids[0]}."


def correct(dependencies: Dependencies, caller: Caller, session: Session, ref: str, text: str) -> str:
    note = _own_note(dependencies, caller, session, ref)
    if note.metadata.get("speaker") and not note.pinned:
        raise InvalidInput("That note records what was said. Forget it, or remember what holds now.")
    change = NoteChange(_fact(text), source=session.id, metadata=None, expires_at=None, permanent=False)
    corrected = dependencies.knowledge.update(caller, note.id, change, NO_KEY)
    _follow_erasure(dependencies, session, [corrected.id])
    return f"Corrected, now as {corrected.id}."


def forget(dependencies: Dependencies, caller: Caller, session: Session, ref: str) -> str:
    dependencies.knowledge.forget(caller, _own_note(dependencies, caller, session, ref).id, None, NoteFilter(), NO_KEY)
    return "Forgotten."


def _fact(text: str) -> str:
    if not text.strip() or len(text) > MAX_FACT_CHARACTERS:
        raise InvalidInput(f"`text` must be one fact, of at most {MAX_FACT_CHARACTERS} characters.")
    return masked(text)


def _own_note(dependencies: Dependencies, caller: Caller, session: Session, ref: str) -> Note:
    knowledge, ref = dependencies.knowledge, ref.strip()
    note = knowledge.get(caller, note_behind(knowledge, caller, session, ref) or ref)
    # Another person's note looks like one that does not exist.
    if note.space not in session.spaces or note.subject not in (None, session.subject):
        raise NotFound(f"There is no note {ref[:40]!r}.")
    if note.subject is None:
        raise PermissionDenied("That note is shared with everyone; only notes about this person can be changed.")
    return note


def _follow_erasure(dependencies: Dependencies, session: Session, note_ids: Sequence[str]) -> None:
    """Erases the new notes if the session was erased while they were being embedded, since that erasure missed them."""
    with dependencies.database.write() as connection:
        if not (erasure := store.lock(connection, session.tenant, session.id).erasure):
            return
        dependencies.knowledge.erase(connection, session.tenant, erasure, ids=note_ids)
    dependencies.knowledge.purge()
    raise NotFound(f"The session {session.id} was erased.")
