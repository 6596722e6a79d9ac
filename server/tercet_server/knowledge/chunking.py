"""Cut a text into spans of at most so many tokens, at the best boundaries that it offers."""

import bisect
import math
import re
from collections.abc import Sequence

Span = tuple[int, int]  # start and end, in characters

# Best first: a paragraph, a line, a sentence, a clause, a word.
_BOUNDARIES = [re.compile(p) for p in (r"\n\s*\n", r"\n", r"[.!?]\s|[。！？]", r"[,;:]\s|[，；、：]", r"\s")]


def split(text: str, token_starts: Sequence[int], span: Span, max_tokens: int) -> list[Span]:
    """Spans of about equal size that together cover `span`. `token_starts` has each token's offset in `text`."""
    start, end = span
    first, last = bisect.bisect_left(token_starts, start), bisect.bisect_left(token_starts, end)
    spans = []
    while (left := last - first) > max_tokens:
        pieces = math.ceil(left / max_tokens)
        # Cutting earlier than this would leave a scrap, or force an extra piece.
        earliest = min(max(left - (pieces - 1) * max_tokens, max_tokens // 2), max_tokens * 3 // 4)
        latest = min(max_tokens, left - max_tokens // 4)
        cut = max(_boundary(text, token_starts[first + earliest], token_starts[first + latest]), start + 1)
        spans.append((start, cut))
        start, first = cut, bisect.bisect_left(token_starts, cut)
    return [*spans, (start, end)]


def _boundary(text: str, earliest: int, latest: int) -> int:
    for boundary in _BOUNDARIES:
        if ends := [match.end() for match in boundary.finditer(text, earliest, latest)]:
            return ends[-1]
    return latest
