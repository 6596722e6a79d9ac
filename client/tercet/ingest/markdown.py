"""Splits Markdown at its headings. Other formats are converted to Markdown and split here too."""

import itertools
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

from tercet.ingest import tables
from tercet.ingest.section import Section

_SMALL_TABLE_CHARACTERS = 600  # A larger table gets notes of its own.


def sections(text: str) -> Iterator[Section]:
    """A section for each heading. It opens with the headings above it, which say what it is about."""
    front_matter = re.match(r"---\n.*?\n---\n", text, re.DOTALL)  # Its last line would be taken for a heading.
    lines = text.split("\n")
    skipped = front_matter[0].count("\n") if front_matter else 0
    headings = [
        (int(token.tag[1]), inline.content, token.map[0], token.map[1])
        for token, inline in itertools.pairwise(_parse("\n" * skipped + "\n".join(lines[skipped:])))
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    starts = [start for _, _, start, _ in headings] + [len(lines)]
    yield from _with_tables("", lines[: starts[0]])
    above: dict[int, str] = {}
    for position, (level, name, _, body_start) in enumerate(headings):
        above = {outer: title for outer, title in above.items() if outer < level} | {level: name}
        title, body = " > ".join(above.values()), lines[body_start : starts[position + 1]]
        if any(body):
            yield from _with_tables(title, body)
        elif position + 1 == len(headings) or headings[position + 1][0] <= level:  # No heading below repeats it.
            yield Section(title, title)


def _with_tables(title: str, lines: list[str]) -> Iterator[Section]:
    kept, large, position = [], [], 0
    for start, end, rows in _tables("\n".join(lines)):
        kept += lines[position:start]
        caption, written = tables.title_and_lines(rows)
        if sum(map(len, written)) > _SMALL_TABLE_CHARACTERS:
            large.append(rows)
        else:
            kept += [caption, *written] if caption else written
        position = end
    if body := "\n".join(kept + lines[position:]).strip("\n"):
        yield Section(title, f"{title}\n\n{body}" if title else body)
    for rows in large:
        yield from tables.sections(rows, title)


def _tables(text: str) -> Iterator[tuple[int, int, list[list[str]]]]:
    """Each table's first line, the line after its last, and its cells."""
    span: list[int] | None = None
    rows: list[list[str]] = []
    for token in _parse(text) if "|" in text else ():
        if token.type == "table_open":
            span, rows = token.map, []
        elif token.type == "tr_open":
            rows.append([])
        elif span and token.type == "inline":
            rows[-1].append(token.content)
        elif span and token.type == "table_close":
            yield span[0], span[1], rows
            span = None


def _parse(text: str) -> list[Token]:
    return MarkdownIt().enable("table").disable("inline").parse(text)
