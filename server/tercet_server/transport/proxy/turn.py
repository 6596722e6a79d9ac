"""One client request as a turn of its session, written through Tercet's API."""

import asyncio
import itertools
import json
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from tercet import jsontext, wire
from tercet.errors import BudgetTooSmall, Conflict, InvalidInput, NotFound
from tercet.v1 import sessions_pb2 as pb
from tercet_server.formats import format_for
from tercet_server.formats.endpoints.base import ClientRequest, Endpoint
from tercet_server.formats.fields import MARK
from tercet_server.formats.parts import Json, Kind, Stage
from tercet_server.transport.proxy import history
from tercet_server.transport.proxy.budget import default_budget
from tercet_server.transport.proxy.conversations import (
    Call,
    Conversation,
    Difference,
    Family,
    Logged,
    Shape,
)
from tercet_server.transport.proxy.finding import Finder
from tercet_server.transport.proxy.history import Outliner
from tercet_server.transport.proxy.options import TurnOptions


class Turn:
    """The methods that write take the family's lock, but none holds it while the model is being called.

    Another request can therefore write to the session meanwhile. This one then puts its own history back if it needs
    the session again, and otherwise leaves its reply for the client to send with its next request.
    """

    def __init__(
        self,
        call: Call,
        endpoint: Endpoint,
        request: ClientRequest,
        options: TurnOptions,
        outliner: Outliner,
        has_id: bool,
        find_family: Callable[[bytes], Family],
    ) -> None:
        if not request.messages:
            raise InvalidInput("The request has no messages.")
        self.call, self._endpoint, self._request = call, endpoint, request
        self._steps = outliner.steps(endpoint, request.messages)
        outlines, prompt = [step.outline for step in self._steps], outliner.outline(endpoint, request.prompt)
        self._shape = Shape(outlines, prompt.key if request.prompt else b"", _tools_key(request.tools), has_id)
        self._budget = options.budget or default_budget(endpoint.format, request, prompt, outlines)
        self._family = find_family(outlines[0].key)
        self._finder = Finder(call, endpoint, request, options, outliner, self._family)
        self._produced: list[Json] = []  # the model's replies so far, and the results of its hidden calls
        self._reply_outline: history.Outline | None = None
        self._first_reply = next((i for i, step in enumerate(outlines) if step.is_reply), len(outlines))
        self._writes = -1
        self._attempts = pb.Attempts()
        self.model, self.answered = request.model, asyncio.Event()
        self.conversation = Conversation("")
        self.hidden: frozenset[str] = frozenset()  # the tools whose calls the client must not see
        self.is_looking_up = False  # the newest reply calls only those, so the model must be called again

    async def begin(self) -> pb.Context:
        """Stores what is new in the client's history, and gives the request to send."""
        try:
            return await self._writing(self._begin)
        except Conflict, NotFound:  # Another proxy wrote to the session, or it was erased.
            return await self._writing(self._begin)

    async def add_reply(self, reply: Json) -> None:
        """Stores the reply, and answers its hidden calls."""
        await self._writing(lambda: self._add_reply(reply))

    async def next_context(self, instructions: str = "") -> pb.Context:
        return await self._writing(lambda: self._assemble(instructions))

    async def after_overflow(self, error: str) -> pb.Context | None:
        """A smaller context, or None if nothing more can be tried."""
        return await self._writing(lambda: self._after_overflow(error))

    async def _writing[T](self, write: Callable[[], Awaitable[T]]) -> T:
        async def locked() -> T:
            async with self._family.lock:
                try:
                    return await write()
                except InvalidInput, BudgetTooSmall:
                    raise  # Nothing was stored.
                except Exception:
                    self._family.forget(self.conversation)
                    raise

        # If the client leaves, the write still finishes, so that what is known of the log stays true.
        return await asyncio.shield(locked())

    async def _begin(self) -> pb.Context:
        self.conversation = await self._finder.conversation(self._shape)
        self.conversation.answered, self.hidden = self.answered, self._finder.hidden_tools()
        return await self._assemble()

    async def _assemble(self, instructions: str = "") -> pb.Context:
        conversation, given = self.conversation, self._request
        request = wire.encode(
            pb.AssembleContextRequest,
            session_id=conversation.session_id,
            budget_tokens=max(1, self._budget - given.uncounted_tokens),
            model=given.model,
            max_output_tokens=given.max_output,
            parameters=given.parameters,
            instructions=instructions,
        )
        # A model that is given no tools may not take any, so it gets Tercet's only once there is a ref to open.
        uses_tools = bool(given.tools) or any(step.has_calls for step in self._shape.history)
        context = await self._with_tools(request) if uses_tools else (await self._write(request)).context
        if self.hidden and not context.report.by_zone.get("tools") and _has_refs(context):
            context = await self._with_tools(request)
        return context

    async def _with_tools(self, request: pb.AssembleContextRequest) -> pb.Context:
        if self.conversation.declared != self._shape.tools:
            own = self._family.own_tools if self.hidden else None
            request.tools_json = jsontext.dump([*self._request.tools, *(own or ())]).decode()
        context: pb.Context = (await self._write(request)).context
        self.conversation.declared = self._shape.tools
        return context

    async def _add_reply(self, reply: Json) -> None:
        unwrapped = format_for(self._endpoint.format).unwrap(reply)
        calls = [part.name for part in history.decoded(self._endpoint, unwrapped.messages) if part.kind is Kind.CALL]
        self.is_looking_up = bool(calls) and self.hidden.issuperset(calls) and not unwrapped.cut_off
        results: list[Json] = []
        if not self.hidden.isdisjoint(calls):
            answer = wire.encode(pb.AnswerCallsRequest, session_id=self.conversation.session_id, messages=[reply])
            results = json.loads((await self.call(answer)).messages_json)
        if self.is_looking_up or self._is_newest:
            await self._write(pb.AppendMessagesRequest(session_id=self.conversation.session_id), [reply, *results])
        self._produced = [*self._produced, *unwrapped.messages, *results]
        outline = history.outline_of_reply(history.decoded(self._endpoint, self._produced), self.hidden)
        self._reply_outline = outline._replace(arguments=None)
        self.conversation.unconfirmed[len(self._steps), outline.key] = self._produced
        if self._is_newest:
            self._log_reply()

    async def _after_overflow(self, error: str) -> pb.Context | None:
        if not self._is_newest:
            await self._assemble()
        request = pb.ReportOutcomeRequest(session_id=self.conversation.session_id, error=error, attempts=self._attempts)
        outcome: pb.ReportOutcomeResponse = await self.call(request)
        self._attempts = outcome.attempts
        return outcome.context if outcome.HasField("context") else None

    @property
    def _is_newest(self) -> bool:
        """Whether the session's last write was this turn's."""
        return self._writes == self.conversation.writes

    async def _write(self, request: Any, added: Sequence[Json] = ()) -> Any:
        """Sends `request` with a batch that makes the log equal to this turn's messages so far, and then `added`."""
        conversation, shape = self.conversation, self._shape
        difference = Difference(len(self._steps)) if self._is_newest else conversation.difference(shape)
        prompt = self._request.prompt if difference.needs_prompt else []
        steps = [self._for_log(position) for position in range(difference.shared, len(self._steps))]
        produced = [] if self._is_newest else self._produced
        batch = wire.encode(
            pb.Batch,
            messages=[*prompt, *itertools.chain(*steps), *produced, *added],
            prompt_messages=len(prompt),
            rewind_to=difference.rewind_to,
            expected_version=conversation.version,
        )
        request.batch.CopyFrom(batch)
        request.request_id = uuid.uuid4().hex
        response = await self.call(request)

        numbers = response.stored.numbers
        step_ends = [numbers[len(prompt) + count - 1] for count in itertools.accumulate(map(len, steps))]
        conversation.record(shape, difference, step_ends, response.stored.version)
        if prompt:
            conversation.prompt_number = numbers[len(prompt) - 1]
        self._writes = conversation.writes
        self._log_reply()
        return response

    def _log_reply(self) -> None:
        """All that this turn has produced counts as one step, which ends with the session's last write."""
        if self._reply_outline:
            self.conversation.log[len(self._steps) :] = [Logged(self._reply_outline, self.conversation.version)]

    def _for_log(self, position: int) -> list[Json]:
        step = self._steps[position]
        if step.outline.is_reply:
            original = self.conversation.unconfirmed.get((position, step.outline.key))
            return original or self._endpoint.for_log(step.messages)
        # Clients describe their environment in system messages before the first reply. The model always needs that.
        [message] = step.messages
        is_setup = step.outline.is_setting or (step.outline.is_system and position < self._first_reply)
        return [{MARK: {"pinned": True}} | message if is_setup else message]


def _tools_key(tools: list[Json]) -> bytes:
    return history.digest(hash(jsontext.dump(tools))) if tools else b""


def _has_refs(context: pb.Context) -> bool:
    return any(cut.stage not in (Stage.OMIT, Stage.FOLD) for cut in context.report.cuts)
