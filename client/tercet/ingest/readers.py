"""Chooses how a file is split into sections, by its name."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pygments.lexers import find_lexer_class_for_filename

from tercet.errors import InvalidInput
from tercet.ingest import code, documents, jsonfiles, markdown, tables
from tercet.ingest.section import SECTION_CHARACTERS, Section, joined
from tercet.ingest.text import read_text

_MAX_SECTION_CHARACTERS = 200_000  # This is under the limit on a note, in any script.


def _paragraphs(text: str) -> Iterator[Section]:
    return (Section("", run) for run in joined(re.split(r"(?<=\n\n)(?=[^\n])", text), SECTION_CHARACTERS // 2))


_OF_TEXT: dict[str, Callable[[str], Iterable[Section]]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), markdown.sections),
    **dict.fromkeys((".txt", ".text", ".rst", ".adoc", ".org", ".log", ""), _paragraphs),
    **dict.fromkeys((".csv", ".tsv"), tables.from_csv),
    **dict.fromkeys((".html", ".htm", ".xhtml"), documents.html),
    **dict.fromkeys((".py", ".pyi"), code.python),
    **dict.fromkeys((".jsonl", ".ndjson"), jsonfiles.lines),
    ".json": jsonfiles.document,
    ".ipynb": jsonfiles.notebook,
}
_OF_FILE: dict[str, Callable[[Path], Iterable[Section]]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), documents.spreadsheet),
    ".docx": documents.word,
    ".pptx": documents.slides,
    ".pdf": documents.pdf,
}


def is_readable(path: Path) -> bool:
    """False for a kind of file that holds no text, such as an image or an archive."""
    suffix = path.suffix.lower()
    if path.name.startswith("~$"):  # Office keeps this file beside a document that is open.
        return False
    return suffix in _OF_TEXT or suffix in _OF_FILE or find_lexer_class_for_filename(path.stem + suffix) is not None


def read(path: Path, encoding: str) -> Iterator[Section]:
    if not (is_readable(path) and path.is_file()):
        raise InvalidInput("it is not a kind of file that can be read; `tercet ingest --help` lists those")
    suffix = path.suffix.lower()
    if suffix in _OF_FILE:
        sections = _OF_FILE[suffix](path)
    else:
        sections = _OF_TEXT.get(suffix, code.any_language)(read_text(path, encoding))
    for section in sections:
        for start in range(0, len(section.text), _MAX_SECTION_CHARACTERS):
            if (text := section.text[start : start + _MAX_SECTION_CHARACTERS]).strip():
                yield section._replace(text=text.strip("\n").rstrip())
