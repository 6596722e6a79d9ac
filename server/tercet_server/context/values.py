"""Finds the values that a model cannot guess (ids, paths, symbols, numbers), each beside its label."""

import re

_ESCAPE = re.compile(r"\\+[nrt]")
_WORD = re.compile(
    r"((?<![\w/])[/~-]?[A-Za-z0-9_]+(?:(?:[./@-]+|://|(?<=\d)[:,](?=\d\d))[A-Za-z0-9_]+)*|[A-Za-z0-9_]+(?:[./@-]+[A-Za-z0-9_]+)*|[^\W\x00-\x7f]+)"
)
_DISTINCTIVE = re.compile(r"[0-9_./@]|[a-z][A-Z]")
_ASSIGNS = re.compile(r"""[\\"'*` ]*[:=：]""")
_SHORTEST, _LONGEST = 4, 160
_HEAD, _TAIL = 120_000, 10_000  # characters read of a longer text


def labelled_values(text: str) -> dict[str, str]:
    """Each value, in order of first appearance, with a short phrase that holds it word for word."""
    if len(text) > _HEAD + _TAIL:
        text = f"{text[:_HEAD].rpartition(' ')[0] or text[:_HEAD]}\n{text[-_TAIL:].partition(' ')[2]}"
    pieces = _WORD.split(_ESCAPE.sub("\n", text))  # gap, word, gap, ..., gap
    words = pieces[1::2]
    first = dict(zip(reversed(words), range(len(pieces) - 2, 0, -2), strict=True))
    found = [
        (at, word) for word, at in first.items() if _SHORTEST <= len(word) <= _LONGEST and _DISTINCTIVE.search(word)
    ]
    return {word: _phrase(pieces, at) for at, word in sorted(found)}


def _phrase(pieces: list[str], at: int) -> str:
    word = pieces[at]
    before = pieces[at - 2] if at > 1 else ""
    after = pieces[at + 2] if at + 2 < len(pieces) else ""
    if before and _ASSIGNS.match(pieces[at - 1]) and not _ASSIGNS.match(pieces[at + 1]):
        return f"{_label(before)}: {word}"
    if after and _ASSIGNS.match(pieces[at + 1]) and len(after) <= 60:
        return f"{word}: {after if after.isascii() else after[:12]}"
    if "/" in word:
        return word  # a path explains itself
    if after and len(after) <= 60 and (not before or ("\n" in pieces[at - 1] and "\n" not in pieces[at + 1])):
        return f"{word} {after if after.isascii() else after[:12]}"
    return f"{_label(before)} {word}".lstrip()


def _label(word: str) -> str:
    return word.rpartition("/")[2][-80:] if word.isascii() else word[-12:]


def joined(phrases: list[str]) -> str:
    """Lists phrases in order. A word that ends one phrase and begins the next is written once."""
    pieces: list[str] = []
    last = ""
    for phrase in dict.fromkeys(phrases):
        label, _, rest = phrase.partition(" ")
        if rest and last and label.rstrip(":") == last:
            pieces.append(phrase[len(last) :])
        else:
            pieces.append(f"; {phrase}")
        last = phrase.rpartition(" ")[2]
    return "".join(pieces)[2:]
