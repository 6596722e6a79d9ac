"""Splits source code at its definitions. Each section has its `lines` in its metadata."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator

from tercet.ingest.section import SECTION_CHARACTERS, Section, joined


def python(text: str) -> Iterable[Section]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The file's invalid escapes are not ours to report.
            module = ast.parse(text)
    except SyntaxError, ValueError, RecursionError, MemoryError:  # Another Python's syntax is still code.
        return any_language(text)
    lines = text.split("\n")
    return _definitions(lines, module.body, 0, len(lines), "")


def any_language(text: str) -> Iterator[Section]:
    """In most languages a definition starts at the margin after a blank line."""
    lines_before = 0
    for block in joined(re.split(r"(?<=\n\n)(?=[^\s})\]])", text), SECTION_CHARACTERS // 5):
        yield _numbered("", block, lines_before)
        lines_before += block.count("\n")


def _definitions(lines: list[str], body: list[ast.stmt], start: int, end: int, owner: str) -> Iterator[Section]:
    """Each function and class with the comments above it, and what lies between. A long class is split likewise."""
    for node in body:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            first, last = min(part.lineno for part in (node, *node.decorator_list)) - 1, node.end_lineno or end
            while first > start and lines[first - 1].lstrip().startswith("#"):
                first -= 1
            yield _numbered(owner, "\n".join(lines[start:first]), start)
            name, text = f"{owner}.{node.name}".lstrip("."), "\n".join(lines[first:last])
            if isinstance(node, ast.ClassDef) and len(text) > SECTION_CHARACTERS:
                yield from _definitions(lines, node.body, first, last, name)
            else:
                yield _numbered(name, text, first)._replace(text=f"# {name}\n{text}" if owner else text)
            start = last
    yield _numbered(owner, "\n".join(lines[start:end]), start)


def _numbered(title: str, text: str, lines_before: int) -> Section:
    """Blank lines at either end are not counted."""
    first = lines_before + len(text) - len(text.lstrip("\n")) + 1
    last = first + text.strip("\n").count("\n")
    return Section(title, text, {"lines": f"{first}-{last}"})
