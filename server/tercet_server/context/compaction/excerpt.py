"""Shortens a text along its own structure: the shape of JSON, a table's header, a log's errors and tail."""

import json
from collections import Counter
from typing import Any

from tercet_server.context.summary.results import ERROR_WORDS, LARGEST_JSON, Number, lines_of, parsed_json, values_in
from tercet_server.context.summary.text import is_literal, terms

_EXTRAS_SHARE = 0.4
_LONGEST_EXTRA = 160  # characters


def excerpt(text: str, characters: int) -> str:
    """About `characters` of the text, followed by whole lines and values from the rest."""
    if characters < 200:
        return text[: max(0, characters)]
    room = int(characters * (1 - _EXTRAS_SHARE))
    parsed = parsed_json(text) if len(text) <= LARGEST_JSON else None
    shown = _lines(text, room) if parsed is None else _shape(parsed, room, 0)
    extras = _extras(text, terms(shown), characters - len(shown) - 40)
    return "\n".join([shown, "Some lines and values from the part left out:", *extras]) if extras else shown


def _extras(text: str, shown: frozenset[str], characters: int) -> list[str]:
    """Those that hold the most ids, paths and symbols for their length, in the order of the text."""
    lines = [piece for line in lines_of(text) for piece in (line, *values_in(line)) if len(piece) <= _LONGEST_EXTRA]
    literals = {piece: {term for term in terms(piece) - shown if is_literal(term)} for piece in lines}
    counts = Counter(term for piece in lines for term in literals[piece])

    def density(piece: str) -> float:
        # A line's own number is no reason to show it.
        found = (term for term in literals[piece] if not (term.isdigit() and piece.startswith(term)))
        return float(sum(counts[term] ** 0.5 for term in sorted(found)) / (len(piece) + 10))

    chosen, covered = set(), set[str]()
    for piece in sorted(filter(density, literals), key=density, reverse=True):
        if len(piece) < characters and 2 * len(literals[piece] - covered) > len(literals[piece]) - 1:
            chosen.add(piece)
            covered |= literals[piece]
            characters -= len(piece) + 1
    return [piece for piece in literals if piece in chosen]


def short_arguments(arguments: str, characters: int, ref: str) -> str:
    """A call's arguments with the long ones cut. They remain a JSON object, as providers require."""
    try:
        fields = json.loads(arguments)
        json.dumps(fields, ensure_ascii=False, allow_nan=False).encode()
    except ValueError, RecursionError:
        fields = None
    if not isinstance(fields, dict) or len(fields) > max(4, characters // 30):
        fields = {"arguments": arguments}
    written = {key: value if isinstance(value, str) else _dump(value) for key, value in fields.items()}
    long = [key for key, text in written.items() if len(text) > 100]
    each = max(0, characters) // max(1, len(long))
    cut = {key: f"{written[key][:each]}… [cut; the whole call is at {ref}]" for key in long if len(written[key]) > each}
    return _dump(fields | cut)


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _shape(value: Any, room: int, depth: int) -> str:
    if isinstance(value, Number):
        return value
    if isinstance(value, str):
        inner = parsed_json(value) if depth < 8 else None  # tools often wrap JSON in a JSON string
        if inner is not None:
            return _shape(inner, room, depth + 1)
        return f'"{_lines(value, max(room, 100)).encode(errors="replace").decode()}"'
    if not isinstance(value, dict | list):
        return _dump(value)
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    shown: list[str] = []
    left = room
    for key in value if isinstance(value, dict) else range(len(value)):
        if depth > 12 or (left <= 0 and shown):
            shown.append(f"… {len(value) - len(shown):,} more")
            break
        if isinstance(value, dict):
            allowance = max(left - 40 * (len(value) - len(shown) - 1), left // 4)
            shown.append(f"{_shape(key, 100, 8)}:{_shape(value[key], allowance, depth + 1)}")
        else:
            shown.append(_shape(value[key], max(room // len(value), min(room, 600)), depth + 1))
        left -= len(shown[-1]) + 1
    return f"{opening}{','.join(shown)}{closing}"


def _lines(text: str, room: int) -> str:
    """The start, where a table has its header; the end, where a log has its outcome; and errors from between."""
    if len(text) <= room:
        return text
    start, end = int(room * 0.6), len(text) - int(room * 0.2)
    start = max(text.rfind("\n", start // 2, start), 0) or max(text.rfind(" ", start // 2, start), 0) or start
    end = text.find("\n", end, (end + len(text)) // 2) + 1 or text.find(" ", end, (end + len(text)) // 2) + 1 or end
    errors = _error_lines(text[start:end], room // 5)
    gap = f"[… {end - start:,} characters left out{', but for these lines:' if errors else ''} …]"
    return "\n".join([text[:start], gap, *errors, *(["[…]"] if errors else []), text[end:]])


def _error_lines(text: str, room: int) -> list[str]:
    source = text.encode(errors="replace")
    lowered = source.lower()  # searching bytes is many times quicker than a pattern
    places = set()
    for word in ERROR_WORDS:
        at = -1
        for _ in range(20):
            if (at := lowered.find(word.encode(), at + 1)) < 0:
                break
            places.add(max(lowered.rfind(b"\n", max(0, at - 100), at) + 1, at - 100))
    lines = dict[str, None]()
    for at in sorted(places):
        line = source[at : at + 240].partition(b"\n")[0].decode(errors="ignore")
        if line not in lines and len(line) <= room:
            lines[line] = None
            room -= len(line)
    return list(lines)
