"""Writes one moment of the database to a file."""

import gzip
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from sqlalchemy import Table, false, select, true, union

from tercet.errors import NotFound
from tercet_server.access.tables import tenants
from tercet_server.backup import files
from tercet_server.common.errors import Exhausted
from tercet_server.knowledge.erasure import about
from tercet_server.knowledge.tables import notes
from tercet_server.sessions.tables import sessions
from tercet_server.storage import compression
from tercet_server.storage.database import Database
from tercet_server.storage.migrate import NEWEST
from tercet_server.storage.schema import now
from tercet_server.tasks.tables import tasks

_CHUNK_BYTES = 2**20


def chunks(
    database: Database, folder: Path, tenant: str | None, subject: str | None = None
) -> Iterator[tuple[int, bytes, int] | None]:
    """Yields None while it writes, then each offset, content and the total size. With no tenant, it takes all.

    It writes to a nameless file first, so that a slow client holds no snapshot open.
    """
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            yield from _write(database, file, tenant, subject)
            total = file.tell()
            file.seek(0)
            for offset in range(0, total, _CHUNK_BYTES):
                yield offset, file.read(_CHUNK_BYTES), total
    except OSError as error:
        raise Exhausted(f"The server has no room in its data folder to prepare the file: {error.strerror}.") from None


def _write(database: Database, file: IO[bytes], tenant: str | None, subject: str | None) -> Iterator[None]:
    kind = "backup" if tenant is None else "tenant" if subject is None else "subject"
    header = {"format": files.FORMAT, "kind": kind, "schema": NEWEST, "tenant": tenant, "time": now().isoformat()}
    with database.snapshot() as connection, gzip.GzipFile("", "wb", 3, file) as packed:
        if tenant is not None and not connection.scalar(select(tenants.c.name).filter_by(name=tenant)):
            raise NotFound(f"There is no tenant {tenant[:60]!r}.")
        packed.write(files.line(header))
        for table in files.stored_tables(connection):
            query = select(table).where(_of_tenant(table, tenant), _about(table, tenant, subject))
            with connection.execute(query, execution_options={"yield_per": 100}) as rows:
                for some in rows.mappings().partitions():
                    written = map(dict if subject is None else _readable, some)
                    packed.writelines(files.line({"table": table.name, "row": row}) for row in written)
                    yield None


def _readable(row: Mapping[Any, Any]) -> dict[str, Any]:
    """A subject's export is for a person to read, and is never loaded."""
    return {**row, "body": compression.unpack(row["body"])} if row.get("body") else dict(row)


def _of_tenant(table: Table, tenant: str | None) -> Any:
    if tenant is None:
        return true()
    if table.name == "tokens":
        return (table.c.tenant == tenant) & ~table.c.operator
    column = table.c.name if table.name == "tenants" else table.c.get("tenant")
    return false() if column is None else column == tenant


def _about(table: Table, tenant: str | None, subject: str | None) -> Any:
    if subject is None:
        return true()
    if "subject" in table.c and table.name != "notes":
        return table.c.subject == subject
    owners = union(
        *(select(kind.c.id).filter_by(tenant=tenant, subject=subject) for kind in (sessions, tasks)),
        select(notes.c.id).where(notes.c.tenant == tenant, about(tenant, subject)).correlate(None),
    )
    owner = {"entries": "session_id", "texts": "owner", "notes": "id"}.get(table.name)
    return table.c[owner].in_(owners) if owner else false()
