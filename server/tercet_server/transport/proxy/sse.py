"""Reads server-sent events, and keeps each one's bytes so that it can be relayed unchanged."""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterable

from tercet_server.formats.endpoints.base import Event

_BLANK_LINE = re.compile(rb"\r?\n\r?\n")


async def events(chunks: AsyncIterable[bytes]) -> AsyncGenerator[Event]:
    buffer = bytearray()
    async for chunk in chunks:
        searched = max(0, len(buffer) - 3)  # A blank line may straddle two chunks.
        buffer += chunk
        while found := _BLANK_LINE.search(buffer, searched):
            raw, searched = bytes(buffer[: found.end()]), 0
            del buffer[: len(raw)]
            yield _parsed(raw)
    if buffer.strip() and ((last := _parsed(bytes(buffer))).data or is_done(last)):
        yield last  # Some servers leave out the last blank line. Half an event is of no use to anyone.


def is_done(event: Event) -> bool:
    """Whether this is the line with which OpenAI's streams end."""
    return event.data is None and b"[DONE]" in event.raw


def _parsed(raw: bytes) -> Event:
    name, lines = "", []
    for line in raw.splitlines():
        key, _, value = line.partition(b":")
        if key == b"event":
            name = value.strip().decode(errors="replace")
        elif key == b"data":
            lines.append(value)
    try:
        data = json.loads(b"\n".join(lines))
    except ValueError:
        return Event(raw, name)
    return Event(raw, name, data if isinstance(data, dict) else None)
