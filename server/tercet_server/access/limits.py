"""Limits on the load of one replica. A call that is past a limit is refused at once."""

import contextlib
import threading
import time
from collections.abc import Iterator

from tercet.errors import Unavailable
from tercet_server.common.errors import Exhausted

_BURST_SECONDS = 2
_MAX_TRACKED = 10_000


class RateLimiter:
    """A token bucket for each access token. Only the time at which the bucket will be full again is stored."""

    def __init__(self, per_second: int) -> None:
        self._per_second, self._lock = per_second, threading.Lock()
        self._full_at: dict[str, float] = {}

    def take(self, token_id: str) -> None:
        with self._lock:
            now = time.monotonic()
            full_at = max(now, self._full_at.get(token_id, 0)) + 1 / self._per_second
            if full_at - now > _BURST_SECONDS:
                raise Exhausted(f"The token is past its limit of {self._per_second:,} calls a second; slow down.")
            if len(self._full_at) > _MAX_TRACKED:
                self._full_at = {id: at for id, at in self._full_at.items() if at > now}
            self._full_at[token_id] = full_at


class ConcurrencyLimit:
    """A capacity that running calls share. Each takes its part with `with limit.share(amount):`."""

    def __init__(self, capacity: int, refusal: str, error: type[Unavailable] = Exhausted) -> None:
        self._free, self._refusal, self._error, self._lock = capacity, refusal, error, threading.Lock()

    @contextlib.contextmanager
    def share(self, amount: int = 1) -> Iterator[None]:
        with self._lock:
            if amount > self._free:
                raise self._error(self._refusal)
            self._free -= amount
        try:
            yield
        finally:
            with self._lock:
                self._free += amount
