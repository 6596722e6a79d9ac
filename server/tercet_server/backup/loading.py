"""Reads a file into a database, in one transaction. The indexes then rebuild themselves."""

import contextlib
import itertools
import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from sqlalchemy import Connection, Table, exc, or_, select

from tercet.errors import Conflict, InvalidInput
from tercet_server.access.tokens import issue_operator
from tercet_server.backup import files, writing
from tercet_server.common.batching import batched_by_size
from tercet_server.knowledge.tables import spaces
from tercet_server.sessions.tables import sessions
from tercet_server.storage import migrate
from tercet_server.storage.database import Database, insert_if_new
from tercet_server.tasks.tables import tasks

_COLLECTION = re.compile(r"[\w-]+", re.ASCII)  # A collection's name becomes the name of a folder.
_BATCH = 200
_HINTS = {
    files.Kind.BACKUP: "a backup of all tenants; load it with `tercet restore`",
    files.Kind.TENANT: "one tenant's export; load it with `tercet tenant import`",
    files.Kind.SUBJECT: "an export about one subject, which is for reading and cannot be loaded",
}


def restore(database: Database, file: IO[bytes], token_file: Path, advance: Callable[[], None]) -> Counter[str]:
    """Fills an empty database from a backup of this or an older version. Counts the rows of each table."""
    with files.reading(file) as (header, lines), database.exclusive() as connection:
        _expect(header, files.Kind.BACKUP)
        if migrate.revision_of(connection):
            raise Conflict("That database is in use. Restore into a new data folder, or an empty PostgreSQL database.")
        migrate.upgrade(connection, migrate.known(header["schema"], "The backup"))
        counts = _load(connection, lines, None, advance)
        migrate.upgrade(connection, migrate.NEWEST)
        issue_operator(connection, token_file)  # A backup holds only the hashes of tokens.
    return counts


def import_tenant(
    database: Database, file: IO[bytes], scratch: Path, advance: Callable[[], None]
) -> tuple[str, Counter[str]]:
    """Adds a tenant from an export of this or an older version, also under running servers.

    Temporary files go in the folder `scratch`. Returns the tenant's name and the number of rows in each table.
    """
    with files.reading(file) as (header, lines), contextlib.ExitStack() as stack:
        _expect(header, files.Kind.TENANT)
        tenant, revision = str(header["tenant"]), migrate.known(header["schema"], "The export")
        if revision != migrate.NEWEST:
            lines = stack.enter_context(_upgraded(lines, revision, tenant, scratch, advance))
        migrate.migrate(database)
        with database.exclusive() as connection:
            for table in (sessions, tasks, spaces):
                if connection.execute(select(table.c.id).filter_by(tenant=tenant).limit(1)).first():
                    raise Conflict(f"The tenant {tenant[:60]!r} already holds {table.name} here; nothing was imported.")
            return tenant, _load(connection, lines, tenant, advance)


@contextlib.contextmanager
def _upgraded(
    lines: Iterator[Any], revision: str, tenant: str, scratch: Path, advance: Callable[[], None]
) -> Iterator[Iterator[Any]]:
    """Gives the lines of an older export as this version would write them.

    Migrations change a whole database, so they run in a temporary one that holds only this tenant.
    """
    with (
        tempfile.TemporaryDirectory(prefix="import-", dir=scratch) as folder,
        contextlib.closing(Database(f"sqlite:///{quote(folder)}/old.db")) as old,
    ):
        with old.write() as connection:
            migrate.upgrade(connection, revision)
            _load(connection, lines, tenant, advance)
            migrate.upgrade(connection, migrate.NEWEST)
        with old.read() as connection, contextlib.closing(writing.line_batches(connection, tenant)) as batches:
            yield (json.loads(line) for batch in batches for line in batch)


def _expect(header: dict[str, Any], kind: files.Kind) -> None:
    if header["kind"] != kind:
        raise InvalidInput(f"The file is {_HINTS[header['kind']]}.")


def _load(
    connection: Connection, lines: Iterator[Any], tenant: str | None, advance: Callable[[], None]
) -> Counter[str]:
    tables, counts = {table.name: table for table in files.stored_tables(connection)}, Counter[str]()
    for name, group in itertools.groupby(lines, lambda line: line["table"]):
        table = tables[name]
        stored = (files.row_of(table, line["row"]) for line in group)
        for rows in batched_by_size(stored, lambda row: len(row.get("body") or b""), _BATCH):
            for row in rows:
                _check(connection, table, row, tenant)
            try:
                if name == "tenants":
                    for row in rows:
                        insert_if_new(connection, table, **row)
                else:
                    connection.execute(table.insert(), rows)
            except exc.IntegrityError:
                raise Conflict(
                    f"The file's {name} clash with rows that are here already; nothing was stored."
                ) from None
            counts[name] += len(rows)
            advance()
    return counts


def _check(connection: Connection, table: Table, row: dict[str, Any], tenant: str | None) -> None:
    """A tenant's admin can edit its export, so nothing in one may reach beyond that tenant."""
    if table.name == "spaces" and not _COLLECTION.fullmatch(row["collection"]):
        raise ValueError("a collection's name is not Tercet's")
    if tenant is None:
        return
    if row["name" if table.name == "tenants" else "tenant"] != tenant or row.get("operator"):
        raise ValueError("a row is not the tenant's")
    if table.name == "spaces":
        # `table` is the database's own, which has the export's older schema while that is being upgraded.
        shared = or_(table.c.id == row["id"], table.c.collection == row["collection"])
        if connection.execute(select(table.c.id).where(shared)).first():
            raise Conflict("A space in the file is here already, under another tenant; nothing was stored.")
        if other := connection.scalar(select(table.c.model_name).where(table.c.model != row["model"]).limit(1)):
            raise Conflict(
                f"The notes here were embedded with {other}, and the file's with another model; nothing was stored. "
                "Run `tercet reindex --model MODEL` where the file came from, and export again."
            )
