"""Writes and reads a message's JSON several times as fast as the standard library. No other thread runs meanwhile."""

import json
from typing import Any

import orjson
import pydantic_core

from tercet import jsontext


def dump(value: Any) -> bytes:
    try:
        return bytes(memoryview(orjson.dumps(value)))  # Its own result keeps a buffer of many times the size.
    except TypeError:  # It holds a lone surrogate or an integer of over 64 bits, and the log keeps both.
        return jsontext.dump(value)


def load(body: bytes) -> Any:
    """orjson would turn a very large integer into a float."""
    try:
        return pydantic_core.from_json(body, cache_strings=False)
    except ValueError:  # It holds a lone surrogate.
        return json.loads(body)
