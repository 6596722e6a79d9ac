"""Tables, written so that each row can be read alone: `Item: Kettle; Price: 25`."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tercet.errors import InvalidInput
from tercet.ingest.section import Section, joined

_SEPARATORS = "\t;|,"  # A comma is last, because it also occurs inside cells.
_SAMPLE_ROWS = 100
_ROWS_CHARACTERS = 300  # Rows are joined into notes of about this size.
_MAX_TITLE_CHARACTERS = 300


def from_csv(text: str) -> Iterator[Section]:
    if declared := re.match(
        r'"?sep=(.?)"?\n', text, re.IGNORECASE
    ):  # Excel reads this line, and some programs write it.
        text = text[declared.end() :]
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    separator = (declared and declared[1]) or max(_SEPARATORS, key=lambda candidate: _even_rows(text, candidate))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = list(reader)
    if any(rows[-1:]) and rows[-1][-1].count("\n") > 1 and text.count('"') % 2:
        raise InvalidInput(f"a quotation mark in row {len(rows)} is never closed")
    return sections(rows)


def sections(rows: Iterable[Sequence[str]], heading: str = "") -> Iterator[Section]:
    """Each opens with `heading`. A title above the header goes into the metadata."""
    title, lines = title_and_lines(rows)
    if len(title) > _MAX_TITLE_CHARACTERS:
        yield Section("", title)
        title = ""
    for text in joined((f"{line}\n" for line in lines), _ROWS_CHARACTERS):
        yield Section("", f"{heading}\n\n{text}" if heading else text, {"title": title} if title else None)


def title_and_lines(rows: Iterable[Sequence[str]]) -> tuple[str, list[str]]:
    """Whatever stands above the header, and a line for each row below it."""
    table = [row for row in ([" ".join(cell.split()) for cell in row] for row in rows) if any(row)]
    if not table:
        return "", []
    margin = min(next(place for place, cell in enumerate(row) if cell) for row in table)
    table = [row[margin:] for row in table]
    at = _header_row(table[:_SAMPLE_ROWS])
    title, header = " ".join(cell for row in table[:at] for cell in row if cell), table[at]
    lines = [
        "; ".join(f"{name}: {cell}" if name else cell for name, cell in itertools.zip_longest(header, row) if cell)
        for row in table[at + 1 :]
        if row != header
    ]
    return title, lines or ["; ".join(filter(None, header))]


def _header_row(rows: Sequence[Sequence[str]]) -> int:
    """The first row that spans most of the table's usual width. A title fills only a cell or two."""
    widths = [max(place for place, cell in enumerate(row, 1) if cell) for row in rows]
    usual = sorted(widths)[len(widths) * 3 // 4]
    spanning = (
        at for at, row in enumerate(rows) if widths[at] >= 0.75 * usual and sum(map(bool, row)) >= min(2, usual)
    )
    return next(spanning, 0)


def _even_rows(text: str, separator: str) -> int:
    """How many of the first rows this separator cuts into the same number of cells, if that is at least two."""
    rows = itertools.islice(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), _SAMPLE_ROWS)
    widths = Counter(len(row) for row in rows if any(row))
    return max((count for width, count in widths.items() if width > 1 and count >= widths[1] / 2), default=0)
