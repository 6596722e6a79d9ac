"""The channel to a server: address, token, deadlines, retries, and statuses turned into errors."""

import asyncio
import functools
import ipaddress
import os
import random
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from tercet import errors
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

    def __init__(self, address: str | None, token: str | None, timeout_seconds: float, tls: bool | str | Path) -> None:
        self.address = address or os.environ.get("TERCET_ADDRESS") or f"127.0.0.1:{DEFAULT_PORT}"
        self._token = token if token is not None else os.environ.get("TERCET_TOKEN")
        self._timeout_seconds = timeout_seconds
        self._tls = tls
        self._reached = False
        self._methods: dict[type[Message], Any] = {}

    def _open(self, api: Any) -> Any:
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", int(not _is_loopback(self.address))),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 500),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if not self._tls:
            return api.insecure_channel(self.address, options)
        authority = None if self._tls is True else Path(self._tls).read_bytes()
        return api.secure_channel(self.address, grpc.ssl_channel_credentials(authority), options)

    @functools.cached_property
    def _channel(self) -> Any:
        return self._open(grpc)

    @functools.cached_property
    def _metadata(self) -> tuple[tuple[str, str], ...]:
        token, local = self._token, data_folder() / "admin.token"
        if token is None and _is_loopback(self.address) and local.exists():
            token = local.read_text()
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise errors.Unauthenticated("The token holds characters that no Tercet token has; copy it again.")
        return (("authorization", f"Bearer {token}"),)

    def _start(self, request: Message, timeout_seconds: float | None) -> Any:
        if type(request) not in self._methods:
            method = _method_of(request)
            bind = self._channel.unary_stream if method.server_streaming else self._channel.unary_unary
            path = f"/{method.containing_service.full_name}/{method.name}"
            self._methods[type(request)] = bind(path, None, GetMessageClass(method.output_type).FromString)
        # Set once, before any retry, so that a write whose reply was lost happens once.
        if getattr(request, "request_id", None) == "":
            request.request_id = uuid.uuid4().hex  # type: ignore[attr-defined]
        body = request.SerializeToString()
        if len(body) > MAX_REQUEST_BYTES:
            raise errors.InvalidInput(
                f"The request is {len(body):,} bytes and the limit is {MAX_REQUEST_BYTES:,}; send it in smaller parts."
            )
        return self._methods[type(request)](body, timeout=timeout_seconds, metadata=self._metadata)

    def _pause(self, failure: Any, started: float) -> float:
        """How long to wait before trying again. Raises where another try is pointless."""
        waited, status = time.monotonic() - started, failure.code().name
        patience = min(_RETRY_SECONDS if self._reached else 1.0, self._timeout_seconds)
        if status == "UNAVAILABLE" and waited < patience:
            return min(0.5, 0.02 + waited / 2) * random.uniform(0.5, 1)
        kind, message = _ERRORS.get(status, errors.TercetError), failure.details()
        if kind is errors.BudgetTooSmall:
            minimum = next(value for key, value in failure.trailing_metadata() if key == errors.MINIMUM_TRAILER)
            raise errors.BudgetTooSmall(message, int(minimum)) from None
        if kind is errors.Unavailable:
            hint = "" if self._reached else " Is `tercet serve` running there?"
            message = f"Tercet at {self.address} is unavailable: {message.rstrip('.')}.{hint}"
        raise kind(message) from None


class Blocking(Connection):
    def call(self, request: Message) -> Any:
        started = time.monotonic()
        while True:
            try:
                reply = self._start(request, self._timeout_seconds)
            except grpc.RpcError as failure:
                time.sleep(self._pause(failure, started))
            else:
                self._reached = True
                return reply

    def stream(self, request: Message) -> Iterator[Any]:
        """Yields replies until the stream ends. After a break it sends `request` again, as it then stands."""
        broken: float | None = None
        while True:
            replies = self._start(request, None)
            try:
                for reply in replies:
                    self._reached, broken = True, None
                    yield reply
                return
            except grpc.RpcError as failure:
                broken = broken or time.monotonic()
                time.sleep(self._pause(failure, broken))
            finally:
                replies.cancel()

    def close(self) -> None:
        self._channel.close()


class Awaiting(Connection):
    @functools.cached_property
    def _channel(self) -> Any:
        return self._open(grpc.aio)  # opened on first use, because it belongs to the running event loop

    async def call(self, request: Message) -> Any:
        started = time.monotonic()
        while True:
            try:
                reply = await self._start(request, self._timeout_seconds)
            except grpc.RpcError as failure:
                await asyncio.sleep(self._pause(failure, started))
            else:
                self._reached = True
                return reply

    async def stream(self, request: Message) -> AsyncIterator[Any]:
        broken: float | None = None
        while True:
            replies = self._start(request, None)
            try:
                async for reply in replies:
                    self._reached, broken = True, None
                    yield reply
                return
            except grpc.RpcError as failure:
                broken = broken or time.monotonic()
                await asyncio.sleep(self._pause(failure, broken))
            finally:
                replies.cancel()

    async def close(self) -> None:
        await self._channel.close()


def _method_of(request: Message) -> Any:
    """Each RPC has a request type of its own, declared in its service's file."""
    services = request.DESCRIPTOR.file.services_by_name.values()
    return next(method for service in services for method in service.methods if method.input_type is request.DESCRIPTOR)


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
