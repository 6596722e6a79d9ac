"""Prints the Alembic operations that would bring a freshly migrated database in line with the tables in the code."""

import tempfile

from alembic.autogenerate import produce_migrations, render_python_code
from alembic.migration import MigrationContext

import tercet_server.transport.grpc.server  # noqa: F401  (declares every table)
from tercet_server.storage.database import Database
from tercet_server.storage.migrate import migrate
from tercet_server.storage.schema import Name, Time, metadata


def spell(kind, item, _):
    """Migrations spell out their types, so that they never change with the code."""
    return kind == "type" and {Name: "NAME", Time: "sa.BigInteger()"}.get(type(item), False)


with tempfile.TemporaryDirectory() as folder:
    database = Database(f"sqlite:///{folder}/draft.db")
    migrate(database)
    with database.read() as connection:
        script = produce_migrations(MigrationContext.configure(connection), metadata)
    database.close()
print(
    *(line for line in render_python_code(script.upgrade_ops, render_item=spell).splitlines() if "###" not in line),
    sep="\n",
)
