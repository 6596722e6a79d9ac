"""JSON Lines: a space's export, its import, and the records of any such file."""

import dataclasses
import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet.ingest.text import read_text
from tercet.notes import Draft, Note, check

_FIELDS = [field.name for field in dataclasses.fields(Draft)]
_TIMES = ("expires_at", "time")
_FOR_READERS = ("id", "author")  # exported, but an import makes its own


def parse(text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(jsontext.dump(json.loads(text)))  # Dumping refuses NaN.
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise InvalidInput(f"line {line} is not valid JSON ({getattr(error, 'msg', error)})") from None


def records(text: str) -> Iterator[tuple[int, Any]]:
    """Each line's number and value. Only a line feed ends a line, because JSON strings may hold other breaks."""
    return ((number, parse(line, number)) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def export_line(note: Note) -> bytes:
    fields = {name: value for name in (*_FIELDS, *_FOR_READERS) if (value := getattr(note, name))}
    return jsontext.dump(fields | {name: fields[name].isoformat() for name in _TIMES if name in fields}) + b"\n"


def drafts(path: Path, encoding: str = "utf-8") -> list[Draft]:
    """Reads an export whole, so that a bad line stops the import before it has stored anything."""
    return [_draft(record, f"line {number}") for number, record in records(read_text(path, encoding))]


def _time(text: Any, what: str) -> datetime:
    try:
        return datetime.fromisoformat(str(text).strip().upper().replace("Z", "+00:00")).astimezone()
    except ValueError, OverflowError:
        raise InvalidInput(f"{what} is not a time such as 2030-01-31 or 2030-01-31T09:00:00Z.") from None


def _draft(record: Any, line: str) -> Draft:
    if not isinstance(record, dict) or "text" not in record:
        raise InvalidInput(f'{line} is not an object with a "text"; `tercet ingest` reads other records')
    if unknown := sorted(record.keys() - {*_FIELDS, *_FOR_READERS}):
        raise InvalidInput(f'{line} has the unknown member {unknown[0]!r}; put it under "metadata"')
    fields = {name: record[name] for name in _FIELDS if record.get(name) not in (None, "")}
    fields |= {name: _time(fields[name], f"`{name}` on {line}") for name in _TIMES if name in fields}
    draft = Draft(**{"text": "", **fields})
    check(draft, line)
    return draft
