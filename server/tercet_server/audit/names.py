"""Finds sessions, tasks and people by a part of a name or an id. No index serves that, so each reads its table."""

from sqlalchemy import ColumnElement, Connection, and_, func, or_, select

from tercet.audit_records import SessionSummary
from tercet_server.access.caller import Caller
from tercet_server.audit.search import session_summary, sessions_matching, visible_agent
from tercet_server.knowledge.filters import is_live
from tercet_server.knowledge.tables import notes, spaces
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import sessions
from tercet_server.storage.pages import Page
from tercet_server.tasks.tables import tasks

_NOTES = notes.join(spaces, and_(spaces.c.tenant == notes.c.tenant, spaces.c.id == notes.c.space_id))


def sessions_named(connection: Connection, caller: Caller, part: str, limit: int) -> list[SessionSummary]:
    """Those with `part` in their name, agent or id, newest first."""
    named = or_(*(_holds(column, part) for column in sessions.c["name", "agent", "id"]))
    query = select(sessions).where(*_visible_sessions(caller), named).order_by(sessions.c.created.desc())
    return [session_summary(Session(*row)) for row in connection.execute(query.limit(limit))]


def ids_holding(connection: Connection, caller: Caller, part: str, limit: int) -> list[str]:
    """The ids of tasks and notes with `part` in them."""
    of_tasks = select(tasks.c.id).where(tasks.c.tenant == caller.tenant, _holds(tasks.c.id, part))
    of_notes = select(notes.c.id).select_from(_NOTES).where(*_visible_notes(caller), _holds(notes.c.id, part))
    return [id for query in (of_tasks, of_notes) for id in connection.scalars(query.limit(limit))]


def subjects(connection: Connection, caller: Caller, part: str, page: Page) -> tuple[list[str], str]:
    """The people whom the caller's sessions, tasks and notes are about, by name."""
    of_sessions = select(sessions.c.subject).where(*_visible_sessions(caller))
    of_tasks = select(tasks.c.subject).where(tasks.c.tenant == caller.tenant)
    of_notes = select(notes.c.subject).select_from(_NOTES).where(*_visible_notes(caller), is_live())
    subject = of_sessions.union(of_tasks, of_notes).subquery().c.subject
    rows, token = page.fetch(connection, select(subject).where(_holds(subject, part)), subject)
    return [row.subject for row in rows], token


def spaces_about(connection: Connection, caller: Caller, subject: str) -> dict[str, int]:
    """By space, how many live notes are about this person."""
    query = select(spaces.c.name, func.count()).select_from(_NOTES).group_by(spaces.c.name).order_by(spaces.c.name)
    return dict(connection.execute(query.where(*_visible_notes(caller), notes.c.subject == subject, is_live())).all())


def _holds(column: ColumnElement[str], part: str) -> ColumnElement[bool]:
    return column.icontains(part, autoescape=True)


def _visible_sessions(caller: Caller) -> list[ColumnElement[bool]]:
    return sessions_matching(caller, agent=visible_agent(caller, None))


def _visible_notes(caller: Caller) -> list[ColumnElement[bool]]:
    granted = [] if caller.spaces is None else [spaces.c.name.in_(sorted(caller.spaces))]
    return [notes.c.tenant == caller.tenant, *granted]
