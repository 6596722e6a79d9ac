"""What the proxy knows of each session, and which of them a request continues.

Requests can only belong together if they have the same credentials, ids, options and first message, and if both or
neither have tools. Those make a family. Within it, a request continues the conversation with which it shares the
longest start.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf.message import Message

from tercet_server.formats.parts import Json
from tercet_server.transport.proxy.history import Outline

Call = Callable[[Message], Awaitable[Any]]  # calls Tercet's API

# A family's first sessions have numbered names, under which they are found again after a restart.
NUMBERED_SESSIONS = 8
_MAX_CONVERSATIONS = 256  # in one family
_STEPS_TO_CONFIRM = 4  # A client that is this far past a reply without sending it back has dropped it.


class Logged(NamedTuple):
    outline: Outline
    number: int  # of the step's last message in the log


class Shape(NamedTuple):
    """What a request is compared by."""

    history: Sequence[Outline]
    prompt: bytes  # empty if it has none
    tools: bytes
    has_id: bool


class Difference(NamedTuple):
    """What it takes to make the log equal to a request's history."""

    shared: int  # steps
    rewind_to: int | None = None
    needs_prompt: bool = False


@dataclass(eq=False)
class Conversation:
    """What the proxy knows of one session's log."""

    name: str
    session_id: str = ""
    version: int = 0
    log: list[Logged] = field(default_factory=list)
    opening: int = 0  # how many steps the first request had
    prompt: bytes = b""
    prompt_number: int = 0
    tools: bytes | None = None  # the client's; None where they are not known
    declared: bytes | None = None  # the client's tools that the session was last given, with Tercet's own
    template: str = ""
    writes: int = 0  # lets a request tell that another has written since it did
    answered: asyncio.Event | None = None  # set once the newest request has had its reply
    # Replies that the client has not sent back yet, as the model gave them, by their position and key. A side request
    # can take one out of the log, and the client's copy of it lacks the hidden calls.
    unconfirmed: dict[tuple[int, bytes], list[Json]] = field(default_factory=dict)
    received_bytes: int = 0  # the size of the client's last request

    def shared_steps(self, history: Sequence[Outline]) -> int:
        pairs = enumerate(zip(self.log, history, strict=False))
        return next((i for i, (old, new) in pairs if not old.outline.matches(new)), min(len(self.log), len(history)))

    def difference(self, request: Shape) -> Difference:
        shared = self.shared_steps(request.history)
        rewind_to = None if shared == len(self.log) else self.log[shared - 1].number if shared else 0
        loses_prompt = rewind_to is not None and rewind_to < self.prompt_number
        return Difference(shared, rewind_to, loses_prompt or self.prompt != request.prompt)

    def record(self, request: Shape, difference: Difference, numbers: Sequence[int], version: int) -> None:
        """Takes note of a write that made the log equal to the request. `numbers` end each of its new steps."""
        if not self.log:
            self.opening = len(request.history)
        kept = [step.number for step in self.log[: difference.shared]]
        self.log = list(map(Logged, request.history, [*kept, *numbers], strict=False))
        self.version, self.prompt, self.tools = version, request.prompt, request.tools
        self.writes += 1

        def is_awaited(position: int, key: bytes) -> bool:
            is_echoed = position < len(request.history) and request.history[position].key == key
            return not is_echoed and len(request.history) <= position + _STEPS_TO_CONFIRM

        self.unconfirmed = {at: reply for at, reply in self.unconfirmed.items() if is_awaited(*at)}

    def fit(self, request: Shape) -> tuple[int, bool, int] | None:
        """How well the request continues this conversation. None if it must not be written into this session."""
        if not self.log:
            return 0, False, 0
        same_prompt = request.prompt == self.prompt
        if not same_prompt and (self.tools not in (None, request.tools) or not request.prompt):
            return None  # Another agent, or a request for a title or a summary, is reading the same history.
        shared = self.shared_steps(request.history)
        dropped = [step.outline for step in self.log[shared:]]
        if sum(step.is_reply for step in dropped) > 1:
            return None  # It branches off further back than a retry or a side request would.
        if shared <= self.opening and not (same_prompt and (request.has_id or self._goes_on(request, shared, dropped))):
            return None
        return shared, same_prompt, -len(dropped)

    def _goes_on(self, request: Shape, shared: int, dropped: Sequence[Outline]) -> bool:
        """Many people can open with the same words, so with no id nothing that another may have written is dropped."""
        if (self.answered and not self.answered.is_set()) or shared < self.opening:
            return False
        return not dropped or (len(request.history) > shared and all(step.is_reply for step in dropped))


@dataclass(eq=False)
class Family:
    name: str
    conversations: list[Conversation] = field(default_factory=list)
    stored: int | None = None  # how many numbered sessions exist; None until the server has been asked
    unread: list[str] = field(default_factory=list)  # those whose logs this process has not read
    own_tools: list[Json] | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def best(self, request: Shape) -> Conversation | None:
        fits = [(fit, conversation) for conversation in self.conversations if (fit := conversation.fit(request))]
        return max(fits, key=lambda pair: pair[0])[1] if fits else None

    def numbered(self, number: int) -> str:
        return f"{self.name}-{number}"

    def new_name(self) -> str:
        if self.stored is None or self.stored >= NUMBERED_SESSIONS:
            return f"{self.name}-{uuid.uuid4().hex[:12]}"
        self.stored += 1
        return self.numbered(self.stored)

    def touch(self, conversation: Conversation) -> None:
        """Keeps the conversations in the order of their last use, newest first."""
        others = (other for other in self.conversations[: _MAX_CONVERSATIONS - 1] if other is not conversation)
        self.conversations = [conversation, *others]

    def forget(self, conversation: Conversation) -> None:
        """For a conversation whose session may differ from what is known here. It is read again when it is needed."""
        self.conversations = [other for other in self.conversations if other is not conversation]
        conversation.writes += 1
        self.stored = None
