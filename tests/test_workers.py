import threading

import pytest

from tercet_server.workers import Workers


def test_jobs_beyond_the_size_wait_and_none_is_lost():
    together = threading.Barrier(3, timeout=60)

    def job(n):
        together.wait()
        return n, threading.get_ident()

    with Workers(3, "test") as workers:
        numbers, threads = zip(*workers.map(job, range(30)), strict=True)
    assert numbers == tuple(range(30))
    assert len(set(threads)) == 3


def test_an_error_reaches_the_caller_and_the_thread_works_on():
    with Workers(1, "test") as workers:
        with pytest.raises(ZeroDivisionError):
            workers.submit(divmod, 1, 0).result()
        assert workers.submit(divmod, 7, 2).result() == (3, 1)


def test_a_shutdown_cancels_what_waits_and_finishes_what_runs():
    workers, started, go = Workers(1, "test"), threading.Event(), threading.Event()
    running, waiting = workers.submit(lambda: started.set() or go.wait(60)), workers.submit(int)
    started.wait(60)
    workers.shutdown(wait=False, cancel_futures=True)
    go.set()
    assert running.result() is True
    assert waiting.cancelled()
