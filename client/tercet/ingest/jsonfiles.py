"""JSON files, JSON Lines and notebooks, as their readable text."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tercet.errors import InvalidInput
from tercet.ingest import code, jsonlines, markdown
from tercet.ingest.section import SECTION_CHARACTERS, Section, joined

_COMMENT_OR_TRAILING_COMMA = re.compile(r"^[ \t]*(?://|/\*)|,\s*[}\]]|,\s+//", re.MULTILINE)
_MAX_OUTPUT_CHARACTERS = 1000


def lines(text: str) -> Iterator[Section]:
    return (_record(record) for _, record in jsonlines.records(text))


def document(text: str) -> Iterable[Section]:
    """A list of objects is read like JSON Lines. Anything else is split along its members."""
    try:
        value = jsonlines.parse(text or "{}")
    except InvalidInput:
        if _COMMENT_OR_TRAILING_COMMA.search(text):  # Settings files such as tsconfig.json allow these.
            return code.any_language(text)
        raise
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return map(_record, value)
    return (Section("", part) for part in joined(_members(value, ""), SECTION_CHARACTERS // 5))


def notebook(text: str) -> Iterator[Section]:
    """Its Markdown, its code, and the start of each output that is text."""
    blocks = []
    try:
        for cell in jsonlines.parse(text)["cells"]:
            if cell["cell_type"] == "markdown":
                blocks.append("".join(cell["source"]))
                continue
            outputs = (out.get("text") or out.get("data", {}).get("text/plain", "") for out in cell.get("outputs", ()))
            parts = ["".join(cell["source"]), *("".join(output)[:_MAX_OUTPUT_CHARACTERS] for output in outputs)]
            blocks += [f"````\n{part.rstrip()}\n````" for part in parts if part.strip()]
    except LookupError, TypeError, AttributeError:
        raise InvalidInput("it is not a Jupyter notebook of format 4") from None
    return markdown.sections("\n\n".join(blocks).replace("\r\n", "\n"))


def _record(record: Any) -> Section:
    """A record with a `text` keeps its other members as metadata. Any other is stored as its members' lines."""
    if isinstance(record, dict) and isinstance(record.get("text"), str):
        text = record.pop("text")
        nested = record.pop("metadata") if isinstance(record.get("metadata"), dict) else {}
        return Section(str(record.get("key") or record.get("id") or ""), text, record | nested)
    return Section("", "".join(_lines(record, "")))


def _members(value: Any, path: str) -> Iterator[str]:
    """The value's lines, in blocks that keep a small object together."""
    text = "".join(_lines(value, path))
    if len(text) <= SECTION_CHARACTERS // 2 or not (children := _children(value, path)):
        yield text
        return
    for child_path, child in children:
        yield from _members(child, child_path)


def _lines(value: Any, path: str) -> Iterator[str]:
    """A line for each plain value, after the path that leads to it."""
    if children := _children(value, path):
        for child_path, child in children:
            yield from _lines(child, child_path)
    elif path or value:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield f"{path}: {text}\n" if path else f"{text}\n"


def _children(value: Any, path: str) -> list[tuple[str, Any]]:
    """A list of plain values stays on one line."""
    if isinstance(value, dict):
        return [(f"{path}.{name}" if path else name, child) for name, child in value.items()]
    if isinstance(value, list) and any(isinstance(item, (dict, list)) for item in value):
        return [(f"{path}[{place}]", child) for place, child in enumerate(value)]
    return []
