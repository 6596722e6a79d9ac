"""The two clients: the same calls, blocking or awaited."""

from pathlib import Path

from tercet.admin import AdminCalls
from tercet.audit import AuditCalls
from tercet.connection import AsyncTransport, SyncTransport
from tercet.knowledge import KnowledgeCalls
from tercet.operation import Transport
from tercet.sessions import SessionCalls
from tercet.tasks import TaskCalls


class _Calls[Mode: Transport](
    SessionCalls[Mode], TaskCalls[Mode], KnowledgeCalls[Mode], AuditCalls[Mode], AdminCalls[Mode]
):
    _mode: type[Mode]

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        timeout_seconds: float = 120,
        tls: bool | str | Path | None = None,
    ) -> None:
        super().__init__(self._mode(address, token, timeout_seconds, tls))

    @property
    def address(self) -> str:
        return self._connection.address

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.address!r})"


class Client(_Calls[SyncTransport]):
    """A connection to a Tercet server, safe to share between threads.

    With no arguments it reads TERCET_ADDRESS and TERCET_TOKEN, and else uses the local server and its token.
    `timeout_seconds` bounds each request with its retries. `tls` is True to trust the system's authorities, or a CA
    file; by default it follows TERCET_TLS and TERCET_CA.
    """

    _mode = SyncTransport

    def asynchronous(self) -> AsyncClient:
        """An `AsyncClient` for the same server and token, to be closed on its own."""
        twin = AsyncClient(self.address)
        twin._connection = self._connection.twin(AsyncTransport)
        return twin

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Calls[AsyncTransport]):
    """`Client` for asyncio: the same arguments and calls, each awaited."""

    _mode = AsyncTransport

    async def close(self) -> None:
        await self._connection.close()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
