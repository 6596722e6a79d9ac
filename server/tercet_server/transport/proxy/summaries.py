"""Has the conversation's own model write the next summary, while the client goes on.

The request is the newest context plus one instruction, so the provider serves nearly all of it from its cache.
"""

import asyncio
import json
import logging

import aiohttp

from tercet import wire
from tercet.streamed_reply import StreamedReply
from tercet.v1 import sessions_pb2 as pb
from tercet_server.formats.parts import Json
from tercet_server.transport.proxy import sse
from tercet_server.transport.proxy.conversations import Call
from tercet_server.transport.proxy.failures import log_failure
from tercet_server.transport.proxy.savings import Savings
from tercet_server.transport.proxy.upstream import Post, is_stream

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 300


class Summaries:
    def __init__(self, savings: Savings) -> None:
        self._savings = savings
        self._running: dict[str, asyncio.Task[None]] = {}  # by session

    def start(self, session_id: str, format: str, tokens: int, call: Call, post: Post) -> None:
        """`tokens` is the size of the session's newest context. The caller's key is held until the summary is in."""
        if session_id not in self._running:
            self._running[session_id] = asyncio.create_task(self._summarise(session_id, format, tokens, call, post))
            self._running[session_id].add_done_callback(lambda _: self._running.pop(session_id))

    async def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    async def _summarise(self, session_id: str, format: str, tokens: int, call: Call, post: Post) -> None:
        try:
            due: pb.RequestSummaryResponse = await call(pb.RequestSummaryRequest(session_id=session_id))
            if not due.context_id:
                return
            if reply := await _ask(post, format, due.request_json):
                self._savings.add_cached_call(tokens)
            submitted = wire.encode(
                pb.SubmitSummaryRequest, context_id=due.context_id, messages=[reply] if reply else []
            )
            if not (await call(submitted)).accepted:
                logger.warning("The model gave no usable summary for %s, so the built-in one is used.", session_id)
        except Exception as error:
            log_failure("The model's summary was lost, so the built-in one is used", error)


async def _ask(post: Post, format: str, request_json: str) -> Json | None:
    """The model's whole reply, or None if there is none. The request streams if the client's own did."""
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS), post(request_json.encode()) as response:
            if response.status != 200:
                return None
            if not is_stream(response):
                reply: Json = json.loads(await response.read())
                return reply
            streamed = StreamedReply.of(format)
            async for event in sse.events(response.content.iter_any()):
                streamed.add(event.data or {})
            return streamed.whole() if streamed.finished else None
    except aiohttp.ClientError, TimeoutError, ValueError:
        return None
