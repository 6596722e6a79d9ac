"""Fits what the user wrote into its room, so that no message stays while a later one on the same matter goes.

Nothing here reads a word's meaning, so it works in any language. Two texts are on the same matter if they share a term
that few of the user's other messages have. A correction may share no term at all, so the oldest messages go first.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence, Set

from tercet_server.context.summary.state import Said
from tercet_server.context.summary.text import CUT, is_question, sentences, start_of, terms

_SHORTEST = 320  # characters; a message is not shortened below this
_TAGGED = re.compile(r"\s*<([\w-]+)>.*</\1>\s*", re.DOTALL)
_NEWEST_SPARED = 3
_OPENING_SHARE = 0.25  # of the room, for older messages that may correct the opening


def is_from_a_program(text: str) -> bool:
    """A client that adds a reminder in the user's role wraps it in a tag."""
    return bool(_TAGGED.fullmatch(text))


def fit(said: Sequence[Said], opening: str, room: float, cost: Callable[[Said], float]) -> list[Said]:
    """The messages that stay, in order. `opening` is the first request, which every context shows."""
    kept = sorted({(message.speaker, message.text): message for message in said}.values())  # of repeats, the last
    if not kept or sum(map(cost, kept)) <= room:
        return kept
    fitting = _Fitting(kept, opening, room, cost)
    return fitting.newest(fitting.without_routine(fitting.shortened(kept)))


def shorten(message: Said, characters: int, earlier: Set[str] = frozenset()) -> Said:
    """Keeps whole sentences: the first and last, then any that share a term with `earlier`, then more from the ends."""
    if len(message.text) <= characters:
        return message
    pieces = sentences(message.text)
    from_the_ends = sorted(range(len(pieces)), key=lambda i: min(i, 2 * (len(pieces) - 1 - i) + 0.5))
    overlap = {i: len(earlier & terms(pieces[i])) for i in from_the_ends[2:400]} if earlier else {}
    related = sorted((i for i in overlap if overlap[i]), key=lambda i: -overlap[i])
    chosen, left = set[int](), characters
    for i in [*from_the_ends[:2], *related, *from_the_ends[2:400]]:
        if i not in chosen and len(pieces[i]) <= left and pieces[i] != CUT:
            chosen.add(i)
            left -= len(pieces[i]) + 1 + (0 if {i - 1, i + 1} & chosen else len(CUT))
    if not chosen:  # Even its shortest sentence is too long.
        return message._replace(text=start_of(message.text, characters))
    marked = (pieces[i] if i in chosen else CUT for i in range(len(pieces)) if not i or {i - 1, i} & chosen)
    return message._replace(text=" ".join(marked).replace(f"{CUT} {CUT}", CUT))


class _Fitting:
    """Three steps, each of which stops as soon as the messages fit."""

    def __init__(self, said: Sequence[Said], opening: str, room: float, cost: Callable[[Said], float]) -> None:
        self._room, self._cost = room, cost
        self._terms = {message.number: terms(message.text) for message in said}
        counts = Counter(term for found in self._terms.values() for term in found)
        common = {term for term, count in counts.items() if count > max(5, len(said) // 8)}
        self._matter = {number: found - common for number, found in self._terms.items()}
        self._opening = terms(opening[:4000]) - common

    def shortened(self, said: list[Said]) -> list[Said]:
        """Cuts the longest messages to one length."""
        kept, longest = said, max(len(message.text) for message in said)
        while self._excess(kept) > 0 and longest > _SHORTEST:
            longest = max(_SHORTEST, int(min(0.7 * longest, 4 * self._room)))
            kept, earlier = [], set(self._opening)
            for message in said:
                kept.append(shorten(message, longest, earlier))
                found = self._matter[message.number]
                earlier |= found if kept[-1] is message else found & terms(kept[-1].text)
        return kept

    def without_routine(self, said: list[Said]) -> list[Said]:
        """Drops routine messages, oldest first, unless they are on the matter of an earlier one that stays."""
        excess, earlier, kept = self._excess(said), set(self._opening), []
        for i, message in enumerate(said):
            is_routine, matter = self._is_routine(message), self._matter[message.number]
            if excess > 0 and is_routine and i < len(said) - _NEWEST_SPARED and earlier.isdisjoint(matter):
                excess -= self._cost(message)
            else:
                kept.append(message)
                earlier |= matter
        return kept

    def newest(self, said: list[Said]) -> list[Said]:
        """The newest messages, and older ones that may correct the opening, since the opening never leaves."""
        if self._excess(said) <= 0:
            return said
        on_opening = {message for message in said if not self._opening.isdisjoint(self._matter[message.number])}
        left, reserved = self._room, min(_OPENING_SHARE * self._room, sum(map(self._cost, on_opening)))
        kept, dropped_terms, dropping = [], set[str](), False
        for message in reversed(said):
            cost, matter = self._cost(message), self._matter[message.number]
            dropping = dropping or cost > left - reserved * (message not in on_opening)
            if not dropping or (message in on_opening and dropped_terms.isdisjoint(matter) and cost <= left):
                kept.append(message)
                left -= cost
                reserved = max(0, reserved - cost * (message in on_opening))
            else:
                dropped_terms |= matter
        return kept[::-1]

    def _is_routine(self, message: Said) -> bool:
        """A bare question, a program's reminder, or a message in nearly the same words as many others."""
        own = len(self._matter[message.number])
        is_like_many = len(self._terms[message.number]) - own >= max(2, 2 * own)
        return is_like_many or is_from_a_program(message.text) or all(map(is_question, sentences(message.text)))

    def _excess(self, said: Sequence[Said]) -> float:
        return sum(map(self._cost, said)) - self._room
