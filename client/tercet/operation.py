"""One definition of each call, for both clients.

An operation is a generator that does no I/O: it yields requests and is sent their replies. Read from a blocking
handle it is a plain method, and from an asynchronous one a coroutine function.
"""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from typing import Any, Concatenate, NamedTuple, Protocol, cast, overload

from google.protobuf.message import Message

from tercet import wire
from tercet.connection import AsyncTransport, SyncTransport

type Transport = SyncTransport | AsyncTransport

# A step is a request to send, or a function of the caller's own to call.
type Steps[R] = Generator[Message | Callable[[], Any], Any, R]

_PAGE_SIZE = 1000


class Handle[Mode: Transport]:
    """Anything with operations."""

    def __init__(self, connection: Mode) -> None:
        self._connection = connection


class HasId(Protocol):
    @property
    def id(self) -> str: ...


def id_of(thing: HasId | str | None) -> str | None:
    """A call that takes a session, task or context also takes its id. Anything else fails when it is encoded."""
    return getattr(thing, "id", thing)  # type: ignore[arg-type]


def ask[M: Message](request: Message, reply_type: type[M]) -> Steps[M]:
    reply: M = yield request
    return reply


def collect[R](request: Any, field: str, record_type: type[R], limit: int | None = None) -> Steps[list[R]]:
    """Follows a list's pages to its end, or to `limit` records."""
    records: list[R] = []
    while limit is None or len(records) < limit:
        request.page_size = _PAGE_SIZE if limit is None else min(_PAGE_SIZE, limit - len(records))
        page = yield request
        records += [wire.decode(record_type, item) for item in getattr(page, field)]
        request.page_token = page.next_page_token
        if not page.next_page_token:
            break
    return records


class operation[**P, R]:
    """Decorates a generator method of a `Handle`."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[R]]) -> None:
        @functools.wraps(steps)
        def blocking(handle: Handle[SyncTransport], /, *args: P.args, **kwargs: P.kwargs) -> R:
            return run(steps(handle, *args, **kwargs), handle._connection)

        @functools.wraps(steps)
        async def awaiting(handle: Handle[AsyncTransport], /, *args: P.args, **kwargs: P.kwargs) -> R:
            return await run_async(steps(handle, *args, **kwargs), handle._connection)

        self._blocking, self._awaiting = blocking, awaiting

    @overload
    def __get__(self, handle: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, handle: Handle[SyncTransport], owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, handle: Handle[AsyncTransport], owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, handle: Any, owner: type) -> Any:
        asynchronous = handle is not None and isinstance(handle._connection, AsyncTransport)
        return (self._awaiting if asynchronous else self._blocking).__get__(handle, owner)


def run[R](steps: Steps[R], connection: SyncTransport) -> R:
    outcome: Any = None
    while not isinstance(step := _advance(steps, outcome), StopIteration):
        try:
            outcome = step() if callable(step) else connection.call(step)
        except BaseException as error:
            outcome = _Raised(error)
    return cast(R, step.value)


async def run_async[R](steps: Steps[R], connection: AsyncTransport) -> R:
    outcome: Any = None
    while not isinstance(step := _advance(steps, outcome), StopIteration):
        try:
            outcome = step() if callable(step) else connection.call(step)
            outcome = await outcome if inspect.isawaitable(outcome) else outcome
        except BaseException as error:
            outcome = _Raised(error)
    return cast(R, step.value)


class _Raised(NamedTuple):
    """A step's error. The operation sees cancellations too, because a cancelled write may still have been stored."""

    error: BaseException


def _advance(steps: Steps[Any], outcome: Any) -> Message | Callable[[], Any] | StopIteration:
    """Gives the operation the outcome of its last step, and returns its next step or its end."""
    try:
        return steps.throw(outcome.error) if isinstance(outcome, _Raised) else steps.send(outcome)
    except StopIteration as end:
        return end


class Stream[R]:
    """A server's stream: use `for` on a `Client`'s, and `async for` on an `AsyncClient`'s.

    `read` turns a reply into records, and moves the request's cursor past them so that a broken stream resumes.
    """

    def __init__(self, connection: Any, request: Message, read: Callable[[Any], Iterator[R]]) -> None:
        self._connection, self._request, self._read = connection, request, read

    def __iter__(self) -> Iterator[R]:
        if isinstance(self._connection, AsyncTransport):
            raise TypeError("An AsyncClient's stream is read with `async for`.")
        for reply in self._connection.stream(self._request):
            yield from self._read(reply)

    async def __aiter__(self) -> AsyncIterator[R]:
        if isinstance(self._connection, SyncTransport):
            raise TypeError("A Client's stream is read with `for`; use AsyncClient for `async for`.")
        async for reply in self._connection.stream(self._request):
            for record in self._read(reply):
                yield record
