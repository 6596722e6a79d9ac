"""The threads that run the API's calls."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

MAX_WORKERS = 128
MAX_CALLS = 1024  # These are running or waiting. The next one is refused at once.


class DaemonThreadPool(Executor):
    """A pool whose threads do not keep the program alive.

    Python waits for a `ThreadPoolExecutor` before it runs any `atexit` function. A program with an embedded server
    and an open stream would then never exit, because that stream ends only when the server is stopped.
    """

    def __init__(self, max_threads: int) -> None:
        self._max_threads = max_threads
        self._threads: list[threading.Thread] = []
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Each transport calls this from one thread only."""
        future: Future[Any] = Future()

        def job() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        self._jobs.put(job)
        if not self._idle.acquire(blocking=False) and len(self._threads) < self._max_threads:
            self._threads.append(threading.Thread(target=self._work, name="rpc", daemon=True))
            self._threads[-1].start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads if wait else ():
            thread.join()

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # An idle thread must not keep its last request in memory.
            self._idle.release()
