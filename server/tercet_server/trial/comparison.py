"""Scores Tercet, and the clearing of old tool results, on the same saved conversations."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Any, NamedTuple

from tercet_server.context.tokens import REQUEST_TOKENS
from tercet_server.formats import format_for
from tercet_server.formats.cache_prices import input_cost
from tercet_server.formats.parts import Kind, Part
from tercet_server.trial.clearing import Clearing, Message, tokens_of
from tercet_server.trial.reading import Conversation
from tercet_server.trial.replay import replay_calls

# The share of the budget that each way of clearing cuts to. Cutting to half lets the cache hit for many calls.
_CLEARING_TARGETS = {"Clear as needed": 1.0, "Clear to half": 0.5}
_ESCAPE = re.compile(r"\\[nrt]")  # as in a call's arguments, which are JSON
_WORD = re.compile(r"\w[\w./@-]{2,}\w", re.ASCII)
_SIGN_OF_VALUE = re.compile(r"[\d_./@]")


@dataclass
class Score:
    """One method's totals, over the model calls whose whole history is larger than the budget."""

    calls: int = 0
    cost: float = 0  # of the input with a prompt cache, in tokens at the list price
    values_needed: int = 0
    values_kept: int = 0


class _Request(NamedTuple):
    messages: list[Message]
    cost: float


def add_scores(
    scores: dict[str, Score], conversation: Conversation, budget: int, progress: Callable[[int, int], None]
) -> None:
    """A value is needed if the model's next tool call uses it, and it came up after the first request."""
    given: set[str] | None = None
    seen = set[str]()
    answered: dict[str, _Request] = {}
    for new, requests in _requests(conversation, budget, progress):
        parts = list(chain(*new))
        given = _values_in(parts) if given is None else given
        needed = (_values_in(part for part in parts if part.kind is Kind.CALL) & seen) - given
        for method, request in answered.items():
            scores[method].values_needed += len(needed)
            scores[method].values_kept += len(needed & _values_in(chain(*request.messages)))
        seen |= _values_in(parts)
        for method, request in requests.items():
            score = scores.setdefault(method, Score())
            score.calls += 1
            score.cost += request.cost
        answered = requests


def _requests(
    conversation: Conversation, budget: int, progress: Callable[[int, int], None]
) -> Iterator[tuple[list[Message], dict[str, _Request]]]:
    """For each model call, its new messages, and each method's request if the whole history would not fit."""
    format = format_for(conversation.format)

    def decoded(messages: list[Any]) -> list[Message]:
        return [parts for message in messages if (parts := format.decode(message))]

    clearers: dict[str, Clearing] = {}
    previous: dict[str, list[Message]] = {}
    for messages, history, call, context in replay_calls(conversation, budget, progress):
        new, fixed_tokens = decoded(messages), history["tool schemas"] + REQUEST_TOKENS
        shown = decoded(json.loads(context.request())[format.messages_key])
        requests = {"Tercet": _Request(shown, input_cost(call.tokens, call.reused_tokens))}
        for method, target in _CLEARING_TARGETS.items():
            shown = clearers.setdefault(method, Clearing(budget - fixed_tokens, target)).add(new)
            cached = fixed_tokens + tokens_of(_common_start(previous[method], shown)) if method in previous else 0
            requests[method] = _Request(shown, input_cost(fixed_tokens + tokens_of(shown), cached))
            previous[method] = shown
        yield new, requests if call.whole_tokens > budget else {}


def _common_start(earlier: list[Message], later: list[Message]) -> list[Message]:
    def same(pair: tuple[Message, Message]) -> bool:
        first, second = ([(part.call_id, part.text) for part in message] for message in pair)
        return first == second

    return [message for message, _ in takewhile(same, zip(earlier, later, strict=False))]


def _values_in(parts: Iterable[Part]) -> set[str]:
    """Ids, paths and numbers: words of four characters or more, with a digit or one of `_./@`."""
    words = {word for part in parts for word in _WORD.findall(_ESCAPE.sub(" ", part.text))}
    return set(filter(_SIGN_OF_VALUE.search, words))
