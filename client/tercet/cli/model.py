"""`tercet model fetch` and `tercet reindex`."""

from pathlib import Path
from typing import Any

import click

from tercet.cli.options import storage_options
from tercet.cli.progress import progress_bar
from tercet.defaults import DEFAULT_MODEL
from tercet.extras import needs

_model_option = click.option(
    "--model", default=DEFAULT_MODEL, envvar="TERCET_MODEL", show_default=True,
    help="A sentence-transformers name, or a folder.",
)  # fmt: skip


@click.group()
def model() -> None:
    """The embedding model."""


@model.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@_model_option
def fetch(folder: Path, model: str) -> None:
    """Write the model to FOLDER, from which `tercet serve --model FOLDER` starts with no network."""
    with needs("server"):
        from tercet_server.models import cache

    cache.fetch(model, folder)
    click.echo(f"Wrote {folder}. Start with: tercet serve --model {folder}")


@click.command()
@_model_option
@storage_options
def reindex(**options: Any) -> None:
    """Embed every note with another model. Stop the server first. If interrupted, it goes on where it stopped."""
    with needs("server"):
        from tercet_server.knowledge.reindex import reindex
        from tercet_server.runtime.process import claim
        from tercet_server.runtime.settings import Settings

    settings = Settings.parse(**options)
    with claim(settings.data), progress_bar("Notes") as progress:
        count = reindex(settings, progress)
    click.echo(f"Embedded {count:,} notes. Start with: tercet serve --model {settings.model}")


COMMANDS: list[click.Command] = [model, reindex]
