"""Starts and stops a server: its data folder, its ports and its background jobs."""

import contextlib
import gc
import logging
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from tercet.errors import Conflict, InvalidInput
from tercet_server.api.dispatch import Dispatcher
from tercet_server.runtime import logs, metrics
from tercet_server.runtime.backend import Backend
from tercet_server.runtime.background import repeating
from tercet_server.runtime.settings import Settings
from tercet_server.transport.grpc.server import RpcServer
from tercet_server.transport.http import server as http
from tercet_server.transport.listener import bound

logger = logging.getLogger(__name__)


class FolderInUse(Conflict):
    """Another process holds the data folder."""


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Holds the data folder. Two processes on one Chroma folder would diverge."""
    lock = filelock.FileLock(folder / "tercet.lock", timeout=0)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise FolderInUse(f"The data folder {folder} is in use by another server; stop it, or pass --data.") from None
    except OSError as error:
        raise InvalidInput(f"The data folder {folder} cannot be used: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def serving(settings: Settings, with_console: bool = False, counted: metrics.Metrics | None = None) -> Iterator[str]:
    """Runs a server, and gives its address. The port opens only when the server is ready."""
    # Ports are checked first, so that a taken one is reported before the model's long download.
    bound(settings.host, settings.port, "--port").close()
    bound(settings.host, settings.http_port or 0, "--http-port").close()
    bound(settings.host, settings.metrics_port or 0, "--metrics-port").close()
    bound("127.0.0.1", settings.console_port, "--console-port").close()
    with contextlib.ExitStack() as running:
        running.enter_context(claim(settings.data))
        settings.address_file.unlink(missing_ok=True)  # A server that was killed leaves it behind.
        backend = running.enter_context(contextlib.closing(Backend(settings)))
        counted, erasures = counted or metrics.Metrics(), backend.erasures
        counted.registry.register(backend.sessions.monitor.registry)
        running.callback(counted.registry.unregister, backend.sessions.monitor.registry)
        dispatcher = Dispatcher(backend, counted)
        server = RpcServer(backend, dispatcher)
        running.enter_context(repeating("readiness check", 1, server.readiness.check))
        running.enter_context(repeating("retention", 3600, lambda: erasures.apply_retention(settings.retention)))
        running.enter_context(repeating("purge of erased bytes", 60, erasures.purge))
        if settings.metrics_port is not None:
            port = running.enter_context(
                metrics.serving(counted, server.readiness.state, settings.host, settings.metrics_port)
            )
            logger.info("Metrics are at http://%s/metrics", settings.address(port))
        if with_console:
            from tercet_server.transport import console  # a server inside another program does without Flask

            url = running.enter_context(console.serving(backend, dispatcher, settings.console_port))
            logger.info("The console is at %s", url)
        if settings.http_port is not None:
            url = running.enter_context(http.serving(dispatcher, settings, settings.http_port))
            logger.info("The HTTP API is at %s", url)
        address = running.enter_context(contextlib.closing(server)).start()
        settings.address_file.write_text(address)
        running.callback(settings.address_file.unlink, missing_ok=True)
        yield address


def run(settings: Settings) -> None:
    logs.configure(settings)
    # Beside a busy thread, a turn waits this long for the interpreter after each query. The default is 5 ms.
    sys.setswitchinterval(0.0005)
    with serving(settings, with_console=True) as address:
        where = settings.token_file if settings.token_file.exists() else "the first replica's admin.token"
        wait_for_signal(f"Serving on {address}. The operator's token is in {where}.")
    logger.info("Stopped.")


def wait_for_signal(announcement: str) -> None:
    """Logs the announcement, and returns on SIGINT or SIGTERM."""
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: received.append(number))
    freeze_startup_objects()
    logger.info("%s", announcement)
    while not received:  # A signal that lands on another thread would not end a blocking wait.
        time.sleep(0.1)
    logger.info("Draining.")


def freeze_startup_objects() -> None:
    """What is loaded by now lives for ever, and a turn should not pause while the garbage collector walks it."""
    gc.freeze()
    gc.set_threshold(20_000)
