"""Keeps track of the log for an agent that passes its whole list, so that only what is new travels."""

import copy
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tercet import jsontext
from tercet.session_records import LoggedMessage


@dataclass(frozen=True)
class Difference:
    prompt: list[Any]  # empty if the log has it already
    kept: int  # how many of the other messages the log has too
    tail: list[Any]
    rewind_to: int | None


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
        leading = next((i for i, message in enumerate(history) if not _is_system(message)), len(history))
        prompt, rest = list(history[:leading]), history[leading:]
        kept = _shared(self.messages, rest)
        rewind_to = None if kept == len(self.messages) else self.numbers[kept - 1] if kept else 0
        lost = rewind_to is not None and rewind_to < self.prompt_number
        same = not lost and len(prompt) == len(self.prompt) == _shared(self.prompt, prompt)
        return Difference([] if same else prompt, kept, list(rest[kept:]), rewind_to)

    def apply(self, sent: Difference, numbers: Sequence[int], version: int) -> None:
        if sent.prompt:
            self.prompt, self.prompt_number = copy.deepcopy(sent.prompt), numbers[len(sent.prompt) - 1]
        elif sent.rewind_to is not None and sent.rewind_to < self.prompt_number:
            self.prompt, self.prompt_number = [], 0
        self.messages[sent.kept :] = copy.deepcopy(sent.tail)
        self.numbers[sent.kept :] = numbers[len(sent.prompt) :]
        self.version, self.head = version, max(self.prompt_number, *self.numbers[-1:], 0)


def _is_system(message: Any) -> bool:
    return isinstance(message, Mapping) and message.get("role") in ("system", "developer")


def _shared(known: list[Any], given: Sequence[Any]) -> int:
    if known == list(given[: len(known)]):
        return len(known)
    for i, (old, new) in enumerate(zip(known, given, strict=False)):
        if old != new:
            if _plain(old) != _plain(new):
                return i
            known[i] = copy.deepcopy(new)  # so that the quick comparison holds next time
    return min(len(known), len(given))


def _plain(message: Any) -> Any:
    try:
        return json.loads(jsontext.dump(message))
    except (TypeError, ValueError):
        return object()  # equal to nothing; sending it raises the error that names the cause
