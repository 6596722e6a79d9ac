"""Finds the values in new messages while the agent waits for its model, so that a compaction need not."""

import threading
from collections import deque
from collections.abc import Iterable

from tercet_server.context.parts import Part
from tercet_server.sessions.cache import LARGE_MESSAGE_BYTES

_BACKLOG = 256  # parts; a server too busy for more leaves them to the compaction


class Groundwork:
    def __init__(self) -> None:
        self._parts: deque[Part] = deque(maxlen=_BACKLOG)
        self._wake, self._stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="groundwork", daemon=True)
        self._thread.start()

    def add(self, parts: Iterable[Part]) -> None:
        """A large message is not kept between turns, so its values would be found in vain."""
        self._parts.extend(part for part in parts if len(part.text) <= LARGE_MESSAGE_BYTES and not part.is_prompt)
        self._wake.set()

    def close(self) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopping:
            self._wake.wait()
            self._wake.clear()
            while self._parts:
                self._parts.popleft().values()
