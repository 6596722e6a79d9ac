"""Brings the schema up to date at start."""

from pathlib import Path

from sqlalchemy import Connection, inspect

from tercet.errors import Conflict
from tercet_server.storage.database import Database

_PACKAGED = Path(__file__).with_name("migrations")
FOLDER = _PACKAGED if _PACKAGED.exists() else Path(__file__).parents[3] / "migrations"  # a wheel, or a checkout
REVISIONS = sorted(path.name.partition("_")[0] for path in FOLDER.glob("versions/[0-9]*.py"))
NEWEST = REVISIONS[-1]


def migrate(database: Database) -> None:
    with database.exclusive() as connection:
        if revision_of(connection) != NEWEST:
            upgrade(connection, NEWEST)
    database.checkpoint()  # After an upgrade or a crash it may read the whole file, which no turn should wait for.


def revision_of(connection: Connection) -> str | None:
    """None for an empty database. One that this program must not touch is refused."""
    tables = inspect(connection).get_table_names()
    if "alembic_version" not in tables:
        if tables:
            raise Conflict(f"The database holds tables that are not Tercet's ({tables[0]}); give Tercet an empty one.")
        return None
    return known(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar(), "The database")


def known(revision: object, holder: str) -> str:
    if revision not in REVISIONS:
        raise Conflict(
            f"{holder} has the schema {str(revision)[:40]!r}, and this program knows them up to {NEWEST}. "
            "Nothing was changed. Install the newer Tercet that wrote it."
        )
    return str(revision)


def upgrade(connection: Connection, revision: str) -> None:
    from alembic import command  # slow to import, and most starts have nothing to migrate
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, revision)
