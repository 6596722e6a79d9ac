"""A thread pool that gives each job to the thread that worked last.

The standard pool takes its threads in turn. Once a burst has started many, each job then wakes one that has long been
asleep, and a turn takes a quarter longer for as long as the server runs.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Workers(Executor):
    def __init__(self, size: int, name: str) -> None:
        self._threads = [ThreadPoolExecutor(1, name) for _ in range(size)]  # each starts with its first job
        self._idle = list(self._threads)
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = threading.Lock()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = Future[T]()
        with self._lock:
            if self._idle:
                self._idle[-1].submit(self._work, self._idle[-1])
                self._idle.pop()
            self._waiting.append((future, functools.partial(fn, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for future, _ in self._waiting.copy() if cancel_futures else ():
            future.cancel()
        for thread in self._threads:
            thread.shutdown(wait)

    def _work(self, thread: ThreadPoolExecutor) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._idle.append(thread)
                    return
                future, job = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)
