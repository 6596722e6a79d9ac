"""Records what was made from what, so that an erasure or a rewind can follow."""

from collections.abc import Iterable

from sqlalchemy import Connection, Select, select

from tercet_server.sessions.sources import Source
from tercet_server.sessions.tables import derived
from tercet_server.storage.database import INSERTS


def record(connection: Connection, tenant: str, links: Iterable[tuple[Source, Source]]) -> None:
    """Each link is a source, and the message or note that was made from it."""
    rows = [dict(zip(derived.c.keys(), (tenant, *source, *target), strict=True)) for source, target in links]
    if rows:
        connection.execute(INSERTS[connection.dialect.name](derived).on_conflict_do_nothing(), rows)


def notes_from(tenant: str, session_id: str, after: int) -> Select[str]:
    """The ids of the notes that were made from the session's messages after this number."""
    targets = select(derived.c.target).filter_by(tenant=tenant, source=session_id, target_message=0)
    return targets.where(derived.c.source_message > after)
