"""One client request, from its first context to the end of its response.

That usually takes one call to the model. It takes more when the provider finds the request too large, or the model
calls one of Tercet's tools. The client sees a single response either way.
"""

import asyncio
import contextlib
import copy
import json
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from tercet import jsontext
from tercet.errors import Unavailable
from tercet.session_records import Context
from tercet.streamed_reply import StreamedReply
from tercet.v1 import sessions_pb2 as pb
from tercet_server.formats import format_for
from tercet_server.formats.endpoints.base import Endpoint, Event
from tercet_server.formats.parts import Json
from tercet_server.transport.proxy import sse
from tercet_server.transport.proxy.failures import log_failure
from tercet_server.transport.proxy.savings import Outcome, Savings
from tercet_server.transport.proxy.turn import Turn
from tercet_server.transport.proxy.upstream import Post, is_stream, relayed

logger = logging.getLogger(__name__)

MAX_LOOKUPS = 10  # replies that call only hidden tools, for one request
_ENOUGH = "Stop looking things up for now, and go on with what you have."
_PING_SECONDS = 10
_LINGER_SECONDS = 0.2
_MALFORMED = (LookupError, TypeError, AttributeError)  # what reading JSON of an unknown shape raises


@dataclass(frozen=True)
class _Answer:
    """What one call to the model came to."""

    status: int
    headers: CIMultiDict[str]
    body: bytes = b""  # empty for a stream
    reply: Json | None = None  # None unless it is whole
    overflow: str = ""  # the provider's error, if it found the request too large
    error_event: Event | None = None  # that error, if it came inside a stream


