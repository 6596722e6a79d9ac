"""Takes secrets out of a message before it is stored, where the session's policy asks for that."""

import functools
from dataclasses import replace
from typing import Any

import re2

from tercet.errors import InvalidInput
from tercet_server.common.masking import MASK, masked
from tercet_server.context.policy import Policy
from tercet_server.formats.base import Unwrapped
from tercet_server.formats.message_texts import reworded

_MAX_PATTERNS, _MAX_PATTERN_CHARACTERS = 50, 1000
_LONGEST_NAMED_SECRET = 200


def redacted(elements: list[Unwrapped], policy: Policy) -> list[Unwrapped]:
    if not (policy.redact or policy.redact_patterns):
        return elements
    patterns = compiled_patterns(tuple(policy.redact_patterns))

    def redact(key: str, text: str) -> str:
        if policy.redact:
            text = MASK.decode() if _is_named_secret(key, text) else masked(text)
        for pattern in patterns:
            text = pattern.sub(MASK, text.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        return text

    return [replace(element, messages=reworded(element.messages, redact)) for element in elements]


@functools.lru_cache(maxsize=64)
def compiled_patterns(patterns: tuple[str, ...]) -> list[Any]:
    if len(patterns) > _MAX_PATTERNS or any(len(pattern) > _MAX_PATTERN_CHARACTERS for pattern in patterns):
        raise InvalidInput(
            f"redact_patterns takes at most {_MAX_PATTERNS} patterns of {_MAX_PATTERN_CHARACTERS:,} characters."
        )
    options, compiled = re2.Options(), []
    options.log_errors = False
    for i, pattern in enumerate(patterns):
        try:
            compiled.append(re2.compile(pattern.encode(), options))
        except re2.error as error:
            raise InvalidInput(f"redact_patterns[{i}] is not an RE2 pattern: {error.args[0].decode()}.") from None
        if compiled[-1].search(b""):
            raise InvalidInput(f"redact_patterns[{i}] matches an empty text; make it match at least one character.")
    return compiled


def _is_named_secret(key: str, text: str) -> bool:
    """A call's arguments may be an object, where only the field's name shows that its value is a secret."""
    return len(text) <= _LONGEST_NAMED_SECRET and masked(f'{key}="{text}"') == f'{key}="{MASK.decode()}"'
