"""`tercet model fetch` and `tercet reindex`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tercet.cli.options import storage_options
from tercet.cli.progress import progress_bar
from tercet.defaults import DEFAULT_MODEL
from tercet.extras import needs


def embedding_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--embedding-key", envvar="TERCET_EMBEDDING_KEY", metavar="KEY",
            help="The endpoint's API key. Prefer the variable TERCET_EMBEDDING_KEY.",
        ),
        click.option(
            "--embedding-url", envvar="TERCET_EMBEDDING_URL", metavar="URL",
            help="An OpenAI-compatible endpoint that serves --model, such as http://localhost:11434/v1.",
        ),
        click.option(
            "--model", envvar="TERCET_MODEL",
            help=f"The embedding model: a sentence-transformers name, or a folder. A server keeps the model of its "
            f"stored notes; otherwise the default is {DEFAULT_MODEL}.",
        ),
    ):  # fmt: skip
        command = option(command)
    return command


@click.group()
def model() -> None:
    """The embedding model."""


@model.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--model", default=DEFAULT_MODEL, envvar="TERCET_MODEL", show_default=True, help="A name, or a folder.")
def fetch(folder: Path, model: str) -> None:
    """Write the model to FOLDER, from which `tercet serve --model FOLDER` starts with no network."""
    with needs("server"):
        from tercet_server.models import cache

    cache.fetch(model, folder)
    click.echo(f"Wrote {folder}. Start with: tercet serve --model {folder}")


@click.command()
@embedding_options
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
    click.echo(f"Embedded {count:,} notes. Start the server with the same model options.")


COMMANDS: list[click.Command] = [model, reindex]
