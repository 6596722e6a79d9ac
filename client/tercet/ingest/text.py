"""Reads a text file as any system saves it."""

from pathlib import Path

from charset_normalizer import from_bytes

from tercet.errors import InvalidInput

# With more to choose from, a short text is often misread.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]


def read_text(path: Path) -> str:
    match = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if match is None or "\0" in str(match):
        raise InvalidInput("it is not text in a known encoding; save it as UTF-8")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")
