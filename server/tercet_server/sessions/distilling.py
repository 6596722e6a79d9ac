"""The queue of sessions whose newest messages the distiller has not read. It is in SQL, so a crash loses nothing."""

from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection, select

from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import distilling
from tercet_server.storage.database import Database, insert_if_new
from tercet_server.storage.schema import now

_GATHER = timedelta(seconds=2)  # Messages that arrive in this time share one call of the model.
_LEASE = timedelta(minutes=5)  # After this, a session whose distiller failed or died is tried again.


class Queued(NamedTuple):
    tenant: str
    session_id: str
    after: int  # the number of the last message that was read


def enqueue(connection: Connection, session: Session) -> None:
    """`session` is its row before the write. One that is queued already keeps its place."""
    row = {"tenant": session.tenant, "session_id": session.id, "after": session.length, "due": now() + _GATHER}
    insert_if_new(connection, distilling, **row)


def claim(database: Database) -> Queued | None:
    """The session that has waited longest. No other replica takes it until the lease ends."""
    oldest = select(distilling).where(distilling.c.due <= now()).order_by(distilling.c.due).limit(1)
    with database.read() as connection:
        if not connection.execute(oldest).first():
            return None
    with database.write() as connection:
        if (row := connection.execute(oldest.with_for_update(skip_locked=True)).first()) is None:
            return None
        this = distilling.update().filter_by(tenant=row.tenant, session_id=row.session_id)
        connection.execute(this.values(due=now() + _LEASE))
    return Queued(row.tenant, row.session_id, row.after)


def advance(connection: Connection, queued: Queued, after: int | None) -> None:
    """Notes how far the session was read, or for None that all of it was. The caller holds the session's lock."""
    this = (distilling.c.tenant == queued.tenant, distilling.c.session_id == queued.session_id)
    if after is None:
        connection.execute(distilling.delete().where(*this))
    else:
        connection.execute(distilling.update().where(*this).values(after=after, due=now()))
