"""The usual way to keep a history within a budget, with which `tercet compare` compares Tercet."""

from collections.abc import Sequence

from tercet_server.context.tokens import MESSAGE_TOKENS, token_counter
from tercet_server.formats.parts import Kind, Part, Role, Stage

Message = list[Part]


class Clearing:
    """Clears the oldest tool results, and drops the oldest exchanges if that is not enough.

    It always keeps what came before the first reply. Once the history passes `room`, it is cut to `room * target`.
    """

    def __init__(self, room: int, target: float) -> None:
        self._room, self._target = room, target
        self._opening: list[Message] = []
        self._exchanges: list[list[Message]] = []  # each is a user's message, or a reply with its results

    def add(self, new: Sequence[Message]) -> list[Message]:
        """Takes the messages since the last model call, and returns those for the next."""
        if not self._opening:
            self._opening = list(new)
            self._room -= tokens_of(new)
            return self._opening
        for message in new:
            if self._exchanges and _continues(self._exchanges[-1], message):
                self._exchanges[-1].append(message)
            else:
                self._exchanges.append([message])
        if sum(map(tokens_of, self._exchanges)) > self._room:
            self._cut()
        return self._opening + [message for exchange in self._exchanges for message in exchange]

    def _cut(self) -> None:
        exchanges = self._exchanges
        excess = sum(map(tokens_of, exchanges)) - self._room * self._target
        for index, exchange in enumerate(exchanges[:-1]):
            if excess <= 0:
                break
            exchanges[index] = _with_results_cut(exchange, share=0)
            excess -= tokens_of(exchange) - tokens_of(exchanges[index])
        while excess > 0 and len(exchanges) > 1:
            excess -= tokens_of(exchanges.pop(0))
        newest, share = exchanges[-1], 1.0
        while tokens_of(exchanges[-1]) > self._room and share > 0.001:
            share *= 0.85
            exchanges[-1] = _with_results_cut(newest, share)


def tokens_of(messages: Sequence[Message]) -> int:
    counter = token_counter()
    return sum(
        counter.parts(message) + MESSAGE_TOKENS * any(part.kind is not Kind.RESULT for part in message)
        for message in messages
    )


def _continues(exchange: list[Message], message: Message) -> bool:
    """The Responses format gives a reply as several messages."""
    same_reply = message[0].role is Role.ASSISTANT and exchange[-1][0].role is Role.ASSISTANT
    return same_reply or message[0].kind is Kind.RESULT


def _with_results_cut(exchange: list[Message], share: float) -> list[Message]:
    def cut(part: Part) -> Part:
        if part.kind is not Kind.RESULT:
            return part
        return part.shortened(part.text[: int(len(part.text) * share)] or "[cleared]", Stage.CLEAR)

    return [[cut(part) for part in message] for message in exchange]
