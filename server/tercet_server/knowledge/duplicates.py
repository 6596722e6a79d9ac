"""Tells whether a passage would add anything to those that a context shows."""

import difflib
import functools
import re
from collections.abc import Iterable

_WORDS = re.compile(r"[^\W\u3040-\u9fff]+|\w")  # a Chinese or Japanese character counts as a word
_DECISIVE = re.compile(r"\b(no|not|never|nor|cannot|without|t)\b|[不没未无非勿\d]")


def repeats(text: str, shown: Iterable[str]) -> bool:
    """True if a shown text has nine in ten of the same words in order, and differs in no number or negation."""
    words, vocabulary = _words(text)
    # A repeat must have one of these, which rules out nearly every text at a glance.
    telltales = sorted(vocabulary, key=len)[-(len(words) // 5 + 1) :]
    for other in shown:
        their_words, their_vocabulary = _words(other)
        if their_vocabulary.isdisjoint(telltales) or len(vocabulary ^ their_vocabulary) * 5 > len(words):
            continue
        edits = difflib.SequenceMatcher(None, words, their_words, autojunk=False).get_opcodes()
        changed = [word for kind, a, b, c, d in edits if kind != "equal" for word in (*words[a:b], *their_words[c:d])]
        if len(changed) * 5 <= len(words) and not _DECISIVE.search(" ".join(changed)):
            return True
    return False


def forget_cached() -> None:
    _words.cache_clear()


@functools.lru_cache(1024)
def _words(text: str) -> tuple[list[str], frozenset[str]]:
    words = _WORDS.findall(text.casefold()) or [text]
    return words, frozenset(words)
