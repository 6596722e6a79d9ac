"""`tercet ingest`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tercet.cli.note_options import encoding_option
from tercet.cli.options import json_option, with_client
from tercet.cli.output import as_json_text, printable
from tercet.cli.progress import progress_bar

if TYPE_CHECKING:
    from tercet.client import Client


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, readable=False, path_type=Path))
@click.option("--space", required=True, help="The space to load into.")
@encoding_option
@json_option
@with_client
def ingest(memory: Client, paths: tuple[Path, ...], space: str, encoding: str, as_json: bool) -> None:
    """Load files into a space.

    Reads Markdown, text, source code, HTML, CSV, JSON, notebooks, PDF, Word, Excel and PowerPoint.
    Skips hidden files and what git ignores. Run again, it updates what changed and forgets what is gone from PATHS.
    Exits with 1 if a file could not be read, after loading the rest.
    """
    from tercet.ingest import sync

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its remarks name no file; ours do
    with progress_bar("Files") as progress:
        outcome = sync.ingest(memory, paths, space, progress, encoding=encoding)
    for path in outcome.skipped_paths:
        click.echo(printable(f"Skipped {path}: this kind of file is not read."), err=True)
    for path, reason in outcome.failed.items():
        click.echo(printable(f"Could not read {path}: {reason}"), err=True)
    click.echo(
        as_json_text(outcome)
        if as_json
        else f"Files: {outcome.files:,} read, {outcome.skipped:,} skipped, {len(outcome.failed):,} unreadable. "
        f"Notes: {outcome.stored:,} stored, {outcome.unchanged:,} unchanged, {outcome.forgotten:,} forgotten."
    )
    if outcome.failed:
        raise SystemExit(1)


COMMANDS = [ingest]
