"""Reads a file into a database, in one transaction. The indexes then rebuild themselves."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from sqlalchemy import Connection, Table, exc, or_, select

from tercet.errors import Conflict, InvalidInput
from tercet_server.access.tokens import issue_operator
from tercet_server.backup import files
from tercet_server.knowledge.tables import spaces
from tercet_server.sessions.tables import sessions
from tercet_server.storage import migrate
from tercet_server.storage.database import Database, insert_if_new
from tercet_server.tasks.tables import tasks

_COLLECTION = re.compile(r"[\w-]+", re.ASCII)  # it names a folder
_BATCH = 200
_HINTS = {
    "backup": "a backup of all tenants; load it with `tercet restore`",
    "tenant": "one tenant's export; load it with `tercet tenant import`",
    "subject": "an export about one subject, which is for reading and cannot be loaded",
}


def restore(database: Database, file: IO[bytes], token_file: Path, advance: Callable[[], None]) -> Counter[str]:
    """Fills an empty database from a backup of this or an older version. Counts the rows of each table."""
    with files.reading(file) as (header, lines), database.exclusive() as connection:
        _expect(header, "backup")
        if migrate.revision_of(connection):
            raise Conflict("That database is in use. Restore into a new data folder, or an empty PostgreSQL database.")
        migrate.upgrade(connection, migrate.known(header["schema"], "The backup"))
        counts = _load(connection, lines, None, advance)
        migrate.upgrade(connection, migrate.NEWEST)
        issue_operator(connection, token_file)  # a backup holds no secrets
    return counts


def import_tenant(database: Database, file: IO[bytes], advance: Callable[[], None]) -> tuple[str, Counter[str]]:
    """Adds a tenant, also under running servers. Gives its name, and counts the rows of each table."""
    with files.reading(file) as (header, lines):
        _expect(header, "tenant")
        if migrate.known(header["schema"], "The export") != migrate.NEWEST:
            raise Conflict("The export comes from an older Tercet. Upgrade that server, then export again.")
        migrate.migrate(database)
        tenant = str(header["tenant"])
        with database.exclusive() as connection:
            for table in (sessions, tasks, spaces):
                if connection.execute(select(table.c.id).filter_by(tenant=tenant).limit(1)).first():
                    raise Conflict(f"The tenant {tenant[:60]!r} already holds {table.name} here; nothing was imported.")
            return tenant, _load(connection, lines, tenant, advance)


def _expect(header: dict[str, Any], kind: str) -> None:
    if header["kind"] != kind:
        raise InvalidInput(f"The file is {_HINTS[header['kind']]}.")


def _load(
    connection: Connection, lines: Iterator[Any], tenant: str | None, advance: Callable[[], None]
) -> Counter[str]:
    tables, counts = {table.name: table for table in files.stored_tables(connection)}, Counter[str]()
    for name, group in itertools.groupby(lines, lambda line: line["table"]):
        table = tables[name]
        while rows := [files.row_of(table, line["row"]) for line in itertools.islice(group, _BATCH)]:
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
        shared = or_(spaces.c.id == row["id"], spaces.c.collection == row["collection"])
        if connection.execute(select(spaces.c.id).where(shared)).first():
            raise Conflict("A space in the file is here already, under another tenant; nothing was stored.")
        if other := connection.scalar(select(spaces.c.model_name).where(spaces.c.model != row["model"]).limit(1)):
            raise Conflict(
                f"The notes here were embedded with {other}, and the file's with another model; nothing was stored. "
                "Run `tercet reindex --model MODEL` where the file came from, and export again."
            )
