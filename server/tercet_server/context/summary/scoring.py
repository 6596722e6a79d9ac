"""What each call and line is worth to a model that has to carry on.

A line is worth its terms. A term is worth more if a model could not guess it, if the user asked about it, and if the
agent went on to use it.
"""

import itertools
import math
import string
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from tercet_server.context.summary.calls import CallKind
from tercet_server.context.summary.quotes import is_stray_code
from tercet_server.context.summary.state import Call, Features, Line, LineKind, Status, SummaryState, Use
from tercet_server.context.summary.text import is_literal, terms

_LINES = {
    LineKind.SENTENCE: 6,
    LineKind.VALUE: 2,
    LineKind.RESULT: 1.7,
    LineKind.ADDED: 1.2,
    LineKind.REPLACED: 1.2,
    LineKind.ARGUMENT: 1,
    LineKind.CODE: 0.6,
    LineKind.REMOVED: 0.6,
}
_CALLS = {CallKind.COMMAND: 5, CallKind.ACTION: 4, CallKind.READ: 1.5, CallKind.EDIT: 0}
_FAILURE = 6
_IN_USE = 2.5  # for a literal that the agent or the user has just written
_HALF_LIFE, _VALUE_HALF_LIFE = 60, 20  # messages
_FROM_A_RESULT = (LineKind.RESULT, LineKind.VALUE)
_LETTERS = (string.ascii_letters + " ").encode() + bytes(range(128, 256))


@dataclass(frozen=True, slots=True)
class Scored:
    item: Call | Line
    base: float  # what it is worth even if all its terms are shown elsewhere
    terms: dict[str, float]
    tokens: float  # an estimate


def with_features(state: SummaryState) -> SummaryState:
    known = state.features
    return replace(state, features={line: known.get(line) or _features(line) for line in state.lines})


def scored(state: SummaryState) -> list[Scored]:
    """The state's lines in order, and then its calls. The state must have its features."""
    features = [state.features[line] for line in state.lines]
    scorer = _Scorer(state, Counter(itertools.chain.from_iterable(of_line.terms for of_line in features)))
    items = list(map(scorer.line, state.lines, features, strict=True))
    later = Counter[tuple[str, Status]]()
    for call in reversed(state.calls):
        later[alike := (call.heading.partition("(")[0], call.status)] += 1
        items.append(scorer.call(call, later[alike]))
    return items


def estimated_tokens(text: str) -> float:
    """Digits and marks take more tokens than letters."""
    data = text.encode(errors="replace")
    return len(data) / 4.5 + 0.45 * len(data.translate(None, _LETTERS))


class _Term(NamedTuple):
    """What is known of a term, whichever line it stands in."""

    literal: bool
    surprise: float
    rarity: float
    use: Use | None
    in_use: float


class _Scorer:
    def __init__(self, state: SummaryState, frequency: Counter[str]) -> None:
        self._upto, self._uses = state.upto, state.uses
        # Early findings stay true as work goes on. Old talk fades, since a question brings it back when needed.
        self._lasting = 0.7 if state.call_count else 0.1
        self._terms = {term: self._about(term, count) for term, count in frequency.items()}

    def line(self, line: Line, features: Features) -> Scored:
        if line.kind is LineKind.VALUE:
            return self._value(line, features)
        found = features.terms
        scale = _LINES[line.kind] * self._recency(line.number)
        worth, own = {}, scale * line.weight
        for word in found:
            term = self._terms[word]
            worth[word] = (own * term.surprise + (self._for_use(term, line, scale) if term.use else 0)) * term.rarity
            # The line in which the agent found a literal still says something where the agent's own words show it.
            if term.use and term.literal and line.kind is LineKind.RESULT and term.use.first > line.number:
                worth[f"source of {word}"] = worth[word] / 2
        base = own * line.weight * (min(1, len(found) / 5) if line.kind is LineKind.SENTENCE else 0.3)
        return Scored(line, base, worth, features.tokens)

    def call(self, call: Call, alike: int) -> Scored:
        """`alike` counts this call and the later ones to its tool that went the same way."""
        weight = _CALLS[call.kind]
        if call.status is not Status.DONE:
            weight = max(weight, _FAILURE / 2 if call.repeated else _FAILURE)
        scale = weight * self._recency(call.number)
        found = sorted(terms(f"{call.heading} {call.outcome}"))
        worth = {term: 0.4 * scale * _surprise(term) + self._in_use(term) for term in found}
        return Scored(call, scale / alike**0.3, worth, estimated_tokens(call.line()) + 3)

    def _value(self, line: Line, features: Features) -> Scored:
        """A bare value is worth showing only if it is an id or a file's name, or if the agent has used it."""
        scale, worth = _LINES[line.kind] * (0.15 + self._faded(line.number, _VALUE_HALF_LIFE)), {}
        for word in features.terms:
            if (term := self._terms[word]).literal:
                own = scale * line.weight if term.surprise == 1 else 0
                worth[word] = (own + self._for_use(term, line, scale)) * term.rarity
        return Scored(line, 0, worth, features.tokens)

    def _for_use(self, term: _Term, line: Line, scale: float) -> float:
        """What the term adds to this line because the agent or the user wrote it too."""
        if (use := term.use) is None:
            return 0
        if line.kind not in _FROM_A_RESULT:
            # A line that the agent wrote is itself one use of its terms, which alone says little.
            return term.in_use * (1 if use.times > 1 else 0.3 if line.kind is LineKind.ARGUMENT else 0.05)
        learnt_here = 1 if use.first > line.number else 0.4 if use.last > line.number else 0
        asked_about = use.asked and line.kind is LineKind.RESULT
        bearing = learnt_here * (1.5 if term.literal else 0.25) + asked_about
        return term.in_use + scale * math.sqrt(line.weight) * bearing

    def _about(self, term: str, count: int) -> _Term:
        literal, use = is_literal(term), self._uses.get(term)
        return _Term(
            literal, _surprise(term), count ** -(0.15 if literal else 0.5), use, self._in_use(term) if use else 0
        )

    def _in_use(self, term: str) -> float:
        use = self._uses.get(term)
        if use is None or not is_literal(term) or _is_amount(term):
            return 0
        return float(_IN_USE * self._faded(use.last, _HALF_LIFE) * min(use.times, 4) ** 0.5)

    def _recency(self, number: int) -> float:
        return self._lasting + (1 - self._lasting) * self._faded(number, _HALF_LIFE)

    def _faded(self, number: int, half_life: int) -> float:
        return float(0.5 ** ((self._upto - number) / half_life))


def _features(line: Line) -> Features:
    tokens = estimated_tokens(line.text)
    if line.kind is LineKind.VALUE:  # A field's name repeats in every record, so only its value counts.
        return Features(tuple(sorted(terms(line.text.partition(": ")[2] or line.text))), tokens + 3)
    tokens += 11 if line.heading >= 0 else 6
    return Features(tuple(sorted(terms(line.text))), 2 * tokens if is_stray_code(line) else tokens)


def _surprise(term: str) -> float:
    """How much a model would miss the term: an id or a file's name most, then a symbol, a word and an amount."""
    if not is_literal(term):
        return 0.45 if len(term) > 2 else 0.22  # A pair of Chinese characters overlaps the next.
    if _is_amount(term) or (len(term) >= 24 and term.isalnum()):  # Hashes are seldom typed again.
        return 0.35
    return 0.8 if term.isdigit() or term.replace("_", "").replace("-", "").isalpha() else 1


def _is_amount(term: str) -> bool:
    """A decimal number or a date."""
    return not term.isdigit() and not term.strip("0123456789.-TZ")
