"""Which contexts held a constraint or a note, and which left it out."""

from typing import Any

from sqlalchemy import Connection, and_, func, select

from tercet.audit_records import Holding
from tercet.errors import InvalidInput, NotFound
from tercet_server.erasure.tables import ErasureRow, erasures
from tercet_server.sessions.records import context_id
from tercet_server.sessions.tables import entries, holdings, sessions
from tercet_server.storage.pages import Page, number_in_token, token_after
from tercet_server.storage.queries import unindexed
from tercet_server.storage.texts import texts
from tercet_server.tasks.tables import task_events

_ORDER = tuple(holdings.c["time", "session_id", "number", "place"])
_STARTS = select(holdings, sessions.c.agent).outerjoin(
    sessions, and_(sessions.c.tenant == holdings.c.tenant, sessions.c.id == holdings.c.session_id)
)


def find(connection: Connection, tenant: str, source: str, held: bool | None, page: Page) -> tuple[list[Holding], str]:
    """A row of `holdings` starts a run of contexts. The token names the last whole run, and a place in the next."""
    check_source(connection, tenant, source)
    done, _, place = page.token.partition(".")
    size, after = page.checked_size(), number_in_token(place)
    query = _STARTS.where(holdings.c.tenant == tenant, holdings.c.source == source)
    pages = [
        Page(size, done).fetch(connection, query.where(holdings.c.held == kind), *_ORDER)
        for kind in ((True, False) if held is None else (held,))
    ]
    starts = sorted((start for rows, _ in pages for start in rows), key=_position)
    found: list[Holding] = []
    for start in starts[:size]:
        for number, time in _run(connection, start, after, size + 1 - len(found)):
            if len(found) == size:
                return found, f"{done}.{after}"
            id, after = context_id(start.session_id, number), number
            found.append(Holding(id, start.session_id, start.agent or "", time, start.held))
        done, after = token_after(*_position(start)), 0
    return found, done if len(starts) > size or any(more for _, more in pages) else ""


def _position(start: Any) -> list[Any]:
    return [start._mapping[key] for key in _ORDER]


def _run(connection: Connection, start: Any, after: int, limit: int) -> list[Any]:
    if not start.held and start.source.startswith("note_"):  # the next turn recalls afresh
        return [(start.number, start.time)]
    here = (
        entries.c.tenant == start.tenant,
        entries.c.session_id == start.session_id,
        unindexed(entries.c.kind) == "context",  # through the primary key, not the index by time
    )
    later = select(entries.c.number).where(*here, entries.c.number > start.number)
    rewrite = later.where(entries.c.parent == 0).order_by(entries.c.number).limit(1).correlate(None).scalar_subquery()
    span = entries.c.number >= max(start.number, after + 1), entries.c.number < func.coalesce(rewrite, 2**62)
    query = select(entries.c.number, entries.c.time).where(*here, *span).order_by(entries.c.number).limit(limit)
    return list(connection.execute(query))


def erasure_of_note(connection: Connection, tenant: str, note_id: str) -> ErasureRow | None:
    erased = select(texts.c.erasure).filter_by(tenant=tenant, owner=note_id)
    row = connection.execute(select(erasures).where(erasures.c.tenant == tenant, erasures.c.id.in_(erased))).first()
    return ErasureRow(*row) if row else None


def check_source(connection: Connection, tenant: str, source: str) -> None:
    """So that a mistyped id does not read as one that no context held."""
    if source.startswith("con_"):
        trace = select(task_events.c.item).filter_by(tenant=tenant, item=source)
    elif source.startswith("note_"):
        trace = select(texts.c.owner).filter_by(tenant=tenant, owner=source)  # which outlives an erasure
    else:
        raise InvalidInput("Give the id of a constraint (con_...) or of a note (note_...).")
    if connection.execute(trace.limit(1)).first() is None:
        raise NotFound(f"There is no constraint or note {source[:60]!r}.")
