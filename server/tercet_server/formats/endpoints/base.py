"""What the proxy may ask about a provider's request, reply and stream."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet_server.formats.fields import field
from tercet_server.formats.parts import Json

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


class NotATurn(Exception):
    """The request is valid, but Tercet cannot build it from a log. The message says why."""


@dataclass(frozen=True)
class ClientRequest:
    """A request, split into what Tercet owns and what it passes on."""

    prompt: list[Json]  # the system prompt, as messages
    messages: list[Json]
    tools: list[Json]
    parameters: Json  # all the other fields
    max_output: int | None
    end_user: Any  # how the request names the person it is for, if it does
    template: str = "auto"
    uncounted_tokens: int = 0  # at most this many tokens reach the model through `parameters`

    @property
    def model(self) -> str:
        return field(self.parameters, "model", str, "")


class Event(NamedTuple):
    """One server-sent event. `data` is None unless it is a JSON object."""

    raw: bytes
    name: str = ""
    data: Json | None = None

    @classmethod
    def of(cls, name: str, data: Json) -> Event:
        head = b"event: %s\n" % name.encode() if name else b""
        return cls(b"%sdata: %s\n\n" % (head, jsontext.dump(data)), name, data)

    def with_data(self, data: Json) -> Event:
        """Keeps the provider's own bytes where nothing changed."""
        return self if data == self.data else Event.of(self.name, data)


class StreamEditor(ABC):
    """Turns the streams of one or more model calls into the single stream that the client asked for.

    It removes the calls to the `hidden` tools, and holds back each stream's closing events, since another may follow.
    """

    ping = Event(b": ping\n\n")

    def __init__(self, hidden: Collection[str]) -> None:
        self.has_output = False  # the current stream has begun its reply
        self._hidden, self._is_first = hidden, True
        self._closing: list[Event] = []
        self._positions: dict[Any, int | None] = {}  # from the current stream's indexes to the client's
        self._shown = 0

    @abstractmethod
    def edit(self, event: Event, data: Json) -> list[Event]:
        """What to send for this event now."""

    @abstractmethod
    def closing(self, joined: Json) -> list[Event]:
        """The events that end the client's stream. `joined` is the whole reply that the client has been given."""

    @abstractmethod
    def failure(self, error: Json) -> Event:
        """Ends a stream whose status has been sent already."""

    def hold(self, event: Event) -> list[Event]:
        self._closing.append(event)
        return []

    @property
    def is_closed(self) -> bool:
        """Whether the current stream's very last event has come."""
        return any(event.data is None or event.data.get("type") in _LAST_EVENTS for event in self._closing)

    def held(self) -> list[Event]:
        return self._closing

    def next_stream(self) -> None:
        self.has_output, self._is_first, self._closing, self._positions = False, False, [], {}

    def _position(self, index: Any, is_hidden: bool) -> int | None:
        """The client's index for a block, item or call, or None for a hidden one. Its first event decides."""
        if index not in self._positions:
            self._positions[index] = None if is_hidden else self._shown
            self._shown += not is_hidden
        return self._positions[index]


class Endpoint(ABC):
    format: str
    path: re.Pattern[str]
    editor: type[StreamEditor]

    @abstractmethod
    def split(self, request: Json) -> ClientRequest:
        """Raises InvalidInput or NotATurn."""

    @abstractmethod
    def joined(self, replies: Sequence[Json], hidden: Collection[str]) -> Json:
        """One reply that holds all of these but their calls to hidden tools, with the last one's usage."""

    def is_reply(self, message: Json) -> bool:
        """Whether the model wrote the message."""
        return message.get("role") == "assistant"

    def for_log(self, reply: list[Json]) -> list[Json]:
        """A client's copy of a reply, made fit to be sent to the model again."""
        return reply


def objects(request: Json, key: str) -> list[Json]:
    listed = field(request, key, list, [])
    if not all(isinstance(item, dict) for item in listed):
        raise InvalidInput(f"`{key}` must be a list of objects.")
    return listed


def leading_system(messages: list[Json]) -> tuple[list[Json], list[Json]]:
    """Splits off the system prompt."""
    others = (i for i, message in enumerate(messages) if message.get("role") not in ("system", "developer"))
    at = next(others, len(messages))
    return messages[:at], messages[at:]


def output_limit(request: Json, *keys: str) -> int | None:
    return next((value for key in keys if isinstance(value := request.get(key), int) and value > 0), None)
