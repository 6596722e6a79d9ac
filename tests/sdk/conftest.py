import contextlib
import socket
import threading

import pytest


class Relay:
    """Passes bytes to a server. `lose` drops the next reply and the connection; `hold` swallows every reply."""

    def __init__(self, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.lose = self.hold = False
        self.lost = self.sent_bytes = self.received_bytes = 0
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [near, far]
                for pump, ends in ((self._requests, (near, far)), (self._replies, (far, near))):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    def _requests(self, near, far):
        with contextlib.suppress(OSError):
            while data := near.recv(65536):
                self.sent_bytes += len(data)
                far.sendall(data)

    def _replies(self, far, near):
        with contextlib.suppress(OSError), far.makefile("rb") as frames:
            while header := frames.read(9):
                frame = header + frames.read(int.from_bytes(header[:3], "big"))
                is_reply = header[3] in (0, 1)  # HTTP/2's DATA and HEADERS; the server sends them after its commit
                if is_reply and self.lose:
                    self.lose, self.lost = False, self.lost + 1
                    near.shutdown(socket.SHUT_RDWR)
                    return
                if is_reply and self.hold:
                    self.lost += 1
                else:
                    self.received_bytes += len(frame)
                    near.sendall(frame)

    def cut(self):
        """Ends every connection, and lets new ones through."""
        self.hold = False
        for end in self._sockets[1:]:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        for end in self._sockets:
            end.close()


@pytest.fixture
def relay(server):
    with contextlib.closing(Relay(server.port)) as running:
        yield running
