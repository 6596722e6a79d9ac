"""Finding sessions and contexts. Each search walks an index in the order of its pages."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, literal_column, select

from tercet.audit_records import ContextSummary, SessionSummary
from tercet.errors import InvalidInput, PermissionDenied, TercetError
from tercet_server.access.caller import Caller
from tercet_server.sessions import store
from tercet_server.sessions.records import context_id
from tercet_server.sessions.tables import entries, sessions
from tercet_server.storage.pages import Page, token_after
from tercet_server.storage.queries import equal, unindexed, within
from tercet_server.tasks.state import task_row

IS_CONTEXT = entries.c.kind == literal_column("'context'")  # a bound value would not match the partial index
CONTEXTS = (
    select(*entries.c["session_id", "number", "time", "details", "task_id", "agent"], sessions.c.erasure)
    .outerjoin(sessions, and_(sessions.c.tenant == entries.c.tenant, sessions.c.id == entries.c.session_id))
    .where(IS_CONTEXT)
)
_ORDER = (entries.c.time, entries.c.session_id, entries.c.number)


@dataclass(frozen=True)
class SessionFilter:
    agent: str | None = None
    name: str | None = None
    task_id: str | None = None
    subject: str | None = None
    since: datetime | None = None
    until: datetime | None = None


@dataclass(frozen=True)
class ContextFilter:
    session_id: str | None = None
    task_id: str | None = None
    agent: str | None = None
    subject: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    newest_first: bool = False


def find_sessions(
    connection: Connection, caller: Caller, wanted: SessionFilter, page: Page
) -> tuple[list[SessionSummary], str]:
    agent = visible_agent(caller, wanted.agent)
    if wanted.task_id:
        task_row(connection, caller.tenant, wanted.task_id)
    which = sessions_matching(caller, agent=agent, name=wanted.name, task_id=wanted.task_id, subject=wanted.subject)
    query = select(sessions).where(*which, *within(sessions.c.created, wanted.since, wanted.until))
    rows, token = page.fetch(connection, query, sessions.c.created, sessions.c.id, newest_first=True)
    return [session_summary(store.Session(*row)) for row in rows], token


def session_summary(session: store.Session) -> SessionSummary:
    return SessionSummary(
        id=session.id,
        agent=session.agent,
        name=session.name,
        format=session.format,
        task_id=session.task_id,
        spaces=session.spaces,
        subject=session.subject,
        created=session.created,
        updated=session.updated,
        entries=session.length,
        head=session.hash,
        erasure=session.erasure,
        capture=session.capture,
        all_subjects=session.all_subjects,
    )


def find_contexts(
    connection: Connection, caller: Caller, wanted: ContextFilter, page: Page
) -> tuple[list[ContextSummary], str]:
    agent = visible_agent(caller, wanted.agent)
    query = CONTEXTS.where(entries.c.tenant == caller.tenant, *within(entries.c.time, wanted.since, wanted.until))
    if wanted.task_id:
        task_row(connection, caller.tenant, wanted.task_id)
    if wanted.session_id:
        store.find(connection, caller, wanted.session_id, erased=True)
    if wanted.session_id or wanted.subject:
        # A context still names a task that was erased, which its session no longer does.
        query = query.where(*equal((unindexed(entries.c.task_id), wanted.task_id)))
        which = sessions_matching(caller, id=wanted.session_id, agent=agent, subject=wanted.subject)
        rows, token = _merged(connection, query, which, wanted, page)
    elif given := equal((entries.c.task_id, wanted.task_id), (entries.c.agent, agent)):
        rows, token = page.fetch(connection, query.where(*given), *_ORDER, newest_first=wanted.newest_first)
    else:
        raise InvalidInput("Name the session, task, agent or subject whose contexts you want.")
    return [context_summary(row) for row in rows], token


def _merged(
    connection: Connection, query: Any, which: list[ColumnElement[bool]], wanted: ContextFilter, page: Page
) -> tuple[list[Any], str]:
    """A page of each session's contexts, merged, until the remaining sessions lie beyond the page."""
    size, backwards = page.checked_size(), wanted.newest_first
    alive = *within(sessions.c.updated, wanted.since, None), *within(sessions.c.created, None, wanted.until)
    edge = sessions.c.updated if backwards else sessions.c.created
    candidates = select(sessions.c.id, edge).where(*which, *alive).order_by(edge.desc() if backwards else edge)
    rows: list[Any] = []
    more = False
    with connection.execute(candidates) as ids:
        for id, time in ids:
            if more and (time < rows[-1].time if backwards else time > rows[-1].time):
                break
            found, token = page.fetch(
                connection, query.where(entries.c.session_id == id), *_ORDER, newest_first=backwards
            )
            rows = sorted([*rows, *found], key=_position, reverse=backwards)
            rows, more = rows[:size], more or bool(token) or len(rows) > size
    return rows, token_after(*_position(rows[-1])) if more else ""


def _position(row: Any) -> tuple[datetime, str, int]:
    return row.time, row.session_id, row.number


def context_summary(row: Any) -> ContextSummary:
    """`row` is one of `CONTEXTS`."""
    try:
        details = json.loads(row.details)
        figures = [details[name] for name in ("task_version", "tokens", "limit", "reused", "rewrite", "zones")]
    except ValueError, TypeError, KeyError:
        raise damaged(row.session_id) from None
    id, fields = context_id(row.session_id, row.number), [row.agent, row.time, row.task_id, *figures, row.erasure]
    return ContextSummary(id, row.session_id, *fields)


def damaged(session_id: str) -> TercetError:
    return TercetError(f"The record is not as Tercet wrote it; run `tercet audit verify {session_id}`.")


def visible_agent(caller: Caller, agent: str | None) -> str | None:
    if caller.role != "agent":
        return agent
    if agent not in (None, caller.agent):
        raise PermissionDenied("An agent's token reads only its own sessions; use an auditor's for the others.")
    return caller.agent


def sessions_matching(caller: Caller, **filters: str | None) -> list[ColumnElement[bool]]:
    """Conditions that only the narrowest index that fits can serve."""
    given = {name: value for name, value in filters.items() if value}
    indexes = (["id"], ["agent", "name"], ["subject"], ["task_id", "agent"], ["task_id", "name"], ["task_id"], ["name"])
    narrowest = next((columns for columns in indexes if given.keys() >= set(columns)), ["agent"])
    columns = [sessions.c[name] if name in narrowest else unindexed(sessions.c[name]) for name in given]
    return [sessions.c.tenant == caller.tenant, *equal(*zip(columns, given.values(), strict=True))]
