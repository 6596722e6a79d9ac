"""Runs erasures, records them, and cleans the files afterwards."""

import logging
import threading
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, select

from tercet.admin_records import Erasure
from tercet.errors import Unavailable
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import IdempotencyKey
from tercet_server.access.tables import tenants
from tercet_server.common import checks
from tercet_server.common.errors import Exhausted
from tercet_server.erasure.sweep import Sweep
from tercet_server.erasure.tables import erasures
from tercet_server.knowledge.service import Knowledge
from tercet_server.sessions.service import Sessions
from tercet_server.storage.database import Database
from tercet_server.storage.pages import Page
from tercet_server.storage.schema import now
from tercet_server.tasks.events import SERVER
from tercet_server.tasks.service import Tasks

logger = logging.getLogger(__name__)


class Erasures:
    def __init__(self, database: Database, sessions: Sessions, tasks: Tasks, knowledge: Knowledge) -> None:
        self._database, self._sessions, self._tasks, self._knowledge = database, sessions, tasks, knowledge
        self._purging = threading.Lock()

    def erase(self, caller: Caller, kind: str, name: str, dry_run: bool, idempotency: IdempotencyKey) -> Erasure:
        """`kind` is a scope of `Sweep`. A dry run is the same work rolled back, so its counts are the same."""
        checks.name(name, f"The {kind} to erase")
        tenant = caller.tenant_named(name if kind == "tenant" else "")
        with self._database.write() as connection:
            if first := idempotency.first_result(connection):
                row: Any = connection.execute(select(erasures).filter_by(tenant=tenant, id=first)).one()._mapping
            else:
                row = self._sweep(connection, caller, tenant, kind, name)
                if dry_run:
                    connection.rollback()
                    return _record(row | {"id": ""})
                idempotency.record(connection, row["id"], row["id"])
        _log(row)
        try:
            self.purge()
        except Unavailable as error:
            raise Exhausted(
                f"The erasure {row['id']} is done, but the database's files may still hold its bytes. "
                f"The server tries again each minute. {error}"
            ) from error
        return _record(row)

    def apply_retention(self, days: Mapping[Any, float]) -> None:
        before = {kind: now() - timedelta(days=age) for kind, age in days.items()}
        with self._database.read() as connection:
            names = connection.scalars(select(tenants.c.name)).all() if before else []
        for tenant in names:
            with self._database.write() as connection:
                row = self._sweep(connection, Caller(tenant, SERVER, "admin"), tenant, "retention", before)
                if not row["counts"]:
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
            self._sessions.forget_cached()
            self._knowledge.purge()  # which scrubs the whole database
            with self._database.write() as connection:
                for tenant, id in pending:
                    connection.execute(erasures.update().filter_by(tenant=tenant, id=id).values(purged=True))

    def page(self, caller: Caller, tenant: str, page: Page) -> tuple[list[Erasure], str]:
        query = select(erasures).filter_by(tenant=caller.tenant_named(tenant))
        with self._database.read() as connection:
            rows, following = page.fetch(connection, query, erasures.c.time, erasures.c.id, newest_first=True)
        return [_record(row._mapping) for row in rows], following

    def _sweep(self, connection: Connection, caller: Caller, tenant: str, kind: str, scope: object) -> dict[str, Any]:
        sweep = Sweep(connection, self._tasks, caller, tenant)
        target = getattr(sweep, kind)(scope)
        sweep.finish()
        counts = dict(+sweep.counts)
        row = {"tenant": tenant, "id": sweep.id, "kind": kind, "target": target, "author": caller.agent, "time": now()}
        row |= {"counts": counts, "purged": not counts}
        connection.execute(erasures.insert(), row)
        return row


def _record(row: Mapping[str, Any]) -> Erasure:
    return Erasure(row["id"], row["kind"], row["target"], row["author"], row["time"], **row["counts"])


def _log(row: Mapping[str, Any]) -> None:
    fields = {"tenant": row["tenant"], "erasure": row["id"], "kind": row["kind"], **row["counts"]}
    logger.info("Erased.", extra={"fields": fields})
