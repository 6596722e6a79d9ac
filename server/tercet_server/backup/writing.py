"""Writes one moment of the database to a file."""

import gzip
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, false, func, select, true, union

from tercet.errors import NotFound
from tercet_server.access.tables import tenants
from tercet_server.backup import files
from tercet_server.backup.subject import readable_export
from tercet_server.common.batching import BATCH_BYTES
from tercet_server.common.errors import Exhausted
from tercet_server.common.priority import give_way
from tercet_server.knowledge.erasure import about
from tercet_server.knowledge.tables import notes
from tercet_server.sessions.tables import sessions
from tercet_server.storage import compression
from tercet_server.storage.database import Database
from tercet_server.storage.migrate import NEWEST
from tercet_server.storage.schema import now
from tercet_server.tasks.tables import task_events, tasks

_CHUNK_BYTES = 2**20
_BATCH_ROWS = 100


class Chunk(NamedTuple):
    offset: int
    content: bytes
    total_bytes: int


class Backups:
    def __init__(self, database: Database, scratch: Path) -> None:
        """Files are prepared in the folder `scratch`."""
        self._database, self._scratch = database, scratch

    def chunks(self, tenant: str | None, subject: str | None = None) -> Iterator[Chunk | None]:
        """Yields None while it prepares the file, and then the file's chunks. With no tenant, it takes them all."""
        return self._chunks(lambda file: self._write(file, tenant, subject))

    def readable_chunks(self, tenant: str, subject: str) -> Iterator[Chunk | None]:
        """The same for a text file about one person."""

        def write(file: IO[bytes]) -> Iterator[None]:
            with self._database.snapshot() as connection:
                for text in readable_export(connection, tenant, subject):
                    file.write(text.encode(errors="replace"))
                    yield None

        return self._chunks(write)

    def _chunks(self, write: Callable[[IO[bytes]], Iterator[None]]) -> Iterator[Chunk | None]:
        """It writes to a temporary file first, so that a slow client does not hold the database's snapshot open."""
        try:
            with tempfile.TemporaryFile(dir=self._scratch) as file:
                for _ in write(file):
                    give_way()
                    yield None
                total = file.tell()
                file.seek(0)
                for offset in range(0, total, _CHUNK_BYTES):
                    yield Chunk(offset, file.read(_CHUNK_BYTES), total)
        except OSError as error:
            raise Exhausted(
                f"The server has no room in its data folder to prepare the file: {error.strerror}."
            ) from None

    def _write(self, file: IO[bytes], tenant: str | None, subject: str | None) -> Iterator[None]:
        kind = files.Kind.BACKUP if tenant is None else files.Kind.TENANT if subject is None else files.Kind.SUBJECT
        header = {"format": files.FORMAT, "kind": kind, "schema": NEWEST, "tenant": tenant, "time": now().isoformat()}
        with self._database.snapshot() as connection, gzip.GzipFile("", "wb", 3, file) as packed:
            if tenant is not None and not connection.scalar(select(tenants.c.name).filter_by(name=tenant)):
                raise NotFound(f"There is no tenant {tenant[:60]!r}.")
            packed.write(files.line(header))
            for batch in line_batches(connection, tenant, subject):
                packed.writelines(batch)
                yield None


def line_batches(connection: Connection, tenant: str | None, subject: str | None = None) -> Generator[list[bytes]]:
    """Yields the lines that follow a file's header, a hundred at a time, and large texts one by one."""
    for table in files.stored_tables(connection):
        query = select(table).where(_of_tenant(table, tenant), _about(table, tenant, subject))
        parts = [(query, _BATCH_ROWS)]
        if table.name == "texts":
            is_large = func.coalesce(table.c.size, 0) > BATCH_BYTES // _BATCH_ROWS
            parts = [(query.where(~is_large), _BATCH_ROWS), (query.where(is_large), 1)]
        for part, count in parts:
            with connection.execute(part, execution_options={"yield_per": count}) as result:
                for batch in result.mappings().partitions():
                    rows = map(dict if subject is None else _readable, batch)
                    yield [files.line({"table": table.name, "row": row}) for row in rows]


def _readable(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Decompresses a text, because a subject's export is for a person to read and is never loaded."""
    return {**row, "body": compression.unpack(row["body"])} if row.get("body") else dict(row)


def _of_tenant(table: Table, tenant: str | None) -> ColumnElement[bool]:
    if tenant is None:
        return true()
    if table.name == "tokens":
        return (table.c.tenant == tenant) & ~table.c.operator
    column = table.c.name if table.name == "tenants" else table.c.get("tenant")
    return false() if column is None else column == tenant


def _about(table: Table, tenant: str | None, subject: str | None) -> ColumnElement[bool]:
    if subject is None:
        return true()
    if "subject" in table.c and table.name not in ("notes", "passages"):
        return table.c.subject == subject
    owners = union(
        *(select(kind.c.id).filter_by(tenant=tenant, subject=subject) for kind in (sessions, tasks)),
        select(notes.c.id).where(notes.c.tenant == tenant, about(tenant, subject)).correlate(None),
    )
    if table.name == "texts":  # A person's items in a shared task are texts of that task.
        items = select(task_events.c.text_id).filter_by(tenant=tenant, subject=subject)
        return table.c.owner.in_(owners) | table.c.id.in_(items)
    owner = {"entries": "session_id", "notes": "id"}.get(table.name)
    return table.c[owner].in_(owners) if owner else false()
