"""Runs erasures, records them, and cleans the files afterwards."""

import logging
import threading
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, select

from tercet.admin_records import Erasure
from tercet.errors import Unavailable
from tercet_server.access.caller import Caller, Role
from tercet_server.access.idempotency import IdempotencyKey
from tercet_server.access.tables import tenants
from tercet_server.common import checks
from tercet_server.common.errors import Exhausted
from tercet_server.common.retention import checked_rules
from tercet_server.erasure.eraser import Eraser
from tercet_server.erasure.tables import ErasureRow, Scope, erasures
from tercet_server.knowledge.service import Knowledge
from tercet_server.sessions.service import Sessions
from tercet_server.storage.database import Database
from tercet_server.storage.pages import Page
from tercet_server.storage.schema import recorded_time
from tercet_server.tasks.events import SERVER
from tercet_server.tasks.service import Tasks

logger = logging.getLogger(__name__)

_ROWS = select(*erasures.c[ErasureRow._fields])


class Erasures:
    def __init__(self, database: Database, sessions: Sessions, tasks: Tasks, knowledge: Knowledge) -> None:
        self._database, self._sessions, self._tasks, self._knowledge = database, sessions, tasks, knowledge
        self._purging = threading.Lock()

    def erase(self, caller: Caller, kind: Scope, which: Any, dry_run: bool, idempotency: IdempotencyKey) -> Erasure:
        """`which` is an id or a name, or retention rules. A dry run is rolled back, so its counts are exact."""
        if kind == Scope.RETENTION:
            which = checked_rules(which)
        else:
            checks.name(
                which[-checks.MAX_NAME_CHARACTERS :] if kind == Scope.MESSAGE else which, f"The {kind} to erase"
            )
        tenant = caller.tenant_named(which if kind == Scope.TENANT else "")
        with self._database.write() as connection:
            if first := idempotency.first_result(connection):
                row = ErasureRow(*connection.execute(_ROWS.filter_by(tenant=tenant, id=first)).one())
            else:
                row = self._erase(connection, caller, tenant, kind, which)
                if dry_run or (kind in (Scope.SUBJECT, Scope.RETENTION) and not row.counts):
                    connection.rollback()
                    return _record(row._replace(id=""))
                idempotency.record(connection, row.id, row.id)
        _log(row)
        try:
            self.purge()
        except Unavailable as error:
            raise Exhausted(
                f"The erasure {row.id} is done, but the database's files may still hold its bytes. "
                f"The server tries again each minute. {error}"
            ) from error
        return _record(row)

    def apply_retention(self, days: Mapping[str, float]) -> None:
        with self._database.read() as connection:
            names = connection.scalars(select(tenants.c.name)).all() if days else []
        for tenant in names:
            with self._database.write() as connection:
                row = self._erase(connection, Caller(tenant, SERVER, Role.ADMIN), tenant, Scope.RETENTION, days)
                if not row.counts:
                    connection.rollback()
                    continue
            _log(row)
        self.purge()

    def purge(self) -> None:
        """Cleans memory and files after the erasures that are committed, including any that a crash cut short."""
        with self._purging:
            with self._database.read() as connection:
                pending = connection.execute(select(erasures.c.tenant, erasures.c.id).filter_by(purged=False)).all()
            if not pending:
                return
            self._sessions.forget_cached({tenant for tenant, _ in pending})
            self._knowledge.purge()  # This also scrubs the database's files.
            with self._database.write() as connection:
                for tenant, id in pending:
                    connection.execute(erasures.update().filter_by(tenant=tenant, id=id).values(purged=True))

    def page(self, caller: Caller, tenant: str, page: Page) -> tuple[list[Erasure], str]:
        query = _ROWS.filter_by(tenant=caller.tenant_named(tenant))
        with self._database.read() as connection:
            rows, following = page.fetch(connection, query, erasures.c.time, erasures.c.id, newest_first=True)
        return [_record(ErasureRow(*row)) for row in rows], following

    def _erase(self, connection: Connection, caller: Caller, tenant: str, kind: Scope, which: object) -> ErasureRow:
        eraser = Eraser(connection, self._tasks, caller, tenant)
        target = getattr(eraser, kind)(which)
        eraser.finish()
        counts = {name: count for name, count in eraser.counts.items() if count}
        row = ErasureRow(tenant, eraser.id, kind, target, caller.agent, recorded_time(), counts, purged=not counts)
        connection.execute(erasures.insert(), row._asdict())
        return row


def _record(row: ErasureRow) -> Erasure:
    return Erasure(row.id, row.kind, row.target, row.author, row.time, **row.counts)


def _log(row: ErasureRow) -> None:
    fields = {"tenant": row.tenant, "erasure": row.id, "kind": row.kind, **row.counts}
    logger.info("Erased.", extra={"fields": fields})
