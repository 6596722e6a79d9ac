"""`tercet notes`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from tercet.cli.note_options import encoding_option, expires_option, meta_option, space_option, with_filter
from tercet.cli.options import json_option, with_client
from tercet.cli.output import as_json_text, printable, show
from tercet.cli.progress import progress_bar
from tercet.errors import InvalidInput

if TYPE_CHECKING:
    from tercet.client import Client


def _list(records: Sequence[Any], columns: Sequence[str], as_json: bool) -> None:
    """A table shows the start of each text, on one line."""
    cut = (
        {**vars(record), "text": re.sub(r"(?<=^.{100}).+", "...", " ".join(record.text[:500].split()))}
        for record in records
    )
    show(records if as_json else list(cut), columns, as_json)


@click.group()
def notes() -> None:
    """Long-term knowledge."""


@notes.command()
@click.argument("text")
@space_option
@click.option("--key", help="Supersedes the note with this key.")
@click.option("--source")
@click.option("--subject", help="The person whom it is about. Only their sessions are shown it.")
@click.option("--pinned", is_flag=True, help="Show it in every context of the sessions that may see it.")
@meta_option
@expires_option
@with_client
def add(memory: Client, text: str, **options: Any) -> None:
    """Remember TEXT, and print the note's id."""
    click.echo(memory.remember(text, **options))


@notes.command()
@click.argument("query")
@click.option("--space", required=True, multiple=True, help="May be repeated.")
@click.option("--limit", default=10, show_default=True)
@click.option("--min-relevance", default=0.0, help="From 0 to 1. A context takes notes from 0.35.")
@json_option
@with_client
@with_filter
def search(memory: Client, query: str, where: Any, as_json: bool, **options: Any) -> None:
    """Recall the best notes for QUERY."""
    hits = memory.recall(query, **options, **where)
    for name in hits.missing_spaces:
        click.echo(printable(f"There is no space {name!r}. `tercet notes spaces` lists the spaces."), err=True)
    if not hits:
        click.echo("No note matches.", err=True)
    if hits.degraded:
        click.echo("Search by meaning is down, so only keywords were searched.", err=True)
    _list(hits, ("id", "score", "relevance", "source", "text"), as_json)


@notes.command("list")
@space_option
@click.option("--all", "include_ended", is_flag=True, help="Also superseded, forgotten and expired notes.")
@click.option("--limit", type=click.IntRange(1))
@json_option
@with_client
@with_filter
def list_(memory: Client, where: Any, as_json: bool, **options: Any) -> None:
    """List a space's notes, oldest first."""
    _list(memory.notes(**options, **where), ("id", "time", "author", "state", "key", "text"), as_json)


@notes.command("show")
@click.argument("id")
@json_option
@with_client
def show_(memory: Client, id: str, as_json: bool) -> None:
    """Print one note."""
    note = memory.note(id)
    about = "".join(f"{name}: {value}\n" for name, value in vars(note).items() if value and name != "text")
    click.echo(as_json_text(note, indent=2) if as_json else printable(f"{about}\n{note.text}"))


@notes.command()
@click.argument("id")
@json_option
@with_client
def history(memory: Client, id: str, as_json: bool) -> None:
    """List every version of a note."""
    _list(memory.note_history(id), ("id", "stored_at", "author", "state", "text"), as_json)


@notes.command()
@click.argument("id", required=False)
@click.option("--space", help="Instead of ID: every note in it that matches.")
@click.option("--text", help="A new text, for one note.")
@click.option("--source", help="A new source.")
@meta_option
@expires_option
@click.option("--permanent", is_flag=True, help="Remove the expiry.")
@click.option("--pin/--unpin", "pinned", default=None, help="Show it in every context, or only when it is recalled.")
@with_client
@with_filter
def update(memory: Client, id: str | None, space: str | None, text: str | None, where: Any, **change: Any) -> None:
    """Supersede the note ID with a changed one, and print its id; or do so to many, and count them."""
    if id and not space and not where:
        click.echo(memory.update_note(id, text=text, **change).id)
    elif space and not id and text is None:
        click.echo(f"Updated {memory.update_notes(space, where, **change):,} notes.")
    else:
        raise click.UsageError("Give a note's ID, or --space with an optional filter and no --text.")


@notes.command()
@click.argument("id", required=False)
@click.option("--space", help="Instead of ID: every note in it that matches.")
@with_client
@with_filter
def forget(memory: Client, id: str | None, space: str | None, where: Any) -> None:
    """End recall of the note ID, or of many. Their text stays on record."""
    click.echo(f"Forgot {memory.forget(id, space=space, **where):,} notes.")


@notes.command()
@json_option
@with_client
def spaces(memory: Client, as_json: bool) -> None:
    """List the spaces, and count their notes."""
    show(memory.spaces(), ("name", "notes", "model"), as_json)


@notes.command()
@space_option
@click.option("--output", "-o", type=click.File("wb", lazy=True, atomic=True), default="-", help="[default: stdout]")
@with_client
@with_filter
def export(memory: Client, space: str, output: IO[bytes], where: Any) -> None:
    """Write a space's live notes as JSON Lines."""
    from tercet.ingest.jsonlines import export_line

    if not (found := memory.notes(space, **where)):
        raise click.ClickException(f"No live note in {space!r} matches; `tercet notes spaces` lists the spaces.")
    output.writelines(map(export_line, found))
    click.echo(f"Exported {len(found):,} notes.", err=True)


@notes.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@space_option
@encoding_option
@with_client
def import_(memory: Client, file: Path, space: str, encoding: str) -> None:
    """Read an export into a space. Running it again stores nothing twice."""
    from tercet.ingest import jsonlines
    from tercet.ingest.text import check_encoding

    check_encoding(encoding)
    try:
        drafts = jsonlines.drafts(file, encoding)
    except InvalidInput as error:
        raise InvalidInput(f"Nothing was imported from {file}: {error}") from None
    with progress_bar("Notes") as progress:
        for start in range(0, len(drafts), 250):
            progress(start, len(drafts))
            memory.remember_many(drafts[start : start + 250], space=space)
    click.echo(f"Imported {len(drafts):,} notes.")


COMMANDS: list[click.Command] = [notes]
