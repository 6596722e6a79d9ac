"""The file: gzip around JSON Lines. A header, then `{"table": ..., "row": {...}}` for each row, parents first.

A time is microseconds since 1970. Bytes are `{"text": ...}` where they are UTF-8, and else `{"base64": ...}`.
"""

import base64
import contextlib
import enum
import gzip
import json
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any

import orjson
from sqlalchemy import JSON, Connection, LargeBinary, MetaData, Table

from tercet.errors import InvalidInput

FORMAT = "tercet-1"


class Kind(enum.StrEnum):
    """What a file holds."""

    BACKUP = "backup"  # every tenant
    TENANT = "tenant"
    SUBJECT = "subject"  # what one tenant holds about one person


def stored_tables(connection: Connection) -> list[Table]:
    """Reads the tables from the database itself, so that none is forgotten and an older schema works too."""
    found = MetaData()
    found.reflect(connection)
    for column in (column for table in found.tables.values() for column in table.c):
        if isinstance(column.type, JSON):
            column.type.none_as_null = True  # Reflection loses this, and NULL would be loaded as JSON's null.
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def line(value: Mapping[str, Any]) -> bytes:
    return orjson.dumps(value, _bytes_as_json, orjson.OPT_APPEND_NEWLINE | orjson.OPT_NON_STR_KEYS)


def row_of(table: Table, written: dict[str, Any]) -> dict[str, Any]:
    if written.keys() != set(table.c.keys()):
        raise ValueError(f"a row has other columns than {table.name}")
    for column in table.c:
        if isinstance(column.type, LargeBinary) and (value := written[column.name]) is not None:
            written[column.name] = value["text"].encode() if "text" in value else base64.b64decode(value["base64"])
    return written


@contextlib.contextmanager
def reading(file: IO[bytes]) -> Iterator[tuple[dict[str, Any], Iterator[Any]]]:
    """Gives the header and the other lines. The last read checks gzip's length and checksum."""
    try:
        with gzip.open(file) as unpacked:
            header = json.loads(unpacked.readline(10_000))
            if header["format"] != FORMAT:
                raise ValueError("its format is unknown")
            yield header, map(json.loads, unpacked)
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidInput(
            f"The file is cut short, damaged, or not one that `tercet backup` or `tercet tenant export` wrote "
            f"({type(error).__name__}). Nothing was stored."
        ) from error


def _bytes_as_json(value: bytes) -> dict[str, str]:
    try:
        return {"text": value.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}
