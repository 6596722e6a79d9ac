"""Splits text into the pieces that a summary may quote whole, and finds the terms by which they are ranked."""

import re
from collections.abc import Iterator

CUT = "[…]"
LONGEST_QUOTE = 400  # characters; a longer sentence or line is not quoted at all

_FENCED = re.compile(r"^[ \t]*```.*?(?:^[ \t]*```[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
# A full stop ends a sentence only after two letters, so that "1. Read it" and "e.g. this" stay whole.
_SENTENCE_END = re.compile(
    r"(?<=[^\s\d.][^\s.][.!?؟।])[ \t]+(?=[^a-z\s])|(?<=\d\d[.!?])[ \t]+(?=[A-Z])|(?<=[。！？])|(?<=\[…\]) | (?=\[…\])"
)
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_DIGITS = re.compile(r"\d+")
_RULERS = re.compile(r"([^\w\s])\1{5,}")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese have no spaces between words
_WORD = re.compile(rf"[^\W{_UNSPACED}]+(?:[.@-][^\W{_UNSPACED}]+)*")
_ASCII_WORD = re.compile(r"\w++(?:[.@-]\w++)*+", re.ASCII)  # the same, but several times quicker
_UNSPACED_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{2}}))")
_STEM_LETTERS = 5


def sentences(text: str) -> list[str]:
    """A line break also ends a sentence."""
    return [piece for line in text.splitlines() for part in _SENTENCE_END.split(line) if (piece := part.strip())]


def is_question(sentence: str) -> bool:
    return sentence.rstrip("\"'”’)").endswith(("?", "？", "؟"))


def prose_and_code(text: str) -> Iterator[tuple[str, bool]]:
    """The text in runs, each with whether it is a fenced block of code."""
    at = 0
    for block in _FENCED.finditer(text):
        yield text[at : block.start()], False
        yield block[0].strip().strip("`").partition("\n")[2], True
        at = block.end()
    yield text[at:], False


def tidy(line: str) -> str:
    """The line without what only lays it out: indentation, colours and long rulers."""
    return " ".join(_RULERS.sub(r"\1\1\1", _TERMINAL_CODES.sub("", line) if "\x1b" in line else line).split())


def start_of(line: str, characters: int) -> str:
    """The line, or its first whole words with the mark of a cut."""
    return line if len(line) <= characters else f"{line[:characters].rsplit(None, 1)[0]} {CUT}"


def shape_of(line: str) -> str:
    """The same for two lines that differ only in their numbers."""
    return _DIGITS.sub("0", line[:200])


def terms(text: str) -> frozenset[str]:
    """Literals as they are written, and of other words the first letters, which stand for all forms of the word."""
    found = {
        word[:_STEM_LETTERS].lower() if word.isalpha() and (word[1:].islower() or word.isupper()) else word
        for word in (_ASCII_WORD if text.isascii() else _WORD).findall(text)
        if 4 < len(word) <= 80 or (len(word) == 4 and (word.isalpha() or word.isdigit()))
    }
    return frozenset(found if text.isascii() else found.union(_UNSPACED_PAIR.findall(text)))


def is_literal(term: str) -> bool:
    """Whether a model could not guess the term: an id, file name, symbol or number."""
    return len(term) > _STEM_LETTERS or not term.isalpha()
