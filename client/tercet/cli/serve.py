"""`tercet serve`."""

from pathlib import Path
from typing import Any

import click

from tercet.cli.options import server_extra
from tercet.defaults import DEFAULT_MODEL, DEFAULT_PORT, data_folder


@click.command(context_settings={"auto_envvar_prefix": "TERCET", "show_default": True})
@click.option(
    "--data", type=click.Path(file_okay=False, path_type=Path), default=data_folder, show_default="~/.tercet",
    help="The folder for the database, the indexes and admin.token.",
)  # fmt: skip
@click.option("--port", type=click.IntRange(1, 65535), default=DEFAULT_PORT, help="The gRPC port.")
@click.option("--database", metavar="URL", help="A PostgreSQL database, instead of SQLite in the data folder.")
@click.option("--chroma", metavar="URL", help="A Chroma server, instead of Chroma in the data folder.")
@click.option("--model", default=DEFAULT_MODEL, help="The embedding model: a sentence-transformers name, or a folder.")
@click.option("--window", "windows", multiple=True, metavar="MODEL=TOKENS", help="A chat model's context window.")
@click.option("--tokenizer", "tokenizers", multiple=True, metavar="MODEL=FILE", help="A chat model's tokenizer.json.")
@click.option("--summariser", metavar="MODEL", help="A litellm model, or python:MODULE:FUNCTION, to write summaries.")
def serve(**options: Any) -> None:
    """Run the server. Each option can also be set as TERCET_<OPTION>."""
    with server_extra():
        from tercet_server.process import run
        from tercet_server.settings import Settings

    run(Settings.parse(**options))


COMMANDS = [serve]
