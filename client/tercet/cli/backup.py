"""`tercet backup`, `tercet restore`, `tercet export` and `tercet tenant`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tercet.cli.options import json_option, storage_options, tenant_option, with_client
from tercet.cli.output import as_json_text, printable
from tercet.cli.progress import progress_bar
from tercet.extras import needs

if TYPE_CHECKING:
    from tercet.client import Client

_new_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
_old_file = click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))


@click.command()
@_new_file
@json_option
@with_client
def backup(memory: Client, file: Path, as_json: bool) -> None:
    """Write all tenants of a running server to FILE. The operator only."""
    with progress_bar("Bytes") as progress:
        size = memory.backup(file, progress=progress)
    _wrote(file, size, as_json)


@click.command()
@_old_file
@storage_options
@json_option
def restore(file: Path, data: Path, database: str | None, as_json: bool) -> None:
    """Fill a new data folder or an empty database from a backup."""
    with needs("server"):
        from tercet_server.runtime import offline
        from tercet_server.runtime.settings import Settings

    settings = Settings.parse(data=data, database=database)
    with progress_bar("Bytes") as progress:
        rows = offline.restore(settings, file, progress)
    said = f"Restored {_held(rows)}. An operator's token is in {settings.token_file}."
    click.echo(as_json_text({"rows": rows}) if as_json else said)


@click.command("export")
@_new_file
@click.option("--subject", required=True, help="The person.")
@json_option
@with_client
def export_subject(memory: Client, file: Path, subject: str, as_json: bool) -> None:
    """Write what is stored about a person to FILE, as text for them to read."""
    with progress_bar("Bytes") as progress:
        size = memory.export_subject(file, subject, progress=progress)
    _wrote(file, size, as_json)


@click.group()
def tenant() -> None:
    """Move a tenant between servers, or from SQLite to PostgreSQL."""


@tenant.command("export")
@_new_file
@tenant_option
@click.option("--subject", help="Only the rows about this person. `tercet export` writes a file for them to read.")
@json_option
@with_client
def export(memory: Client, file: Path, tenant: str | None, subject: str | None, as_json: bool) -> None:
    """Write a tenant of a running server to FILE, as gzipped JSON Lines."""
    with progress_bar("Bytes") as progress:
        size = memory.export_tenant(file, tenant, subject=subject, progress=progress)
    _wrote(file, size, as_json)


@tenant.command("import")
@_old_file
@storage_options
@json_option
def import_(file: Path, data: Path, database: str | None, as_json: bool) -> None:
    """Add an exported tenant, with its tokens, to a database. Its servers may be running."""
    with needs("server"):
        from tercet_server.runtime import offline
        from tercet_server.runtime.settings import Settings

    with progress_bar("Bytes") as progress:
        name, rows = offline.import_tenant(Settings.parse(data=data, database=database), file, progress)
    said = f"Imported the tenant {printable(name)}: {_held(rows)}."
    click.echo(as_json_text({"tenant": name, "rows": rows}) if as_json else said)


def _wrote(file: Path, size: int, as_json: bool) -> None:
    click.echo(as_json_text({"file": str(file), "bytes": size}) if as_json else f"Wrote {size:,} bytes to {file}.")


def _held(rows: Mapping[str, int]) -> str:
    return ", ".join(f"{table} {rows.get(table, 0):,}" for table in ("sessions", "tasks", "notes", "tokens"))


COMMANDS = [backup, restore, export_subject, tenant]
