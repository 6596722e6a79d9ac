"""Keeps a turn in flight from storing the text of a task or note that has just been erased."""

from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, select

from tercet_server.common.ids import IdKind
from tercet_server.knowledge.tables import notes
from tercet_server.tasks.tables import tasks

_STILL_THERE = {
    kind: (
        query.where(
            table.c.tenant == bindparam("tenant"), table.c.id.in_(bindparam("ids", expanding=True))
        ).with_for_update(read=True)
    )
    for kind, table, query in (
        (IdKind.TASK, tasks, select(tasks.c.id).where(tasks.c.status != "erased")),
        (IdKind.NOTE, notes, select(notes.c.id)),
    )
}


def lock_sources(connection: Connection, tenant: str, sources: Iterable[str]) -> bool:
    """Locks the sources until the commit, so that an erasure either came first and is seen, or sees this turn.

    False if one is erased. Call it before the session's row is locked: an erasure takes tasks, notes, then sessions.
    """
    shown = set(sources)
    for kind, query in _STILL_THERE.items():
        ids = [source for source in shown if kind.names(source)]
        if ids and len(connection.execute(query, {"tenant": tenant, "ids": ids}).all()) < len(ids):
            return False
    return True
