"""Reads a text file as any system saves it."""

from pathlib import Path

import chardet

from tercet.errors import InvalidInput

# With more to choose from, a short text is often misread.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252", "cp932", "gb18030"]


def read_text(path: Path) -> str:
    """With line feeds, and no spaces at the ends of lines."""
    content = path.read_bytes()
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, compat_names=False)
    try:
        if "\0" not in (text := content.decode(found["encoding"] or "utf-8")):
            return "\n".join(line.rstrip(" \t") for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n"))
    except UnicodeDecodeError:
        pass
    raise InvalidInput("it is not text in a known encoding; save it as UTF-8")
