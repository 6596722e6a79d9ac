"""Recognises the providers' errors for a request that is too large.

The wordings come from litellm's and LangChain's source, and from errors that the providers' users have published.
"""

import re
from dataclasses import dataclass

# LIMIT stands for the model's window and INPUT for the request's size. A count that includes the output, or that is
# only derived from the limit, like vLLM's "at least 3997 input tokens", says nothing of the request and is not read.
_WORDINGS = {
    "OpenAI": ("maximum context length is LIMIT", "configured limit of LIMIT", "exceeds the context window"),
    "OpenAI's code": ("context_length_exceeded",),
    "Anthropic": ("prompt is too long(?:: INPUT tokens > LIMIT)?", r"exceed context limit(?:: INPUT \+ \d+ > LIMIT)?"),
    "Bedrock": ("input is too long", "too many input tokens"),
    "Gemini": (r"(?:token count \(?INPUT\)? )?exceeds the maximum number of tokens(?: allowed \(?LIMIT)?",),
    "Mistral": ("(?:prompt contains INPUT tokens.{0,40})?too large for model with LIMIT",),
    "xAI": ("maximum prompt length is LIMIT(?: but the request contains INPUT)?",),
    "Kimi": ("exceeded model token limit(?:: LIMIT)?",),
    "Groq": ("reduce the length of the messages",),
    "Cerebras": ("current length is INPUT while limit is LIMIT",),
    "Alibaba": (r"range of input length should be \[1, LIMIT",),
    "MiniMax": ("context window exceeds limit",),
    "vLLM": (
        r"(?:input length \(INPUT\) exceeds model's )?maximum context length(?: of| \()? ?(?:LIMIT)?",
        r"(?:\(length INPUT\) is )?longer than the maximum model length of LIMIT",
        "context length is only LIMIT",
    ),
    "SGLang": (
        r"(?:input \(INPUT tokens\) is )?longer than the model.{1,3}s context length(?: \(LIMIT)?",
        r"input length \(INPUT tokens\) exceeds the maximum allowed length \(LIMIT",
    ),
    "llama.cpp": (
        r"(?:request \(INPUT tokens\) )?exceeds the available context size(?: \(LIMIT)?",
        "exceed_context_size",
    ),
    "LM Studio": ("greater than the context length", "context length of only LIMIT"),
    "Ollama": ("prompt too long", "input length exceeds the context length"),
    "litellm's and LangChain's exceptions": ("ContextWindowExceededError", "ContextOverflowError"),
}
# These give the request's size apart from the words that name the fault.
_SIZES = ("resulted in INPUT", r"\(INPUT (?:in the messages|of text input, )", "your request has INPUT input tokens")
_MEDIA = re.compile(
    r"request_too_large|request (?:entity )?too large(?! for)|too many (?:images|pages)|too much media"
    r"|(?:image|pdf|file)[^.]{0,60}(?:exceeds?|too large)|maximum of \d+ pdf pages",
    re.IGNORECASE,
)


def _compiled(wording: str) -> re.Pattern[str]:
    for name in ("LIMIT", "INPUT"):
        wording = wording.replace(name, rf"(?P<{name}>\d[\d,]{{0,12}})")
    return re.compile(wording, re.IGNORECASE)


_OVERFLOWS = [_compiled(wording) for wordings in _WORDINGS.values() for wording in wordings]
_SIZE_PATTERNS = [_compiled(wording) for wording in _SIZES]


@dataclass(frozen=True)
class Overflow:
    media: bool = False
    limit: int = 0  # 0 where the error does not say
    input_tokens: int = 0


def overflow_in(error: str) -> Overflow | None:
    error = error[:20_000]
    if matches := [match for pattern in _OVERFLOWS if (match := pattern.search(error))]:
        matches += [match for pattern in _SIZE_PATTERNS if (match := pattern.search(error))]
        return Overflow(limit=_first(matches, "LIMIT"), input_tokens=_first(matches, "INPUT"))
    return Overflow(media=True) if _MEDIA.search(error) else None


def _first(matches: list[re.Match[str]], name: str) -> int:
    return next((int(number.replace(",", "")) for match in matches if (number := match.groupdict().get(name))), 0)
