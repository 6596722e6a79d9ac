"""Runs an aiohttp application in a thread of its own, for the HTTP API and for the proxy."""

import asyncio
import contextlib
import os
import socket
import ssl
import threading
from collections.abc import Iterator
from typing import Any

from aiohttp import web

from tercet.errors import Conflict
from tercet_server.runtime.settings import Settings

_DRAIN_SECONDS = 20


@contextlib.contextmanager
def listening(app: web.Application, settings: Settings, port: int, flag: str, **options: Any) -> Iterator[str]:
    """Serves `app` with the settings' host and TLS, and gives its URL. `flag` is the option that names the port.

    `options` are those of aiohttp's `AppRunner`. On leaving, requests in progress get some time to finish.
    """
    tls = None
    if settings.tls_cert:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(settings.tls_cert, settings.tls_key)
    with bound(settings.host, port, flag) as listener, contextlib.closing(asyncio.new_event_loop()) as loop:
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=_DRAIN_SECONDS, **options)

        async def start() -> None:
            await runner.setup()
            await web.SockSite(runner, listener, ssl_context=tls).start()

        thread = threading.Thread(target=loop.run_forever, name="http", daemon=True)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(start(), loop).result()
            yield f"{'https' if tls else 'http'}://{settings.address(listener.getsockname()[1])}"
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


def bound(host: str, port: int, flag: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise Conflict(f"Port {port} on {host} cannot be used ({cause}); pass another with {flag}.") from None
