"""Remembers the list that an agent passed as `history`, so that only what is new travels.

This only leaves out messages that are exactly as before. The server works out what the rest means for the log.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tercet.errors import InvalidInput
from tercet.session_records import LoggedMessage
from tercet.v1 import sessions_pb2 as pb


@dataclass(frozen=True)
class Unsent:
    prompt: list[Any]
    prompt_numbers: list[int]  # empty unless the prompt is as before, and then it is left out
    skipped: int  # how many of the other messages are as before
    after: int  # the number of the last of those
    tail: list[Any]

    def batch(self) -> dict[str, Any]:
        prompt = [] if self.prompt_numbers else self.prompt
        history = {"after": self.after, "prompt_numbers": self.prompt_numbers}
        return {"messages": prompt + self.tail, "prompt_messages": len(prompt), "history": history}


@dataclass
class SentHistory:
    prompt: list[Any] = field(default_factory=list)
    prompt_numbers: list[int] = field(default_factory=list)
    messages: list[Any] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, logged: Iterable[LoggedMessage]) -> SentHistory:
        sent = cls()
        for entry in logged:
            if entry.category == "prompt":
                sent.prompt, sent.prompt_numbers = [], []
            is_prompt = entry.category in ("prompt", "prompt+")
            (sent.prompt if is_prompt else sent.messages).append(entry.message)
            (sent.prompt_numbers if is_prompt else sent.numbers).append(entry.number)
        return sent

    def unsent(self, history: Sequence[Any]) -> Unsent:
        if not isinstance(history, (list, tuple)):
            raise InvalidInput("`history` must be the list of all the messages so far.")
        leading = next((i for i, message in enumerate(history) if not _is_system(message)), len(history))
        prompt, rest = list(history[:leading]), list(history[leading:])
        pairs = enumerate(zip(self.messages, rest, strict=False))
        skipped = next((i for i, (old, new) in pairs if old != new), min(len(self.messages), len(rest)))
        prompt_numbers = self.prompt_numbers if prompt == self.prompt else []
        return Unsent(prompt, prompt_numbers, skipped, self.numbers[skipped - 1] if skipped else 0, rest[skipped:])

    def update(self, sent: Unsent, stored: pb.Stored) -> None:
        # The copies are deep, since a caller may edit a message in place.
        self.prompt, self.prompt_numbers = copy.deepcopy(sent.prompt), list(stored.prompt_numbers)
        self.messages[sent.skipped :] = copy.deepcopy(sent.tail)
        self.numbers[sent.skipped :] = stored.history_numbers


def _is_system(message: Any) -> bool:
    return isinstance(message, Mapping) and message.get("role") in ("system", "developer")
