"""A part of a file that becomes one note."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

SECTION_CHARACTERS = 1500  # about one passage


class Section(NamedTuple):
    title: str  # Its note keeps its key for as long as this stays the same.
    text: str
    metadata: dict[str, Any] | None = None


def joined(blocks: Iterable[str], least: int) -> Iterator[str]:
    """Joins blocks until they have `least` characters, because a short one says little alone."""
    text = ""
    for block in blocks:
        text += block
        if len(text) >= least:
            yield text
            text = ""
    if text:
        yield text
