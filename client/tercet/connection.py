"""Calls to a server: address, token, deadlines, retries, and statuses turned into errors."""

import asyncio
import os
import random
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message

from tercet import errors
from tercet.channel import Channel, is_loopback, likely_cause, tls_from_environment
from tercet.defaults import DEFAULT_PORT, MAX_REQUEST_BYTES, data_folder

_RETRY_SECONDS = 8.0  # long enough to outlast a restart
_ERRORS: dict[str, type[errors.TercetError]] = {
    **{kind.status: kind for kind in errors.TercetError.__subclasses__()},
    "UNAUTHENTICATED": errors.Unauthenticated,
    "DEADLINE_EXCEEDED": errors.Unavailable,
    "CANCELLED": errors.Unavailable,
    "RESOURCE_EXHAUSTED": errors.Unavailable,
}


class Connection:
    """What the blocking and the asynchronous connection share: everything but the waiting."""

    def __init__(
        self, address: str | None, token: str | None, timeout_seconds: float, tls: bool | str | Path | None
    ) -> None:
        self.address = (address or os.environ.get("TERCET_ADDRESS") or f"127.0.0.1:{DEFAULT_PORT}").strip()
        if self.address.lower().startswith(("http://", "https://", "grpc://")):
            raise errors.InvalidInput(
                "Write the address as HOST:PORT, with no scheme; for TLS, pass tls=True or --tls."
            )
        if not timeout_seconds > 0:
            raise errors.InvalidInput("`timeout_seconds` must be above 0.")
        self._token = token if token is not None else os.environ.get("TERCET_TOKEN")
        self._timeout_seconds = timeout_seconds
        self._tls = tls_from_environment() if tls is None else tls
        self._reached = self._closed = False
        self._channels: dict[Any, Channel] = {}

    def twin[C: Connection](self, kind: type[C]) -> C:
        """This connection, or one of the other kind to the same server."""
        return self if isinstance(self, kind) else kind(self.address, self._token, self._timeout_seconds, self._tls)

    def _channel(self) -> Channel:
        raise NotImplementedError

    def _metadata(self) -> tuple[tuple[str, str], ...]:
        # The file is looked for until it exists, since a client may be made before the server's first start.
        if self._token is None and is_loopback(self.address):
            local = data_folder() / "admin.token"
            self._token = local.read_text() if os.access(local, os.R_OK) else None
        token = (self._token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise errors.Unauthenticated("The token holds characters that no Tercet token has; copy it again.")
        return (("authorization", f"Bearer {token}"),)

    def _start(self, request: Message, deadline: float | None) -> Any:
        if self._closed:
            raise errors.InvalidInput("The client is closed; make a new one.")
        # Set once, before any retry, so that a write whose reply was lost happens once.
        if getattr(request, "request_id", None) == "":
            request.request_id = uuid.uuid4().hex  # type: ignore[attr-defined]
        body = request.SerializeToString()
        if len(body) > MAX_REQUEST_BYTES:
            raise errors.InvalidInput(
                f"The request is {len(body):,} bytes and the limit is {MAX_REQUEST_BYTES:,}; send it in smaller parts."
            )
        timeout = None if deadline is None else deadline - time.monotonic()
        return self._channel().method(request)(body, timeout=timeout, metadata=self._metadata())

    def _pause(self, failure: Any, broken: float, deadline: float = float("inf")) -> float:
        """How long to wait before trying again. Raises where another try is pointless."""
        now, status = time.monotonic(), failure.code().name
        pause = min(0.5, 0.02 + (now - broken) / 2) * random.uniform(0.5, 1)
        if status == "UNAVAILABLE" and now + pause < min(deadline, broken + (_RETRY_SECONDS if self._reached else 1)):
            return pause
        kind, message = _ERRORS.get(status, errors.TercetError), failure.details() or status
        trailers = dict(iter(failure.trailing_metadata() or ()))
        if kind is errors.BudgetTooSmall:
            raise errors.BudgetTooSmall(message, int(trailers.get(errors.MINIMUM_TRAILER, 0))) from None
        if status == "DEADLINE_EXCEEDED":
            message = (
                f"Tercet at {self.address} did not answer within {self._timeout_seconds:g} s (`timeout_seconds`). "
                "A write may still have been stored; repeat it only with the same `key`."
            )
        elif status in ("UNAVAILABLE", "CANCELLED"):
            hint = "" if self._reached else f" {likely_cause(message, self._tls)} `tercet doctor` checks the set-up."
            message = f"Tercet at {self.address} is unavailable: {message.rstrip('.')}.{hint}"
        raise kind(message) from None


class SyncTransport(Connection):
    def _channel(self) -> Channel:
        return self._channels.get(None) or self._channels.setdefault(None, Channel(grpc, self.address, self._tls))

    def call(self, request: Message) -> Any:
        deadline, broken = time.monotonic() + self._timeout_seconds, 0.0
        while True:
            try:
                reply = self._start(request, deadline)
            except grpc.RpcError as failure:
                broken = broken or time.monotonic()
                time.sleep(self._pause(failure, broken, deadline))
            else:
                self._reached = True
                return reply

    def stream(self, request: Message) -> Iterator[Any]:
        """Yields replies until the stream ends. After a break it sends `request` again, as it then stands."""
        broken = 0.0
        while True:
            replies = self._start(request, None)
            try:
                for reply in replies:
                    self._reached, broken = True, 0.0
                    yield reply
                return
            except grpc.RpcError as failure:
                broken = broken or time.monotonic()
                time.sleep(self._pause(failure, broken))
            finally:
                replies.cancel()

    def close(self) -> None:
        self._closed = True
        if channel := self._channels.pop(None, None):
            channel.close()


class AsyncTransport(Connection):
    def _channel(self) -> Channel:
        """A channel belongs to one event loop, and each `asyncio.run` has its own."""
        loop = asyncio.get_running_loop()
        if loop not in self._channels:
            live = {other: channel for other, channel in self._channels.items() if not other.is_closed()}
            self._channels = live | {loop: Channel(grpc.aio, self.address, self._tls)}
        return self._channels[loop]

    async def call(self, request: Message) -> Any:
        deadline, broken = time.monotonic() + self._timeout_seconds, 0.0
        while True:
            try:
                reply = await self._start(request, deadline)
            except grpc.RpcError as failure:
                broken = broken or time.monotonic()
                await asyncio.sleep(self._pause(failure, broken, deadline))
            else:
                self._reached = True
                return reply

    async def stream(self, request: Message) -> AsyncIterator[Any]:
        broken = 0.0
        while True:
            replies = self._start(request, None)
            try:
                async for reply in replies:
                    self._reached, broken = True, 0.0
                    yield reply
                return
            except grpc.RpcError as failure:
                broken = broken or time.monotonic()
                await asyncio.sleep(self._pause(failure, broken))
            finally:
                replies.cancel()

    async def close(self) -> None:
        self._closed = True
        if channel := self._channels.pop(asyncio.get_running_loop(), None):
            await channel.close()
