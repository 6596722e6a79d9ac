"""Tells whether a passage would add anything to those that a context shows."""

import functools
from collections.abc import Iterable

from tercet_server.knowledge.terms import words

_NEGATIONS = frozenset({"no", "not", "never", "nor", "cannot", "without", "t", "不", "没", "未", "无", "非", "勿"})


def repeats(text: str, shown: Iterable[str]) -> bool:
    """True if one shown text has nine in ten of its words. Another number or a negation makes it another statement."""
    ours = _vocabulary(text)
    for other in shown:
        theirs = _vocabulary(other)
        if len(new := ours - theirs) * 10 > len(ours) or (ours ^ theirs) & _NEGATIONS:
            continue
        if not any(character.isdigit() for word in new for character in word):
            return True
    return False


@functools.lru_cache(4096)
def _vocabulary(text: str) -> frozenset[str]:
    return frozenset(words(text.casefold())) or frozenset([text])
