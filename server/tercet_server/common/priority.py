"""Lets turns go ahead of heavy work.

Threads share one interpreter. A turn gives it up at each query, and beside a busy thread it would wait each time to get
it back. So long loops call `give_way`, which pauses them while a turn runs. No result depends on this.
"""

import contextlib
import threading
import time
from collections.abc import Iterator

# However many turns there are, heavy work goes on for the first of these times after each pause of the second.
_WORK_SECONDS, _PAUSE_SECONDS = 0.002, 0.01
# For this long after a turn, heavy work also leaves short gaps in which the next one can start.
_BUSY_SECONDS, _GAP_SECONDS = 1, 0.0003

_turns: set[int] = set()  # the threads that are in one
_ended, _last_ended = threading.Condition(), 0.0
_this_thread = threading.local()


@contextlib.contextmanager
def going_first() -> Iterator[None]:
    global _last_ended
    _turns.add(threading.get_ident())
    try:
        yield
    finally:
        with _ended:
            _turns.discard(threading.get_ident())
            _last_ended = time.monotonic()
            _ended.notify_all()


def give_way() -> None:
    """Never call it inside a write transaction, for which the turns may be waiting."""
    now = time.monotonic()
    if now - getattr(_this_thread, "resumed", 0.0) < _WORK_SECONDS or threading.get_ident() in _turns:
        return
    if _turns:
        with _ended:
            _ended.wait_for(lambda: not _turns, _PAUSE_SECONDS)
    elif now - _last_ended < _BUSY_SECONDS:
        # A loop that keeps releasing the interpreter for an instant would keep the next turn from even starting.
        time.sleep(_GAP_SECONDS)
    _this_thread.resumed = time.monotonic()
