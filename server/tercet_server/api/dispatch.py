"""The one way into the API: authentication, roles, limits, errors and metrics, whatever the transport.

A transport handles a call like this, and turns the `TercetError` that may come out into its own kind of error:

    with dispatcher.call(method.name):
        caller = dispatcher.admit(secret, method.name, method.roles)
        reply = dispatcher.unary(method, caller, body, codec)

Admission is a step of its own so that no body is read before its token has been checked.
"""

import contextlib
import logging
import re
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from tercet.defaults import MAX_REQUEST_BYTES
from tercet.errors import InvalidInput, PermissionDenied, TercetError, Unavailable
from tercet_server.access.caller import Caller, Role
from tercet_server.access.limits import ConcurrencyLimit, RateLimiter
from tercet_server.api.admin import AdminHandlers
from tercet_server.api.audit import AuditHandlers
from tercet_server.api.knowledge import KnowledgeHandlers
from tercet_server.api.routing import Handlers
from tercet_server.api.sessions import SessionsHandlers
from tercet_server.api.tasks import TasksHandlers
from tercet_server.common.errors import Cancelled
from tercet_server.common.priority import going_first
from tercet_server.runtime.backend import Backend
from tercet_server.runtime.metrics import Metrics

logger = logging.getLogger(__name__)

MAX_STREAMS = 80  # Each stream holds a thread for as long as it lasts.
_LARGE_BYTES = 2**20
_RECHECK_SECONDS = 0.2
_TURNS = ("AssembleContext", "AppendMessages", "ReportOutcome")
SERVICES = (SessionsHandlers, TasksHandlers, KnowledgeHandlers, AuditHandlers, AdminHandlers)


@dataclass(frozen=True)
class Method:
    """One RPC of the proto, with its handler."""

    service: str
    name: str
    request_type: type[Message]
    streams: bool
    roles: tuple[Role, ...]
    handler: Callable[[Caller, Any], Any]


class Codec(Protocol):
    """How a transport writes messages."""

    def decode(self, body: bytes, request_type: type[Message]) -> Message: ...

    def encode(self, reply: Message) -> bytes: ...


class ProtobufCodec:
    def decode(self, body: bytes, request_type: type[Message]) -> Message:
        try:
            return request_type.FromString(body)
        except DecodeError:
            raise InvalidInput(f"The request is not a valid {request_type.DESCRIPTOR.name}.") from None

    def encode(self, reply: Message) -> bytes:
        return reply.SerializeToString()


class Dispatcher:
    def __init__(self, backend: Backend, metrics: Metrics) -> None:
        self.methods = [method for service in SERVICES for method in _methods(service(backend))]
        self.metrics = metrics
        self.streams = ConcurrencyLimit(MAX_STREAMS, f"This server has {MAX_STREAMS} open streams, which is its limit.")
        self.draining = threading.Event()
        self._tokens, self._rates = backend.tokens, RateLimiter(backend.settings.rate_limit)
        self._large = ConcurrencyLimit(
            2 * MAX_REQUEST_BYTES, "The server is busy with other large requests.", Unavailable
        )

    @contextlib.contextmanager
    def call(self, name: str) -> Iterator[None]:
        """Counts and times a call. An unexpected error is logged, and comes out as a `TercetError`."""
        started, status = time.perf_counter(), Cancelled.status
        self.metrics.running.inc()
        try:
            yield
            status = "OK"
        except TercetError as error:
            status = error.status
            raise
        except Exception as error:
            status = TercetError.status
            # The error's own message may quote users' text. The log's format leaves it out, and so does the reply.
            logger.error("%s failed with %s", name, type(error).__name__, exc_info=error)
            raise TercetError(f"{name} failed with {type(error).__name__}; see the server's log.") from None
        finally:
            seconds = time.perf_counter() - started
            self.metrics.ended(name, status, seconds)
            if logger.isEnabledFor(logging.DEBUG):
                logger.debug("Called.", extra={"fields": {"rpc": name, "status": status, "seconds": round(seconds, 5)}})

    def authenticate(self, secret: str) -> Caller:
        return self._tokens.authenticate(secret)

    def admit(self, secret: str, name: str, roles: Collection[Role]) -> Caller:
        """Checks the token, its role and its rate limit."""
        caller = self.authenticate(secret)
        if caller.role not in roles:
            raise PermissionDenied(f"{name} needs the role {' or '.join(roles)}; this token's is {caller.role}.")
        self._rates.take(caller.token_id)
        return caller

    def reserve(self, size: int) -> contextlib.AbstractContextManager[None]:
        """Limits the total size of the large requests that are being worked on."""
        return self._large.share(size) if size > _LARGE_BYTES else contextlib.nullcontext()

    def unary(self, method: Method, caller: Caller, body: bytes, codec: Codec) -> bytes:
        is_turn = method.name in _TURNS and len(body) <= _LARGE_BYTES
        with going_first() if is_turn else self.reserve(len(body)):
            return codec.encode(method.handler(caller, codec.decode(body, method.request_type)))

    def stream(self, method: Method, caller: Caller, body: bytes, codec: Codec, secret: str) -> Generator[bytes | None]:
        """Yields each reply. While waiting it yields None now and then, so that a transport can see a client leave."""
        request, checked_at = codec.decode(body, method.request_type), time.monotonic()
        with self.streams.share(), contextlib.closing(method.handler(caller, request)) as replies:
            for reply in replies:
                if self.draining.is_set():
                    raise Unavailable("The server is shutting down; resume the stream.")
                if reply is not None or time.monotonic() - checked_at > _RECHECK_SECONDS:
                    self.authenticate(secret)  # A stream ends when its token is revoked or expires.
                    checked_at = time.monotonic()
                yield None if reply is None else codec.encode(reply)


def bearer(authorization: str) -> str:
    """The token in an Authorization header."""
    return authorization.partition(" ")[2].strip()


def _methods(handlers: Handlers) -> Iterator[Method]:
    for rpc in handlers.service.methods:
        handler = getattr(handlers, re.sub(r"(?<!^)(?=[A-Z])", "_", rpc.name).lower())
        request_type = GetMessageClass(rpc.input_type)
        yield Method(handlers.service.full_name, rpc.name, request_type, rpc.server_streaming, handler.roles, handler)
