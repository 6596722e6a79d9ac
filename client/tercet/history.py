"""Keeps track of the log for an agent that passes its whole list, so that only what is new travels."""

import copy
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet.session_records import LoggedMessage


@dataclass(frozen=True)
class Difference:
    prompt: list[Any]  # empty if the log has it already
    kept: int  # how many of the other messages the log has too
    tail: list[Any]
    rewind_to: int  # always given, so that a write which lands late is replaced and not doubled


@dataclass
class Mirror:
    """The log. The system prompt is held apart, so that a change to it does not count as an edit of all the rest."""

    version: int = -1
    head: int = 0
    prompt: list[Any] = field(default_factory=list)
    prompt_number: int = 0
    messages: list[Any] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)

    def extend(self, logged: Iterable[LoggedMessage]) -> None:
        for entry in logged:
            self.head = entry.number
            if entry.category.startswith("prompt"):
                self.prompt = [*self.prompt, entry.message] if entry.category == "prompt+" else [entry.message]
                self.prompt_number = entry.number
            else:
                self.messages.append(entry.message)
                self.numbers.append(entry.number)

    def difference(self, history: Sequence[Any]) -> Difference:
        if not isinstance(history, (list, tuple)):
            raise InvalidInput("`history` must be the list of all the messages so far.")
        leading = next((i for i, message in enumerate(history) if not _is_system(message)), len(history))
        prompt, rest = list(history[:leading]), list(history[leading:])
        kept = self._shared(rest)
        rewind_to = self.head if kept == len(self.messages) else self.numbers[kept - 1] if kept else 0
        same = rewind_to >= self.prompt_number and (prompt == self.prompt or _plain(prompt) == _plain(self.prompt))
        return Difference([] if same else prompt, kept, rest[kept:], rewind_to)

    def apply(self, sent: Difference, numbers: Sequence[int], version: int) -> None:
        if sent.prompt:
            self.prompt, self.prompt_number = copy.deepcopy(sent.prompt), numbers[len(sent.prompt) - 1]
        elif sent.rewind_to < self.prompt_number:
            self.prompt, self.prompt_number = [], 0
        self.messages[sent.kept :] = copy.deepcopy(sent.tail)
        self.numbers[sent.kept :] = numbers[len(sent.prompt) :]
        self.version, self.head = version, numbers[-1] if numbers else sent.rewind_to

    def _shared(self, given: list[Any]) -> int:
        """How many leading messages the log has. It takes on their given form, so the quick test holds next time."""
        known = self.messages
        if known == given[: len(known)]:
            return len(known)
        for i, new in enumerate(given):
            if i == len(known):
                return i
            if known[i] == new:
                continue
            wanted = _as_logged(new)
            end = i + 1 if _as_logged(known[i]) == wanted else i + len(wanted)
            if not wanted or [message for old in known[i:end] for message in _as_logged(old)] != wanted:
                return i
            known[i:end], self.numbers[i:end] = [copy.deepcopy(new)], [self.numbers[i:end][-1]]
        return len(given)


# Callers move these along their list on every turn, and the server drops them.
_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")


def _is_system(message: Any) -> bool:
    return isinstance(message, Mapping) and message.get("role") in ("system", "developer")


def _as_logged(element: Any) -> list[Any]:
    """The log holds a whole reply's messages. A reply that is not recognised here is only stored again."""
    match _plain(element):
        case {"choices": [{"message": message}, *_]}:
            messages = [message]
        case {"object": "response", "output": [*messages]}:
            pass
        case {"role": "assistant", "content": content, "usage": _}:
            messages = [{"role": "assistant", "content": content}]
        case message:
            messages = [message]
    return [_without_nulls(message, 2) for message in messages]


def _without_nulls(value: Any, depth: int) -> Any:
    """`model_dump()` spells out the unset fields of a message and its blocks. Deeper down, a null is data."""
    if isinstance(value, list):
        return [_without_nulls(item, depth) for item in value]
    if isinstance(value, dict) and depth:
        return {
            key: _without_nulls(item, depth - 1)
            for key, item in value.items()
            if item is not None and key not in _CACHE_MARKS
        }
    return value


def _plain(message: Any) -> Any:
    try:
        return json.loads(jsontext.dump(message))
    except (TypeError, ValueError):
        return object()  # equal to nothing; sending it raises the error that names the cause
