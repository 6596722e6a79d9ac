"""Reads a tool's result as lines that each make sense alone, and finds the values in them."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pydantic_core

from tercet_server.context.summary.text import CUT, LONGEST_QUOTE, sentences, tidy

ERROR_WORDS = "error exception traceback failed failure fatal panic denied aborted 错误 失败 异常".split()  # noqa: SIM905
# "0 errors", "no failures" and a field such as `error_count` or `"error": null` report no error.
ERROR = re.compile(
    rf"""(?<![_"/.-])(?<!\bno )(?<!\b0 )(?<!without )(?:{"|".join(ERROR_WORDS)})s?"""
    r"""(?![a-z_/-]|\.\w|"?[:=] ?(?:0|false|null|none)\b)"""
    r"|\bFAIL$|not found|no such file|timed out|exit(?:ed with)? (?:code|status):? [1-9]",
    re.IGNORECASE,
)
_HEAD, _TAIL = 60_000, 6_000  # the characters that are read of a longer text
LARGEST_JSON = 3_000_000  # characters; parsing more would hold up other sessions, and take ten times its size
_MOST_LINES = 1200
_RECORD = 240  # characters; a longer record is split between its fields
_DEEPEST = 12
DECLARATION = re.compile(r"(?:\d+\W+)?(?:(?:export|async|pub|default) )*(?:def|class|function|func|fn|interface) \w")
_CODE_MARKS = frozenset("=({;")
# Half of a surrogate pair can be written in JSON, but no provider takes it once it is decoded.
_LONE_SURROGATE = re.compile(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}")
FIGURE = re.compile(r"[^\d:]{10,60}: [\d.,]+")  # such as "Total rows: 164"
_TITLE = re.compile(r"#{1,4} \S")
_NAMING_KEY = re.compile(
    r"(?i:^(?:id|key|label|subject|email|sku|code|number|path|price|total|amount|date)$|(?:name|title|status|state|address)$)"
)
_FIELD = re.compile(r"""["']?\b([A-Za-z_][\w-]{1,40})["']? ?[:=] ?(?:"([^"\\\n]{3,80})"|'([^'\\\n]{3,80})')""")
_PLAIN_FIELD = re.compile(r"(?:^|(?<=[,{] )|(?<={))([A-Za-z_][\w -]{1,40}): ([^\s,{}\[\]]{4,80})(?=, |}|$)")
_HAS_ADDRESS = re.compile(r"[/\\]|\.[a-z]")
_ADDRESS = re.compile(
    r"""(?<![^\s"'(=\[,`])(?:[\w.+-]+@[\w-]+(?:\.[\w-]+)+|https?://[^\s"'<>)\]\\]+|[\w.~:@-]*(?:[/\\][\w.@+-]+)+/?"""
    r"""|[\w-]+(?:\.[\w-]+)*\.[a-z]{2,5})(?![^\s"'),:;\]`]|://)"""
)


class Number(str):
    """A number as it was written, which `float` would not keep."""


def parsed_json(text: str) -> Any:
    """The object or list that the text holds, or None."""
    if text[:100].lstrip()[:1] not in ("{", "["):
        return None
    if "\\ud" in text or "\\uD" in text:
        text = _LONE_SURROGATE.sub(lambda found: found[1] or "?", text)
    try:
        return json.loads(text, parse_float=Number)
    except ValueError, RecursionError:
        return None


def _cut_off_json(text: str) -> Any:
    """What can be read of JSON that a tool cut off at its size limit, or None."""
    if not text[:100].lstrip().startswith(("{", "[")):
        return None
    # The mark shows where a string was cut. A cut anywhere else loses the unfinished field.
    for attempt in (text.rstrip("\\") + CUT, text.rpartition(",")[0]):
        with contextlib.suppress(ValueError):
            return pydantic_core.from_json(attempt.encode(errors="replace"), allow_partial="trailing-strings") or None
    return None


class Row(NamedTuple):
    """A line of a text, or of a record."""

    text: str
    depth: int = 0  # a row needs the nearest row before it with a lower depth, which is its heading
    of_record: bool = False
    detail: bool = False  # it holds fields of a record other than those that name it


def rows_of(text: str) -> list[Row]:
    """JSON gives rows for each record. Of a very long text, only the start and the end are read."""
    return list(itertools.islice(_text_rows(text, 0, 0), _MOST_LINES))


def record_rows(value: Any) -> list[Row]:
    return list(itertools.islice(_json_rows(value, "", 0, 0), _MOST_LINES))


def lines_of(text: str) -> list[str]:
    return [row.text for row in rows_of(text)]


def values_in(line: str) -> list[str]:
    """What can stand without its line: a field with its name, a path, a URL or a mail address."""
    has_quotes = ":" in line and ('"' in line or "'" in line)
    fields = [f"{name}: {double or single}" for name, double, single in _FIELD.findall(line)] if has_quotes else []
    fields += [f"{name}: {value}" for name, value in _PLAIN_FIELD.findall(line)] if ": " in line else []
    if (
        not fields
        and len(line) <= 80
        and line.count(" ") <= 1
        and _ADDRESS.search(line)
        and _CODE_MARKS.isdisjoint(line)
    ):
        return [line]  # such as an entry of a listing
    labelled = " ".join(fields)
    addresses = (
        address.rstrip(".")
        for address in (_ADDRESS.findall(line) if _HAS_ADDRESS.search(line) else ())
        if len(address) <= 200
    )
    is_code = not _CODE_MARKS.isdisjoint(line)  # there `self.body` looks like a file's name
    return fields + [a for a in addresses if a not in labelled and ("/" in a or "@" in a or not is_code)]


def _text_rows(text: str, depth: int, nesting: int) -> Iterator[Row]:
    if nesting < _DEEPEST and len(text) <= LARGEST_JSON and (value := parsed_json(text)) is not None:
        yield from _json_rows(value, "", depth, nesting + 1)
        return
    first, _, notice = text.partition("\n")  # the tool's notice of the cut follows on a line of its own
    is_one_line = len(first) > 10 * len(notice)
    if (
        nesting < _DEEPEST
        and 2000 < len(text) <= LARGEST_JSON
        and (value := _cut_off_json(first if is_one_line else text.removesuffix(CUT)))
    ):
        yield from _json_rows(value, "", depth, nesting + 1)
        return
    if len(text) > _HEAD + _TAIL:
        head = text[:_HEAD].rpartition("\n")[0] or text[:_HEAD].rpartition(" ")[0] + CUT
        text = head + "\n" + text[-_TAIL:].partition("\n")[2]
    lines = text.splitlines()
    if len(lines) > _MOST_LINES:
        lines = lines[: _MOST_LINES - 100] + lines[-100:]
    in_section = in_paragraph = False
    for raw, following in zip(lines, [*lines[1:], ""], strict=False):
        if not (line := tidy(raw)) or (line.isdigit() and raw.endswith("\t")):  # A numbered view's blank line.
            in_paragraph = False
        elif len(line) > LONGEST_QUOTE:
            value = parsed_json(raw) if nesting < _DEEPEST else None
            under = depth + in_section + in_paragraph
            yield from (
                (Row(x, under) for x in sentences(line)) if value is None else _json_rows(value, "", under, nesting + 1)
            )
        elif DECLARATION.match(line) or _TITLE.match(raw):
            in_section, in_paragraph = True, False
            yield Row(line, depth)
        elif (
            not raw[0].isspace()
            and (line.endswith((":", "：")) or following.startswith("  "))
            and not line[0].isdigit()
        ):
            in_paragraph = True
            yield Row(line, depth + in_section)
        else:
            yield Row(line, depth + in_section + in_paragraph)


def _json_rows(value: Any, label: str, depth: int, nesting: int) -> Iterator[Row]:
    """`label` is the key under which the value stands."""
    if (short := _inline(value, _RECORD)) is not None:
        if short:
            yield Row(label + (short if label or not isinstance(value, dict) else short[1:-1]), depth, True)
    elif isinstance(value, str):
        yield from _text_rows(value, depth, nesting + 1)  # tools often wrap JSON, or a whole file, in a JSON string
    elif nesting < _DEEPEST and isinstance(value, dict):
        yield from _record_rows(value, label, depth, nesting)
    elif nesting < _DEEPEST:
        items = value[:_MOST_LINES]
        plain = [text for item in items if not isinstance(item, dict | list) and (text := _inline(item, _RECORD))]
        yield from (Row(label + line, depth, True) for line in _joined(plain))
        for item in items:
            if isinstance(item, dict | list) or _inline(item, _RECORD) is None:
                yield from _json_rows(item, label, depth, nesting + 1)


def _record_rows(record: dict[str, Any], label: str, depth: int, nesting: int) -> Iterator[Row]:
    """A long record gives a row with the fields that name it, and under that its other fields."""
    naming, others, nested = list[str](), list[str](), []
    for key, item in itertools.islice(record.items(), _MOST_LINES):
        if (short := _inline(item, _RECORD)) is None:
            nested.append((key, item))
        elif short and (key, item) != ("type", "text"):
            (naming if item and _NAMING_KEY.search(key) and len(short) <= 100 else others).append(f"{key}: {short}")
    others.sort(key=lambda field: field.endswith((": false", ": true", ": 0", '""', "[]", "{}")))
    for i, line in enumerate(lines := [*_joined(naming), *_joined(others)]):
        more = f", {CUT}" if len(lines) > 1 and not i else ""
        yield Row(f"{line}{more}" if i else f"{label}{line}{more}", depth + bool(i), True, detail=bool(i and naming))
    for key, item in nested:
        yield from _json_rows(
            item, f"{key}: " if lines or not label else f"{label[:-2]}.{key}: ", depth + bool(lines), nesting + 1
        )


def _joined(fields: list[str]) -> list[str]:
    lines: list[str] = []
    for field in fields:
        if lines and len(lines[-1]) + len(field) <= _RECORD - 60:
            lines[-1] += f", {field}"
        else:
            lines.append(field)
    return lines


def _inline(value: Any, room: int) -> str | None:
    """The value on one line, without its null fields. None if that takes more than `room` characters."""
    if isinstance(value, str):
        if len(value) > room or "\n" in value.strip():
            return None
        return " ".join(value.split()) or '""'
    if not isinstance(value, dict | list):
        return "" if value is None else json.dumps(value)
    if isinstance(value, dict) and value.get("type") == "text" and isinstance(value.get("text"), str):
        text = _inline(value["text"], room)  # a block of MCP content
        return text and f" {text} "
    shown = []
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if room < 0 or (short := _inline(item, room - 20)) is None:
            return None
        if short:
            shown.append(f"{key}: {short}" if isinstance(value, dict) else short)
            room -= len(shown[-1]) + 2
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return None if room < 0 else f"{opening}{', '.join(shown)}{closing}" if shown or not value else ""
