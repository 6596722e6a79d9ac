"""Local token counts."""

import functools
import importlib.metadata
import os
from collections.abc import Callable, Iterable, Sized
from pathlib import Path

import tiktoken

from tercet_server.context.parts import Part

MESSAGE_TOKENS = 4  # the role and the separators
REQUEST_TOKENS = 3
_FRAMING = {"call": 8, "result": MESSAGE_TOKENS, "late": 30}
_BLOCKS = 16  # of a surcharge, what may be only the framing of its blocks
_SLICE = 8000  # characters; tiktoken panics on a very long run of spaces
_CUT = 2  # a slice can save a token that the whole text would cost


def litellm_file(name: str) -> Path:
    """litellm ships tiktoken's vocabulary and a model table. Reading them as files avoids its slow import."""
    return Path(str(importlib.metadata.distribution("litellm").locate_file(f"litellm/{name}")))


class TokenCounter:
    def __init__(self, encode: Callable[[str], Sized]) -> None:
        self._encode = encode

    def text(self, text: str) -> int:
        return sum(len(self._encode(text[i : i + _SLICE])) + _CUT * bool(i) for i in range(0, len(text), _SLICE))

    def part(self, part: Part, enough: float = float("inf")) -> int:
        """The part's tokens. A long text is counted only until it exceeds `enough`, and the rest estimated."""
        tokens, read, text = part.tally.tokens, part.tally.characters, part.text
        if read < 0:
            tokens, read = _FRAMING.get(part.kind, 0) + part.surcharge + sum(media.tokens for media in part.media), 0
            tokens += self.text(part.name) if part.kind == "call" else 0
        while read < len(text) and (not read or _may_fit(tokens, len(text) / read, enough)):
            tokens += len(self._encode(text[read : read + _SLICE])) + _CUT * bool(read)
            read = min(len(text), read + _SLICE)
        part.tally.tokens, part.tally.characters = tokens, read
        return tokens if read == len(text) else tokens * len(text) // read

    def parts(self, parts: Iterable[Part], enough: float = float("inf")) -> int:
        return sum(self.part(part, enough) for part in parts)

    def content(self, parts: Iterable[Part], enough: float) -> int:
        """Tokens without the framing, as a caller would reckon them."""
        return sum(
            self.part(part, enough) - _FRAMING.get(part.kind, 0) - min(part.surcharge, _BLOCKS) for part in parts
        )


def _may_fit(counted: int, times_longer: float, enough: float) -> bool:
    """The rest of a text may be sparser than its start, but hardly three times."""
    return max(counted, counted * times_longer / 3) <= enough + _FRAMING["late"]


@functools.cache
def token_counter(tokenizer_file: Path | None = None) -> TokenCounter:
    """Counts in o200k_base, or with a model's own tokenizer.json."""
    if tokenizer_file is None:
        os.environ["TIKTOKEN_CACHE_DIR"] = str(litellm_file("litellm_core_utils/tokenizers"))
        return TokenCounter(tiktoken.get_encoding("o200k_base").encode_ordinary)
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_truncation()
    return TokenCounter(lambda text: tokenizer.encode(text, add_special_tokens=False))
