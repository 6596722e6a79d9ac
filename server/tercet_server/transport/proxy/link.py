"""The proxy's connections to a Tercet server."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import LRUCache
from google.protobuf.message import Message

from tercet.connection import AsyncTransport
from tercet.errors import Unavailable

_TIMEOUT_SECONDS = 60
_MAX_TOKENS = 256


class ServerAddress(NamedTuple):
    address: str
    token: str | None  # for the requests that bring none
    tls: bool | str | Path = False


class ServerLink:
    def __init__(self, server: ServerAddress, find_server: Callable[[], ServerAddress] | None) -> None:
        """`find_server` is asked whenever the server is unavailable, and may start another."""
        self._find_server, self._server = find_server, server
        self._transports: LRUCache[tuple[ServerAddress, str | None], AsyncTransport] = LRUCache(_MAX_TOKENS)
        self._finding = asyncio.Lock()

    async def call(self, request: Message, token: str | None = None) -> Any:
        server = self._server
        try:
            return await self._transport(token).call(request)
        except Unavailable:
            # A transport that has reached its server waits long for it to return. The next request must not.
            self._transports.pop((server, token), None)
            async with self._finding:
                if self._find_server and self._server == server:
                    self._server = await asyncio.to_thread(self._find_server)
            if self._server == server:
                raise
        return await self._transport(token).call(request)

    async def disconnect(self) -> None:
        for transport in self._transports.values():
            await transport.close()

    def _transport(self, token: str | None) -> AsyncTransport:
        server = self._server
        if (server, token) not in self._transports:
            secret = server.token if token is None else token
            self._transports[server, token] = AsyncTransport(server.address, secret, _TIMEOUT_SECONDS, server.tls)
        return self._transports[server, token]
