"""Prints records: a table for people, or JSON for scripts. Stored text never acts on the terminal."""

import dataclasses
import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text).encode(errors="backslashreplace").decode()


def as_json_text(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, default=_plain)


def _plain(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else dataclasses.asdict(value)


def show(records: Sequence[Any], columns: Sequence[str], as_json: bool) -> None:
    """Prints dataclasses or dicts: whole as JSON, or the named fields as a table."""
    if as_json:
        click.echo(as_json_text(records, indent=2))
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column in columns:
        # Ids are copied into the next command, so they stay on one line.
        table.add_column(column.replace("_", " "), overflow="fold", no_wrap=column == "id" or column.endswith("_id"))
    for record in records:
        fields = record if isinstance(record, dict) else vars(record)
        table.add_row(*(Text(printable(_cell(fields[column]))) for column in columns))
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    for line in console.render_lines(table, pad=False):
        click.echo("".join(segment.text for segment in line).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    if isinstance(value, (list, tuple)):
        return ", ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:.3f}"
    return "" if value is None else str(value)
