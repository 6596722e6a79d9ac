"""Starts and stops the proxy, and with it a server if none is at hand."""

import contextlib
import logging
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tercet.client import Client
from tercet.defaults import DEFAULT_PORT, data_folder
from tercet.errors import Conflict, InvalidInput, Unavailable
from tercet.extras import needs
from tercet_server.runtime import logs, metrics, process
from tercet_server.runtime.settings import Settings
from tercet_server.sessions.redaction import compiled_patterns
from tercet_server.transport.listener import bound, listening
from tercet_server.transport.proxy.agents import Launch
from tercet_server.transport.proxy.app import Proxy, Route
from tercet_server.transport.proxy.link import ServerAddress, ServerLink
from tercet_server.transport.proxy.options import TurnOptions
from tercet_server.transport.proxy.savings import Outcome, Savings
from tercet_server.transport.proxy.upstream import Upstream

logger = logging.getLogger(__name__)

_START_SECONDS = 60  # how long another process may take to start its server


@dataclass(frozen=True)
class ProxySettings:
    listener: Settings  # the host, port and TLS are the proxy's, and the rest is for a server of its own
    options: TurnOptions
    server: ServerAddress | None  # None uses the data folder's


def run_proxy(settings: ProxySettings, upstream: str) -> None:
    routes = [Route("", Upstream(upstream))]
    logs.configure(settings.listener)
    with _proxying(settings, routes, with_console=True) as (url, savings):
        process.wait_for_signal(f"The proxy is at {url}, in front of {routes[0].upstream.url}.")
    logger.info("%s", savings.summary())


def run_command(settings: ProxySettings, upstream: str | None, command: Sequence[str]) -> tuple[int, str]:
    """Runs a command behind the proxy. Gives its exit status, and a line on what was saved."""
    launch, log = Launch(command, os.environ, upstream), settings.listener.data / "proxy.log"
    logs.configure(settings.listener, log)  # The terminal belongs to the command.
    with _proxying(settings, launch.routes) as (url, savings):
        process.freeze_startup_objects()
        try:
            child = subprocess.Popen(launch.command(url), env=launch.environment(url))
        except OSError as error:
            raise InvalidInput(f"{command[0]} cannot be run: {error.strerror}.") from None
        signal.signal(signal.SIGINT, lambda *_: None)  # The terminal sends Ctrl-C to the command as well.
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        status = child.wait()
    failed = sum(map(savings.requests, (Outcome.FAILED_OPEN, Outcome.REFUSED, Outcome.UNRECORDED)))
    line = savings.summary() + (f" Tercet failed on {failed:,} of the requests; see {log}." if failed else "")
    return status if status >= 0 else 128 - status, line


@contextlib.contextmanager
def _proxying(
    settings: ProxySettings, routes: list[Route], with_console: bool = False
) -> Iterator[tuple[str, Savings]]:
    listener, counted = settings.listener, metrics.Metrics()
    bound(listener.host, listener.port, "--port").close()
    with contextlib.ExitStack() as running:
        servers = running.enter_context(contextlib.ExitStack())
        # Notes need the embedding model. A missing package then stops the start, rather than failing each request.
        uses_notes = bool(settings.options.spaces or settings.options.capture)
        folder = _FolderServer(
            listener.model_copy(update={"lazy_model": not uses_notes}), counted, servers, with_console
        )
        server = settings.server or folder.find()
        _check(server, settings.options)
        link = ServerLink(server, None if settings.server else folder.find)
        savings = Savings(counted.registry)
        if listener.metrics_port is not None:
            bound(listener.host, listener.metrics_port, "--metrics-port").close()
            running.enter_context(
                metrics.serving(counted, lambda: {"ready": True}, listener.host, listener.metrics_port)
            )
        app = Proxy(link, settings.options, savings, needs_token=not listener.is_loopback).application(routes)
        options = {"handler_cancellation": True, "auto_decompress": False, "max_field_size": 2**16}
        yield running.enter_context(listening(app, listener, listener.port, "--port", **options)), savings


def _check(server: ServerAddress, options: TurnOptions) -> None:
    """A wrong address, token, task or pattern stops the start, rather than showing on every request."""
    compiled_patterns(options.redact_patterns)
    with Client(server.address, token=server.token, tls=server.tls) as client:
        client.find_sessions(limit=1)
        if options.task:
            client.task(options.task).state()


class _FolderServer:
    """The server of the data folder: another process's while there is one, and after that this process's own."""

    def __init__(
        self, settings: Settings, counted: metrics.Metrics, running: contextlib.ExitStack, with_console: bool
    ) -> None:
        self._settings, self._metrics, self._running, self._with_console = settings, counted, running, with_console
        self._own = ""

    def find(self) -> ServerAddress:
        deadline = time.monotonic() + _START_SECONDS
        while not (address := self._own or self._start() or _read(self._settings.address_file)):
            if time.monotonic() > deadline:
                raise Unavailable(f"Another process holds {self._settings.data}, and serves nothing; pass --data.")
            time.sleep(0.1)
        return ServerAddress(address, _read(self._settings.token_file) or None)

    def _start(self) -> str:
        private = {"host": "127.0.0.1", "port": self._port(), "tls_cert": None, "tls_key": None, "metrics_port": None}
        settings = self._settings.model_copy(update=private)
        with contextlib.suppress(process.FolderInUse), needs("server"):  # for notes or PostgreSQL
            self._own = self._running.enter_context(process.serving(settings, self._with_console, self._metrics))
            logger.info("The proxy's own server is at %s, with its data in %s.", self._own, settings.data)
        return self._own

    def _port(self) -> int:
        """On the usual folder it takes the usual port, where the SDK and the command line look for it."""
        with contextlib.suppress(Conflict):
            if self._settings.data == data_folder():
                bound("127.0.0.1", DEFAULT_PORT, "--port").close()
                return DEFAULT_PORT
        return 0


def _read(file: Path) -> str:
    try:
        return file.read_text().strip()
    except FileNotFoundError:
        return ""
