"""Reads a text file."""

import io
from pathlib import Path

from tercet.errors import InvalidInput


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """With line feeds, and no byte order mark or spaces at the ends of lines."""
    try:
        if "\0" not in (text := path.read_text(encoding)):
            return "\n".join(line.rstrip(" \t") for line in text.removeprefix("\ufeff").split("\n"))
    except UnicodeError:
        pass
    raise InvalidInput(f"it is not text in {encoding}; name its encoding with --encoding, such as cp1252 or utf-16")


def check_encoding(encoding: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding).close()
    except LookupError, ValueError:
        raise InvalidInput(f"--encoding {encoding} is not known; give a name such as cp1252, gbk or utf-16.") from None
