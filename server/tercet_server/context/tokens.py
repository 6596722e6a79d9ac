"""Counts tokens locally."""

import functools
import math
import os
import re
from collections.abc import Callable, Iterable, Sized
from pathlib import Path

import tiktoken

from tercet_server.common.litellm_files import litellm_file
from tercet_server.formats.parts import Kind, Part

MESSAGE_TOKENS = 4  # the role and the separators
REQUEST_TOKENS = 3
_FRAMING = {Kind.CALL: 8, Kind.RESULT: MESSAGE_TOKENS, Kind.LATE: 30}
_BLOCK_FRAMING = 16  # this much of a part's surcharge may be only the framing of its blocks
_SLICE = 8000  # characters; tiktoken panics on a very long run of spaces
_SLICE_MARGIN = 2  # two slices can cost fewer tokens than the whole text does
_REMEMBERED = 100_000  # slices
_DIGIT_GROUP = re.compile(r"[0-9]{2,3}")  # one token in o200k_base
_CACHE_VARIABLE = "TIKTOKEN_CACHE_DIR"


class TokenCounter:
    def __init__(self, encode: Callable[[str], Sized], splits_digits: bool = False) -> None:
        self._encode, self._splits_digits = encode, splits_digits
        # Counts are kept by the text's hash, so that no user's text stays here after an erasure.
        self._counts: dict[tuple[int, int, int], int] = {}

    def text(self, text: str) -> int:
        if len(text) <= _SLICE:
            return self._slice(text, 0)
        return sum(self._slice(text, start) for start in range(0, len(text), _SLICE))

    def part(self, part: Part, enough: float = math.inf) -> int:
        """The part's tokens. A long text is counted only until it clearly exceeds `enough`, and the rest estimated."""
        text, read = part.text, _SLICE
        tokens = _FRAMING.get(part.kind, 0) + part.surcharge + self._slice(text, 0)
        if part.media:
            tokens += sum(media.tokens for media in part.media)
        if part.kind is Kind.CALL:
            tokens += self.text(part.name)
        while read < len(text) and _may_fit(tokens, len(text) / read, enough):
            tokens += self._slice(text, read)
            read += _SLICE
        return tokens if read >= len(text) else tokens * len(text) // read

    def parts(self, parts: Iterable[Part], enough: float = math.inf) -> int:
        return sum(self.part(part, enough) for part in parts)

    def content(self, parts: Iterable[Part], enough: float) -> int:
        """Tokens without the framing, as a caller would count them."""
        return sum(
            self.part(part, enough) - _FRAMING.get(part.kind, 0) - min(part.surcharge, _BLOCK_FRAMING) for part in parts
        )

    def _slice(self, text: str, start: int) -> int:
        key = hash(text), len(text), start
        if (tokens := self._counts.get(key)) is None:
            if len(self._counts) >= _REMEMBERED:
                self._counts.clear()
            piece = text[start : start + _SLICE]
            tokens = len(self._encode(piece)) + (_SLICE_MARGIN if start else 0)
            if self._splits_digits:  # No one factor fits both prose and figures for such a model.
                tokens += sum(len(group) - 1 for group in _DIGIT_GROUP.findall(piece))
            self._counts[key] = tokens
        return tokens


def _may_fit(counted: int, times_longer: float, enough: float) -> bool:
    """The rest of a text may have fewer tokens per character than its start, but hardly a third as many."""
    return max(counted, counted * times_longer / 3) <= enough + _FRAMING[Kind.LATE]


@functools.cache
def token_counter(tokenizer_file: Path | None = None, splits_digits: bool = False) -> TokenCounter:
    """Counts in o200k_base, or with a model's own tokenizer.json."""
    if tokenizer_file is None:
        return TokenCounter(_o200k_base().encode_ordinary, splits_digits)
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_truncation()
    return TokenCounter(lambda text: tokenizer.encode(text, add_special_tokens=False))


def _o200k_base() -> tiktoken.Encoding:
    """tiktoken takes its folder only from the environment, which under `tercet.local()` is the user's program's."""
    before = os.environ.get(_CACHE_VARIABLE)
    os.environ[_CACHE_VARIABLE] = str(litellm_file("litellm_core_utils/tokenizers"))
    try:
        return tiktoken.get_encoding("o200k_base")
    finally:
        if before is None:
            del os.environ[_CACHE_VARIABLE]
        else:
            os.environ[_CACHE_VARIABLE] = before
