"""Work that a server repeats in the background."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

from tercet.errors import TercetError

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def repeating(name: str, seconds: float, work: Callable[[], None]) -> Iterator[None]:
    """Runs `work` now, and again after each pause, in a thread of its own. A failure is logged and stops nothing."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            try:
                work()
            except TercetError as error:
                logger.warning("The %s failed, and will be tried again: %s", name, error)
            except Exception:
                logger.exception("The %s failed, and will be tried again.", name)
            stop.wait(seconds)

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
