"""Finds the values that a model cannot guess (ids, paths, symbols, numbers), each beside its label."""

import functools
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

ESCAPE = re.compile(r"\\(?<!\\\\)\\*+[nrt]")  # it starts with its backslash, so that a search can skip to one
# A word, with the marks that join the pieces of a path, address, time or amount.
_WORD = re.compile(
    r"((?:(?<![^\s\"'=(])[/-])?[A-Za-z0-9_]++(?:(?:[./@-]++|://|:(?=\d)(?<!\D:)|,(?=\d\d\d\b)(?<=\d,))[A-Za-z0-9_]++)*+"
    r"|[^\W\x00-\x7f]++)"
)
_DISTINCTIVE = re.compile(r"[0-9_./@]|[a-z][A-Z]")
_TIME = re.compile(r"(?:\d{4}-\d\d-\d\dT)?\d\d:\d\d")
_FILE = re.compile(r"\.[a-z]{2,5}$")
_ASSIGNS = re.compile(r"""[\\"'*` ]*[:=：]""")
_NOISE = str.maketrans("", "", "\\\"'*`[]{}<>|")
_SHORTEST, _LONGEST = 4, 160
_HEAD, _TAIL = 36_000, 4_000  # characters read of a longer text
_MOST = 400  # values of one text
_RECORD = 1_000_000


class Found(NamedTuple):
    phrase: str  # the value and its label, in the source's own words
    weight: float  # its worth for the room that it takes
    place: int  # its order in the text; the values of one JSON object share `place // _RECORD`


def labelled_values(text: str) -> dict[str, Found]:
    """The values in the text, or of very many the short and frequent ones."""
    if len(text) > _HEAD + _TAIL:
        text = f"{text[:_HEAD].rpartition(' ')[0] or text[:_HEAD]}\n{text[-_TAIL:].partition(' ')[2]}"
    pieces = _WORD.split(ESCAPE.sub("\n", text))  # gap, word, gap, ..., gap
    counts = Counter(pieces[1::2])
    first = dict(zip(pieces[-2::-2], range(len(pieces) - 2, 0, -2), strict=True))
    breaks = [2 * i for i, gap in enumerate(pieces[::2]) if "}" in gap and "{" in gap] if "}" in text else []
    pieces += [""] * 8  # so that looking ahead needs no check
    words = [word for word in filter(_DISTINCTIVE.search, counts) if _SHORTEST <= len(word) <= _LONGEST]
    if len(words) > _MOST:
        words = sorted(words, key=lambda word: (len(word) + 20) ** 2 / counts[word])[:_MOST]
    found = {}
    for word in words:
        at = first[word]
        phrase, is_key = _described(pieces, at)
        # A key repeats in every record, and a time of day is seldom asked for again.
        weight = 1 if is_key else 0.5 if ":" in word and _TIME.match(word) else counts[word] ** 0.5
        letters = len(phrase.encode().translate(None, b"0123456789"))
        cost = 8 + 2 * len(phrase) - min(letters, len(phrase))  # digits take twice the tokens of letters
        found[word] = Found(phrase, weight / cost, bisect(breaks, at) * _RECORD + at)
    return found


def _described(pieces: list[str], at: int) -> tuple[str, bool]:
    """The word at this place with its label or its value, and whether the word is a key."""
    word, before, after = pieces[at], pieces[at - 2] if at > 1 else "", pieces[at + 2]
    gap_before, gap_after = pieces[at - 1][:60], pieces[at + 1][:60]
    after = after[:12] if not after.isascii() else after if len(after) <= 60 else ""
    if _ASSIGNS.match(gap_after) and not _FILE.search(word):
        return f"{word}{_gap(gap_after)}{after}{_rest(pieces, at + 2)}".rstrip(), True
    labelled = before and _ASSIGNS.match(gap_before)
    if "/" in word and not labelled:
        return word, False  # a path explains itself
    if not labelled and after and (not before or ("\n" in gap_before and "\n" not in gap_after)):
        return f"{word}{_gap(gap_after)}{after}", False
    label = before.rpartition("/")[2][-80:] if before.isascii() else before[-12:]
    return f"{label}{_gap(gap_before)}{word}{_rest(pieces, at) if labelled else ''}" if label else word, False


def _rest(pieces: list[str], at: int) -> str:
    """The rest of a quoted value of a few words, so that `Li Wei` is not passed off as `Li`."""
    if pieces[at + 1] != " " or not pieces[at - 1].endswith('"'):
        return ""
    rest = pieces[at + 1 : at + 6]
    end = next((i for i in (2, 4) if rest[i : i + 1] != [" "]), 0)
    return "".join(rest[:end]) if end and '"' in rest[end] else "…"


@functools.lru_cache(maxsize=512)
def _gap(gap: str) -> str:
    """The marks between two words, without quotes, brackets and indentation."""
    if gap == " ":
        return gap
    marks = "".join(gap.translate(_NOISE).split())[:4]
    if marks in ("=", "==", ".", "("):
        return marks
    return f"{marks} " if marks else ", " if "\n" in gap else " "


def joined(found: Iterable[tuple[str, int]]) -> str:
    """Lists phrases, given with their places. A bar parts the values of one JSON object from those of the next."""
    pieces: list[str] = []
    last, last_record = "", 0
    for phrase, place in dict(found).items():
        record = place // _RECORD
        if pieces and record != last_record:
            pieces.append(f" | {phrase}")
        elif last and phrase.startswith(last) and phrase[len(last) : len(last) + 1] in (" ", ",", ":", "=", "("):
            pieces.append(phrase[len(last) :])  # the last value is this one's label
        else:
            pieces.append(f"; {phrase}")
        last, last_record = phrase.rpartition(" ")[2], record
    return "".join(pieces)[2:]
