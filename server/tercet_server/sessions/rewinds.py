"""What a rewind of the log does to a session's view."""

from dataclasses import replace

from sqlalchemy import Connection, bindparam, func, select

from tercet_server.context.parts import number_of
from tercet_server.context.view import State, View
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import entries

_EARLIEST = (
    select(func.min(entries.c.parent))
    .filter_by(tenant=bindparam("tenant"), session_id=bindparam("session_id"), kind="rewind")
    .where(entries.c.number > bindparam("after"))
)


def earliest_since_context(connection: Connection, session: Session) -> int | None:
    """The furthest back that the log was rewound since the last context."""
    which = {"tenant": session.tenant, "session_id": session.id, "after": session.context}
    target: int | None = connection.execute(_EARLIEST, which).scalar()
    return target


def cut_back(view: View, target: int, summarised: int) -> View:
    """The view without the messages after `target`, or an empty one if it cannot simply drop them."""
    state = view.state
    if target < max([summarised, *state.prompt, *map(number_of, state.opening)]):
        return View(State(factor=state.factor, ceiling=state.ceiling, refused_tokens=state.refused_tokens))
    fragments = tuple(
        replace(f, sources=tuple(ref for ref in f.sources if number_of(ref) <= target)) if f.is_round else f
        for f in view.fragments
    )
    return replace(view, fragments=fragments)
