"""The filters that lists share, and a list as a table, as JSON, or as a file of JSON Lines or CSV."""

import csv
import dataclasses
import functools
import json
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import click

from tercet.cli.options import json_option
from tercet.cli.output import as_json_text, show
from tercet.cli.times import TIME
from tercet.private_file import private_file

since_option = click.option("--since", type=TIME, help="At or after this time, such as '2027-01-31 14:05' or 2h.")
until_option = click.option("--until", type=TIME, help="Before this time.")
subject_option = click.option("--subject", help="About this person.")
task_option = click.option("--task", metavar="TASK", help="Of this task.")

_TABLE_ROWS = 100
# What a spreadsheet would run. An apostrophe gets one too, so that taking the first away always restores the text.
_FORMULA = re.compile(r"['\t\r\n]|\s*[=+\-@＝＋－＠]")


def listing(record_type: type, *columns: str) -> Callable[[Callable[..., Sequence[Any]]], Callable[..., None]]:
    """Adds the options for output to a command that takes `limit` and returns records. `columns` are the table's."""

    def decorate(command: Callable[..., Sequence[Any]]) -> Callable[..., None]:
        @click.option("--limit", type=click.IntRange(min=1), help=f"[default: {_TABLE_ROWS} in a table, else all]")
        @json_option
        @click.option("--export", type=click.Path(dir_okay=False, path_type=Path), help="Write a .jsonl or .csv file.")
        @functools.wraps(command)
        def listed(*given: Any, limit: int | None, as_json: bool, export: Path | None, **arguments: Any) -> None:
            if export and (as_json or export.suffix.lower() not in _WRITERS):
                raise click.UsageError("--export takes a name that ends in .jsonl or .csv, and goes without --json.")
            if empty := [name for name, value in arguments.items() if value == "" and name != "text"]:
                raise click.UsageError(f"The {empty[0]} is empty; leave it out to list everything.")
            limit = limit or (None if as_json or export else _TABLE_ROWS)
            found = command(*given, limit=limit and limit + 1, **arguments)
            if export:
                _export(found[:limit], [field.name for field in dataclasses.fields(record_type)], export)
            else:
                show(found[:limit], columns, as_json)
            if limit and len(found) > limit:
                click.echo("There are more; raise --limit to see them.", err=True)

        return listed

    return decorate


def _export(records: Sequence[Any], fields: Sequence[str], path: Path) -> None:
    with private_file(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        _WRITERS[path.suffix.lower()](records, fields, file)
    click.echo(f"Wrote {len(records):,} to {path}.", err=True)


def _write_lines(records: Sequence[Any], _: Sequence[str], file: IO[str]) -> None:
    file.writelines(f"{as_json_text(record)}\n" for record in records)


def _write_csv(records: Sequence[Any], fields: Sequence[str], file: IO[str]) -> None:
    file.write("\ufeff")  # without it Excel does not read UTF-8
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(fields)
    writer.writerows([_cell(getattr(record, field)) for field in fields] for record in records)


def _cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, (list, dict)):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        return ("'" if _FORMULA.match(value) else "") + value.replace("\0", "\\x00")  # readers stop at a NUL
    return value


_WRITERS = {".jsonl": _write_lines, ".csv": _write_csv}
