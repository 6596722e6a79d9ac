"""Stores a message's text apart from its media, so that the media are read only to be shown.

The chain covers the whole message. Beside it stands a copy with a placeholder for each large image, document or sound,
and searches, indexes and summaries read only that.
"""

import json
import re
from collections.abc import Sequence

from tercet_server.formats.base import MessageFormat
from tercet_server.formats.parts import Part
from tercet_server.sessions.log import StoredMessage

_LARGE_BASE64 = re.compile(rb'(?<=[",])[A-Za-z0-9+/]{16000,}+={0,2}')
_PLACEHOLDER = b"A" * 64  # A shorter one would not be taken for an image inside a tool's JSON.
_URL_PREFIX = 120  # the most characters before the base64 in a data URL


def without_media(message: StoredMessage, format: MessageFormat) -> bytes | None:
    """The copy's JSON. None if the message has no large media."""
    parts = message.parts(format)
    if not (sizes := [media.size_bytes for part in parts for media in part.media]):
        return None

    def replaced(match: re.Match[bytes]) -> bytes:
        is_media = any(0 <= size - (match.end() - match.start()) <= _URL_PREFIX for size in sizes)
        return _PLACEHOLDER if is_media else match[0]

    body = _LARGE_BASE64.sub(replaced, message.body)
    # The same base64 may also stand in a text, which must stay as it is.
    return (
        body if len(body) < len(message.body) and _outline(format.decode(json.loads(body))) == _outline(parts) else None
    )


def _outline(parts: Sequence[Part]) -> list[tuple[str, str, int]]:
    return [(part.kind, part.text, len(part.media)) for part in parts]
