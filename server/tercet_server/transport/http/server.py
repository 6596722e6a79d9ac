"""Hands HTTP requests to the dispatcher. The paths, errors and stream framing are those of the Connect protocol."""

import asyncio
import contextlib
import functools
import struct
from collections.abc import Callable, Iterator
from typing import Any

from aiohttp import web

from tercet import jsontext
from tercet.defaults import MAX_REQUEST_BYTES
from tercet.errors import MINIMUM_TRAILER, BudgetTooSmall, InvalidInput, NotFound, TercetError
from tercet_server.access.limits import ConcurrencyLimit
from tercet_server.api.dispatch import Codec, Dispatcher, Method, ProtobufCodec, bearer
from tercet_server.common.errors import Cancelled, Exhausted
from tercet_server.runtime.settings import Settings
from tercet_server.transport.http import openapi
from tercet_server.transport.http.codec import JsonCodec
from tercet_server.transport.http.statuses import status_of
from tercet_server.transport.listener import listening
from tercet_server.transport.workers import MAX_CALLS, MAX_WORKERS, DaemonThreadPool

_JSON, _LINES = "application/json", "application/x-ndjson"
_UNARY: dict[str, Codec] = {_JSON: JsonCodec(), "application/proto": ProtobufCodec()}
# A stream that is asked for as plain JSON comes as JSON Lines, which curl and fetch can read with no library.
_STREAMING: dict[str, Codec] = {
    _JSON: JsonCodec(),
    "application/connect+json": JsonCodec(),
    "application/connect+proto": ProtobufCodec(),
}
_FRAME_HEADER = struct.Struct(">BI")  # flags and length
_END_OF_STREAM = 2
_MAX_ERROR_CHARACTERS = 2000


@contextlib.contextmanager
def serving(dispatcher: Dispatcher, settings: Settings, port: int) -> Iterator[str]:
    """Serves every RPC, and gives the URL."""
    with DaemonThreadPool(MAX_WORKERS) as workers:
        calls = _Calls(dispatcher, workers)
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        for method in dispatcher.methods:
            app.router.add_post(f"/{method.service}/{method.name}", functools.partial(calls.handle, method))
        app.router.add_get("/openapi.json", _describe)
        app.router.add_route("*", "/{path:.*}", _unknown)
        with listening(app, settings, port, "--http-port") as url:
            try:
                yield url
            finally:
                dispatcher.draining.set()


class _Calls:
    def __init__(self, dispatcher: Dispatcher, workers: DaemonThreadPool) -> None:
        self._dispatcher, self._workers = dispatcher, workers
        self._calls = ConcurrencyLimit(MAX_CALLS, f"This server has {MAX_CALLS:,} calls in progress; try again later.")

    async def handle(self, method: Method, request: web.Request) -> web.StreamResponse:
        codecs = _STREAMING if method.streams else _UNARY
        if request.content_type not in codecs:
            return _refusal(InvalidInput(f"Send the header Content-Type: {' or '.join(codecs)}."), 415)
        if method.streams:
            return await self._stream(method, request)
        try:
            with self._dispatcher.call(method.name), self._calls.share():
                caller = await self._run(self._dispatcher.admit, _secret(request), method.name, method.roles)
                body, codec = await _read(request), codecs[request.content_type]
                reply = await self._run(self._dispatcher.unary, method, caller, body, codec)
        except TercetError as error:
            return _refusal(error)
        return web.Response(body=reply, content_type=request.content_type)

    async def _stream(self, method: Method, request: web.Request) -> web.StreamResponse:
        framed, secret = request.content_type != _JSON, _secret(request)
        response = web.StreamResponse(headers={"Content-Type": request.content_type if framed else _LINES})

        async def send(message: bytes, flags: int = 0) -> None:
            try:
                await response.prepare(request)
                await response.write(_FRAME_HEADER.pack(flags, len(message)) + message if framed else message + b"\n")
            except ConnectionError:
                raise Cancelled("The client left.") from None

        ending = {}
        try:
            with self._dispatcher.call(method.name), self._calls.share():
                caller = await self._run(self._dispatcher.admit, secret, method.name, method.roles)
                body = _unframed(await _read(request)) if framed else await _read(request)
                replies = self._dispatcher.stream(method, caller, body, _STREAMING[request.content_type], secret)
                with contextlib.closing(replies):
                    while (reply := await self._run(next, replies, False)) is not False:
                        if request.transport is None:
                            raise Cancelled("The client left.")
                        if isinstance(reply, bytes):
                            await send(reply)
        except TercetError as error:
            if not (framed or response.prepared):
                return _refusal(error)
            ending = {"error": _described(error)}
        if framed or ending:
            with contextlib.suppress(Cancelled):
                await send(jsontext.dump(ending), _END_OF_STREAM)
        return response

    async def _run[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._workers, function, *arguments)


def _secret(request: web.Request) -> str:
    return bearer(request.headers.get("Authorization", "")).encode(errors="replace").decode()


async def _read(request: web.Request) -> bytes:
    too_large = Exhausted(f"A request has at most {MAX_REQUEST_BYTES:,} bytes; send it in smaller parts.")
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise too_large
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except web.RequestPayloadError:
        raise InvalidInput("The request's body is cut short, or is not in its Content-Encoding.") from None
    except ConnectionError:
        raise Cancelled("The client left.") from None


def _unframed(body: bytes) -> bytes:
    message = body[_FRAME_HEADER.size :]
    if not body.startswith(_FRAME_HEADER.pack(0, len(message))):
        raise InvalidInput("The body must be one uncompressed Connect frame. For plain JSON, send application/json.")
    return message


def _described(error: TercetError) -> dict[str, str]:
    code = "canceled" if isinstance(error, Cancelled) else error.status.lower()
    return {"code": code, "message": str(error)[:_MAX_ERROR_CHARACTERS]}


def _refusal(error: TercetError, status: int | None = None) -> web.Response:
    return web.Response(
        body=jsontext.dump(_described(error)),
        status=status or status_of(error),
        content_type=_JSON,
        headers={MINIMUM_TRAILER: str(error.minimum)} if isinstance(error, BudgetTooSmall) else {},
    )


async def _describe(_: web.Request) -> web.Response:
    return web.json_response(openapi.document())


async def _unknown(_: web.Request) -> web.Response:
    return _refusal(NotFound("Calls are POST /tercet.v1.SERVICE/METHOD. GET /openapi.json lists them."))
