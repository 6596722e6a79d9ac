"""The server's life: claim the folder and the port, serve, and drain."""

import contextlib
import logging
import signal
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

import filelock

from tercet.errors import Conflict, InvalidInput
from tercet_server.backend import Backend
from tercet_server.rpc.server import build_server
from tercet_server.settings import Settings

logger = logging.getLogger(__name__)

_DRAIN_SECONDS = 10


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Holds the data folder. Two processes on one Chroma folder would diverge."""
    lock = filelock.FileLock(folder / "tercet.lock", timeout=0)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise Conflict(f"The data folder {folder} is in use by another server; stop it, or pass --data.") from None
    except OSError as error:
        raise InvalidInput(f"The data folder {folder} cannot be used: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def serving(settings: Settings) -> Iterator[str]:
    """Runs a server, and gives its address. The port opens only when the server is ready."""
    _check_port(settings.port)  # now, rather than after fetching the model
    with claim(settings.data), contextlib.closing(Backend(settings)) as backend:
        server = build_server(backend)
        port = server.add_insecure_port(f"127.0.0.1:{settings.port}")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(_DRAIN_SECONDS).wait()


def run(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("tercet_server").setLevel(logging.INFO)
    with serving(settings) as address:
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        logger.info("Serving on %s. The operator's token is in %s.", address, settings.data / "admin.token")
        stop.wait()


def _check_port(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise Conflict(f"Port {port} is in use or not allowed ({error.strerror}); pass another with --port.") from None
