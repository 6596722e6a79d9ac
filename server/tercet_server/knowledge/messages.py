"""Finds what a user's message asks, among the greetings and thanks around it."""

import math
import textwrap
from collections.abc import Callable, Sequence
from itertools import batched

import regex

# Scores on the scale of `Calibration.small_talk`.
_SMALL_TALK = 0.35  # Above this, a sentence is small talk.
_SUBSTANCE = -0.2  # Below this, it clearly is not.
_REQUEST = -0.4  # Below this, a statement is worth a search of its own.
_PURE_SUBSTANCE = -0.8  # Below this, it is not worth looking for a courtesy among its clauses.
_DOUBTFUL = 0.1  # Above this, it is dropped if the message has something clearer.

_MAX_CHARACTERS = 8000
_MAX_SENTENCES = 24  # Beyond this number, neighbouring statements are judged together.
_MAX_ASKS, _MAX_CLAUSES = 3, 5
_TEXT_CHARACTERS = 2000  # about as much as the model reads at once
_SENTENCE_END = regex.compile(r"(?<=[.!?؟।][\"')\]]?)\s+|(?<=[。！？])|\n\s*")
# In a chat, people often leave out the full stop before a new sentence.
_CLAUSE_END = regex.compile(r"(?<=[,;])\s+|(?<=[，；])|\s+[-–—]\s+|\s+(?=(?:Thanks?|Please|Cheers|It|This|There|We)\b)")
_QUESTION = regex.compile(r"[?？؟][!\"')\]]*$")

Judge = Callable[[Sequence[str]], list[float]]  # scores each text as small talk


def asks_in(message: str, judge: Judge) -> list[str]:
    """The texts to search for: first all of the message's substance, then its requests one by one.

    Returns none for a message that is only small talk.
    """
    sentences = _sentences(message)
    scored = [_without_courtesies(*pair, judge) for pair in zip(sentences, judge(sentences), strict=True)]
    bar = _bar([score for _, score in scored])
    kept = {text: score for text, score in scored if score < (_SMALL_TALK if is_question(text) else bar)}
    # With no question mark, a request most often opens or closes the message.
    ends = [*list(kept)[:1], *list(kept)[-1:]]
    requests = list(filter(is_question, kept))[-_MAX_ASKS:] or [end for end in ends if kept[end] < _REQUEST]
    return list(dict.fromkeys([*textwrap.wrap(" ".join(kept), _TEXT_CHARACTERS), *requests]))


def _bar(scores: Sequence[float]) -> float:
    """The score above which one of these texts is set aside."""
    return _DOUBTFUL if min(scores, default=0) < _SUBSTANCE else _SMALL_TALK


def _without_courtesies(sentence: str, score: float, judge: Judge) -> tuple[str, float]:
    """One sentence may join a greeting or thanks to a request."""
    clauses = _CLAUSE_END.split(sentence, _MAX_CLAUSES)
    if score < _PURE_SUBSTANCE or len(clauses) == 1 or min(scores := judge(clauses)) > _DOUBTFUL:
        return sentence, score
    request = " ".join(clause for clause, own in zip(clauses, scores, strict=True) if own < _bar(scores))
    return request.rstrip(",;，；"), min(scores)


def is_question(sentence: str) -> bool:
    return _QUESTION.search(sentence.rstrip()) is not None


def is_only_a_question(text: str) -> bool:
    return is_question(text) and len(_SENTENCE_END.split(text.strip(), maxsplit=1)[-1]) == len(text.strip())


def sentence_starts(text: str) -> list[int]:
    return [0, *(found.end() for found in _SENTENCE_END.finditer(text) if 0 < found.end() < len(text))]


def _sentences(message: str) -> list[str]:
    """Of a very long message, those at both ends and the questions between."""
    half = _MAX_CHARACTERS // 2
    if len(message) > _MAX_CHARACTERS:
        middle = [line for line in _SENTENCE_END.split(message[half:-half][: 100 * half]) if is_question(line)]
        message = "\n".join([message[:half], *(line[-300:] for line in middle[-_MAX_ASKS:]), message[-half:]])
    sentences = [
        " ".join(sentence.split()) for sentence in _SENTENCE_END.split(message) if regex.search(r"\w", sentence)
    ]
    if len(sentences) <= _MAX_SENTENCES:
        return sentences
    first, *middle, last = sentences
    questions = list(filter(is_question, middle))[-_MAX_ASKS:]
    others = [sentence for sentence in middle if sentence not in questions]
    return [first, *map(" ".join, batched(others, math.ceil(len(middle) / _MAX_SENTENCES))), *questions, last]
