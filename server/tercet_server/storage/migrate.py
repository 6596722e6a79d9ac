"""Brings the schema up to date at start."""

from pathlib import Path

from alembic import command
from alembic.config import Config

from tercet_server.storage.database import Database

_PACKAGED = Path(__file__).with_name("migrations")
_FOLDER = _PACKAGED if _PACKAGED.exists() else Path(__file__).parents[3] / "migrations"  # a wheel, or a checkout
_LOCK = 7411


def migrate(database: Database) -> None:
    config = Config()
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    with database.write() as connection:
        if not database.is_sqlite:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK})")  # replicas start together
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
