"""A server inside this process, for scripts, notebooks and tests."""

import atexit
import contextlib
import os
import threading
import weakref
from importlib import import_module
from pathlib import Path
from typing import Any

from tercet.client import Client
from tercet.errors import Conflict
from tercet.extras import needs

_lock = threading.Lock()
_servers: dict[Path, _Server] = {}


def local(path: str | os.PathLike[str], **settings: Any) -> Client:
    """The operator's client on a server in this process, which keeps its data in the folder `path`.

    `settings` are those of `tercet serve`, such as `model`. Calls on one folder share a server, which stops when its
    last client is closed, or at exit. `tercet serve --data` opens the same folder later.
    """
    folder = Path(path).expanduser().resolve()
    with _lock:
        server = _servers.get(folder)
        if server and server.settings != settings and server.connections:
            raise Conflict(f"{folder} is open in this process with other settings; close that client first.")
        if server and (server.settings != settings or not (folder / "admin.token").exists()):
            server.stop()  # Its settings are outdated, or its folder was deleted.
        if folder not in _servers:
            _servers[folder] = _Server(folder, settings)
        return _LocalClient(_servers[folder])


class _Server:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self.folder, self.settings, self._life, self._pid = folder, settings, contextlib.ExitStack(), os.getpid()
        with needs("server"):
            # Imported by name, because users' type checkers would otherwise spend minutes on the server's packages.
            serving = import_module("tercet_server.runtime.process").serving
            parse = import_module("tercet_server.runtime.settings").Settings.parse
            self.address = self._life.enter_context(serving(parse(**{"port": 0, **settings, "data": folder})))
        self.token = (folder / "admin.token").read_text()
        # Weak, because a notebook cell that is run again drops its client without closing it.
        self.connections: weakref.WeakSet[Any] = weakref.WeakSet()
        atexit.register(self.stop)

    def stop(self) -> None:
        if _servers.get(self.folder) is self and os.getpid() == self._pid:  # A forked child has no server to stop.
            del _servers[self.folder]
            atexit.unregister(self.stop)
            for connection in list(self.connections):
                connection.close()
            self._life.close()


class _LocalClient(Client):
    def __init__(self, server: _Server) -> None:
        super().__init__(server.address, token=server.token, tls=False)
        self._server = server
        server.connections.add(self._connection)

    def close(self) -> None:
        super().close()
        with _lock:
            self._server.connections.discard(self._connection)
            if not self._server.connections:
                self._server.stop()

    def __repr__(self) -> str:
        return f"tercet.local({str(self._server.folder)!r})"
