"""Checks on input that every zone shares."""

import json
from collections.abc import Collection
from typing import Any

from tercet.errors import InvalidInput

MAX_NAME_CHARACTERS = 200
MAX_JSON_DEPTH = 64


def name(value: str, what: str) -> str:
    if not value.strip() or len(value) > MAX_NAME_CHARACTERS or not value.isprintable():
        raise InvalidInput(f"{what} must be 1 to {MAX_NAME_CHARACTERS} printable characters, and not blank.")
    return value


def one_of(value: str, allowed: Collection[str], what: str) -> str:
    if value not in allowed:
        raise InvalidInput(f"{what} must be one of {', '.join(allowed)}; got {value[:40]!r}.")
    return value


def parse_json(text: str, what: str) -> Any:
    too_deep = InvalidInput(f"{what} is nested more than {MAX_JSON_DEPTH} levels deep; send deep data as a string.")
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InvalidInput(f"{what} is not valid JSON: {error}.") from None
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        groups = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [child for group in groups for child in group]
        if not level:
            return value
    raise too_deep


def _finite(literal: str) -> float:
    number = float(literal)
    if number - number != 0:
        raise ValueError("a number is not finite")
    return number