class Exchange:
    def __init__(self, request: web.Request, endpoint: Endpoint, turn: Turn, post: Post, savings: Savings) -> None:
        self._request, self._endpoint, self._turn, self._post, self._savings = request, endpoint, turn, post, savings
        self._format, self._editor = format_for(endpoint.format), endpoint.editor(turn.hidden)
        self._replies: list[Json] = []
        self.answered_context: pb.Context | None = None  # the last one to which the model replied
        self._headers = CIMultiDict[str]()
        self._stream: web.StreamResponse | None = None  # None until the status has been sent

    async def run(self, context: pb.Context) -> web.StreamResponse:
        """Before the response has begun, it raises the errors that keep it from getting a reply."""
        pinging = asyncio.create_task(self._ping())
        try:
            while True:
                answer = await self._call_model(context)
                if (following := await self._next_context(answer)) is None:
                    return await self._finish(answer)
                context = following
                if self._stream is not None:
                    self._editor.next_stream()
        except (aiohttp.ClientError, TimeoutError) as error:
            if self._stream is None:
                raise
            logger.warning("A stream broke off with %s.", type(error).__name__)
            return await self._fail_stream({"type": "api_error", "message": "The provider's stream broke off."})
        except Unavailable as error:
            if self._stream is None:
                raise
            self._savings.count(Outcome.REFUSED)
            return await self._fail_stream({"type": "api_error", "message": f"Tercet: {error}"})
        finally:
            pinging.cancel()

    async def _call_model(self, context: pb.Context) -> _Answer:
        async with self._post(context.request_json.encode()) as response:
            self._headers = relayed(response.headers, "content-encoding")
            self._headers["X-Tercet-Session"] = self._turn.conversation.session_id
            self._headers["X-Tercet-Context"] = context.id
            if response.status == 200 and is_stream(response):
                answer = await self._relay(response, context)
            else:
                body = await response.read()
                reply = _parsed(body) if response.status == 200 else None
                if reply and (named := _with_clients_names(reply, context)) != reply:
                    reply, body = named, jsontext.dump(named)
                overflow = self._overflow_in(body) if response.status >= 400 else ""
                answer = _Answer(response.status, self._headers, body, reply, overflow)
        if answer.reply:
            self._savings.add_sent(context)
            self.answered_context = context
        return answer

    async def _relay(self, response: aiohttp.ClientResponse, context: pb.Context) -> _Answer:
        streamed, events = StreamedReply.of(self._endpoint.format), sse.events(response.content.iter_any())
        async with contextlib.aclosing(events):
            async for given in events:
                event = given.with_data(_with_clients_names(given.data, context)) if given.data else given
                try:
                    streamed.add(event.data or {})
                    if streamed.error and not self._editor.has_output and (overflow := self._overflow_in(event.raw)):
                        return _Answer(200, self._headers, overflow=overflow, error_event=event)
                    edited = self._edited(event)
                except _MALFORMED as error:
                    return await self._relay_unread(event, events, error)
                await self._send(edited)
                if self._editor.is_closed:
                    break
        with contextlib.suppress(TimeoutError, aiohttp.ClientError):  # Only a connection read to its end is used again.
            await asyncio.wait_for(response.content.read(), _LINGER_SECONDS)
        await self._begin_stream()
        return _Answer(200, self._headers, reply=streamed.whole() if streamed.finished else None)

    def _edited(self, event: Event) -> list[Event]:
        if event.data is None:
            return self._editor.hold(event) if sse.is_done(event) else [event]
        return self._editor.edit(event, event.data)

    async def _relay_unread(self, event: Event, rest: AsyncIterator[Event], error: Exception) -> _Answer:
        """The client may understand a stream that Tercet does not."""
        self._unrecorded(error)
        await self._send([event])
        async for following in rest:
            await self._send([following])
        return _Answer(200, self._headers)

    def _unrecorded(self, error: Exception) -> None:
        log_failure("The model's answer was relayed, but Tercet could not take it in", error)
        self._savings.count(Outcome.UNRECORDED)

    def _overflow_in(self, error: bytes) -> str:
        text = error[:20_000].decode(errors="replace")
        return text if self._format.overflow(text) else ""

    async def _next_context(self, answer: _Answer) -> pb.Context | None:
        """Stores the outcome, and gives the context to call the model with again, if any."""
        try:
            if answer.overflow:
                return await self._turn.after_overflow(answer.overflow)
            if answer.reply is None:
                return None
            self._replies.append(answer.reply)
            await self._turn.add_reply(answer.reply)
            if self._turn.is_looking_up and len(self._replies) < MAX_LOOKUPS:
                return await self._turn.next_context(_ENOUGH if len(self._replies) >= MAX_LOOKUPS - 2 else "")
        except Exception as error:
            if self._turn.is_looking_up:  # The reply is unfinished, and the client would take it for the last word.
                log_failure("Tercet failed while the model was using one of its tools", error)
                raise Unavailable("The model called one of Tercet's tools, and that failed. Try again.") from None
            self._unrecorded(error)  # The model has answered, and the client gets that whatever Tercet's fault.
        return None

    async def _finish(self, answer: _Answer) -> web.StreamResponse:
        joined = self._joined() if answer.reply else None
        if self._stream is None and answer.error_event is None:
            body = answer.body if joined in (None, answer.reply) else jsontext.dump(joined)
            return web.Response(status=answer.status, headers=answer.headers, body=body)
        if answer.body:  # A later call failed, after the status had been sent.
            error = (_parsed(answer.body) or {}).get("error")
            fallback = {"type": "api_error", "message": f"The provider answered with the status {answer.status}."}
            return await self._fail_stream(error if isinstance(error, dict) else fallback)
        if answer.error_event:
            await self._send(self._edited(answer.error_event))
        else:
            await self._send(self._editor.closing(joined) if joined else self._editor.held())
        return await self._begin_stream()

    def _joined(self) -> Json | None:
        try:
            return self._endpoint.joined(self._replies, self._turn.hidden)
        except _MALFORMED:
            return None  # It is not a reply in this format. That has been logged, and the client gets it as it is.

    async def _fail_stream(self, error: Json) -> web.StreamResponse:
        with contextlib.suppress(ConnectionError):  # The client may be the one that left.
            await self._send([self._editor.failure(error)])
        return await self._begin_stream()

    async def _begin_stream(self) -> web.StreamResponse:
        if self._stream is None:
            self._stream = web.StreamResponse(headers=self._headers)
            await self._stream.prepare(self._request)
        return self._stream

    async def _send(self, events: Sequence[Event]) -> None:
        if events:
            await (await self._begin_stream()).write(b"".join(event.raw for event in events))

    async def _ping(self) -> None:
        """Clients give up on a silent stream, and they hear nothing of a hidden call."""
        with contextlib.suppress(ConnectionError):
            while True:
                await asyncio.sleep(_PING_SECONDS)
                if self._stream is not None and self._replies:
                    await self._send([self._editor.ping])


def _with_clients_names(reply_or_event: Json, context: pb.Context) -> Json:
    """Tercet renames the tools whose names a provider would refuse."""
    if not context.report.renamed_tools:
        return reply_or_event
    restored = copy.deepcopy(reply_or_event)
    Context(context).restore_tool_names(restored)
    return restored


def _parsed(body: bytes) -> Json | None:
    try:
        value = json.loads(body)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
