"""Runs the console beside the gRPC server."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from tercet.errors import Conflict
from tercet_server.api.dispatch import Dispatcher
from tercet_server.runtime.backend import Backend
from tercet_server.transport.console.app import create_app


@contextlib.contextmanager
def serving(backend: Backend, dispatcher: Dispatcher, port: int) -> Iterator[str]:
    """Serves the console on loopback, and gives its URL. Port 0 takes any free one."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise Conflict(
            f"The console's port {port} is in use or not allowed ({error.strerror}); pass another with --console-port."
        ) from None
    with listener:
        port = listener.getsockname()[1]
        channels: dict[int, Any] = {}
        server: Any = create_server(
            create_app(backend, dispatcher, port),
            map=channels,
            sockets=[listener],
            ident="tercet",
            max_request_body_size=10_000,
        )
        thread = threading.Thread(target=server.run, name="console", daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            server.task_dispatcher.shutdown()
            # Its loop ends once it has no channels, which only its own thread may close.
            server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
            thread.join()
