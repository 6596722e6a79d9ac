"""Recognises the providers' errors for a request that is too large."""

import re
from dataclasses import dataclass

_NUMBER = r"(\d[\d,]{0,12})"
_OVERFLOW = re.compile(
    r"context_length_exceeded|maximum context length|exceeds the context window|prompt is too long"
    r"|exceed context limit|exceeds the maximum number of tokens|exceed_context_size_error|available context size",
    re.IGNORECASE,
)
_MEDIA = re.compile(
    r"request_too_large|request (?:entity )?too large(?! for)|too many (?:images|pages)|too much media"
    r"|(?:image|pdf|file)[^.]{0,60}(?:exceeds?|too large)|maximum of \d+ pdf pages",
    re.IGNORECASE,
)
_LIMITS = (
    rf"maximum context length is {_NUMBER}",
    rf"configured limit of {_NUMBER}",
    rf"> {_NUMBER}",
    rf"tokens allowed \(?{_NUMBER}",
    rf"context size \({_NUMBER}",
)
# vLLM's "at least X input tokens" is derived from the limit, and says nothing of the request.
_INPUTS = (
    rf"resulted in {_NUMBER}",
    rf"too long: {_NUMBER}",
    rf"context limit: {_NUMBER}",
    rf"token count \({_NUMBER}",
    rf"\({_NUMBER} in the messages",
    rf"request \({_NUMBER} tokens",
)


@dataclass(frozen=True)
class Overflow:
    media: bool = False
    limit: int = 0  # 0 where the error does not say
    input_tokens: int = 0


def overflow_in(error: str) -> Overflow | None:
    error = error[:20_000]
    if _OVERFLOW.search(error):
        return Overflow(limit=_first(_LIMITS, error), input_tokens=_first(_INPUTS, error))
    return Overflow(media=True) if _MEDIA.search(error) else None


def _first(patterns: tuple[str, ...], error: str) -> int:
    return next((int(match[1].replace(",", "")) for pattern in patterns if (match := re.search(pattern, error))), 0)
