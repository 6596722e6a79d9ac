"""Splits a file along its own structure: headings, definitions, paragraphs, pages or records."""

import ast
import io
import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from pygments.lexers import find_lexer_class_for_filename

from tercet.errors import InvalidInput
from tercet.ingest import jsonlines
from tercet.ingest.text import read_text

_SECTION_CHARACTERS = 1500  # about one passage
_MAX_SECTION_CHARACTERS = 200_000  # under the limit on a note in any script
_PROSE = {".txt", ".text", ".rst", ".adoc", ".org", ".log", ".csv", ".tsv", ""}


class Section(NamedTuple):
    title: str
    text: str
    metadata: dict[str, Any] | None = None


Reader = Callable[[Path], Iterable[Section]]


def reader_for(path: Path) -> Reader | None:
    """None for a kind of file that holds no text, such as an image or an archive."""
    suffix = path.suffix.lower()
    if reader := _READERS.get(suffix):
        return reader
    if suffix not in _PROSE and not find_lexer_class_for_filename(path.stem + suffix):
        return None
    return _paragraphs if suffix in _PROSE else _code


def read(path: Path, reader: Reader) -> Iterator[Section]:
    for section in reader(path):
        for start in range(0, len(section.text), _MAX_SECTION_CHARACTERS):
            if (text := section.text[start : start + _MAX_SECTION_CHARACTERS]).strip():
                yield section._replace(text=text.strip("\n").rstrip())


def _markdown(path: Path) -> Iterator[Section]:
    """A section for each heading. It opens with the headings above it, which say what it is about."""
    text = read_text(path)
    front_matter = re.match(r"---\n.*?\n---\n", text, re.DOTALL)  # else its last line would be a heading
    lines = text.split("\n")
    skipped = front_matter[0].count("\n") if front_matter else 0
    tokens = MarkdownIt().disable("inline").parse("\n" * skipped + "\n".join(lines[skipped:]))
    headings = [
        (int(token.tag[1]), inline.content, token.map[0], token.map[1])
        for token, inline in itertools.pairwise(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    starts = [start for _, _, start, _ in headings] + [len(lines)]
    yield Section("", "\n".join(lines[: starts[0]]))
    above: dict[int, str] = {}
    for position, (level, name, _, body_start) in enumerate(headings):
        above = {outer: title for outer, title in above.items() if outer < level} | {level: name}
        title, body = " > ".join(above.values()), "\n".join(lines[body_start : starts[position + 1]]).strip("\n")
        has_children = position + 1 < len(headings) and headings[position + 1][0] > level
        if body.strip() or not has_children:
            yield Section(title, f"{title}\n\n{body}")


def _python(path: Path) -> Iterable[Section]:
    text = read_text(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the file's escapes, which are not ours to report
            module = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # another Python's syntax is still code
        return _code(path)
    lines = text.split("\n")
    return _definitions(lines, module.body, 0, len(lines), "")


def _definitions(lines: list[str], body: list[ast.stmt], start: int, end: int, owner: str) -> Iterator[Section]:
    """Each function and class with the comments above it, and what lies between. A long class is split likewise."""
    for node in body:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            first, last = min(part.lineno for part in (node, *node.decorator_list)) - 1, node.end_lineno or end
            while first > start and lines[first - 1].lstrip().startswith("#"):
                first -= 1
            yield Section(owner, "\n".join(lines[start:first]))
            name, text = f"{owner}.{node.name}".lstrip("."), "\n".join(lines[first:last])
            if isinstance(node, ast.ClassDef) and len(text) > _SECTION_CHARACTERS:
                yield from _definitions(lines, node.body, first, last, name)
            else:
                yield Section(name, f"# {name}\n{text}" if owner else text)
            start = last
    yield Section(owner, "\n".join(lines[start:end]))


def _code(path: Path) -> Iterator[Section]:
    """In most languages a definition starts at the margin after a blank line."""
    return _joined(re.split(r"(?<=\n\n)(?=[^\s})\]])", read_text(path)), _SECTION_CHARACTERS // 5)


def _paragraphs(path: Path) -> Iterator[Section]:
    return _joined(re.split(r"(?<=\n\n)(?=[^\n])", read_text(path)), _SECTION_CHARACTERS // 2)


def _joined(blocks: Iterable[str], least: int) -> Iterator[Section]:
    """Joins blocks until they have `least` characters, because a short one says little alone."""
    text = ""
    for block in blocks:
        text += block
        if len(text) >= least:
            yield Section("", text)
            text = ""
    yield Section("", text)


def _pdf(path: Path) -> list[Section]:
    from pypdf import PdfReader

    content = io.BytesIO(path.read_bytes())
    try:
        pages = [page.extract_text() for page in PdfReader(content).pages]
    except Exception as error:  # a damaged file raises errors of many kinds
        raise InvalidInput(f"it is damaged or needs a password ({error})") from None
    if not any(map(str.strip, pages)):
        raise InvalidInput("it has no text; a scan needs OCR first")
    return [Section(f"page {number}", text, {"page": number}) for number, text in enumerate(pages, 1)]


def _records(path: Path) -> Iterator[Section]:
    """A record with a `text` keeps its other members as metadata; any other is stored as its members' lines."""
    for _, record in jsonlines.records(path):
        if isinstance(record, dict) and isinstance(record.get("text"), str):
            text = record.pop("text")
            nested = record.pop("metadata") if isinstance(record.get("metadata"), dict) else {}
            yield Section(str(record.get("key") or record.get("id") or ""), text, record | nested)
        else:
            yield Section("", jsonlines.as_text(record))


_READERS: dict[str, Reader] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), _markdown),
    **dict.fromkeys((".py", ".pyi"), _python),
    **dict.fromkeys((".jsonl", ".ndjson"), _records),
    ".pdf": _pdf,
}
