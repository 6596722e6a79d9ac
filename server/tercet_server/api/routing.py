"""Binds handlers to the services in the proto: admits each call, counts it, and turns errors into statuses."""

import contextlib
import logging
import re
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from tercet.defaults import MAX_REQUEST_BYTES
from tercet.errors import MINIMUM_TRAILER, BudgetTooSmall, InvalidInput, PermissionDenied, TercetError, Unavailable
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import IdempotencyKey
from tercet_server.access.limits import ConcurrencyLimit, RateLimiter
from tercet_server.access.tokens import Tokens
from tercet_server.runtime.metrics import Metrics
from tercet_server.storage.pages import Page

logger = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., Any])

MAX_STREAMS = 80  # each holds a worker for as long as it lasts
_LARGE_BYTES = 2**20
_MAX_ERROR_CHARACTERS = 600  # longer details break the trailer
_RECHECK_SECONDS = 0.2


class Handlers(Protocol):
    """Has a method `(caller, request)` for each RPC of `service`, named in snake case and marked with `allow`.

    A streaming handler is a generator. It yields None while idle, which lets a call whose client has left end.
    """

    service: Any


def allow(*roles: str) -> Callable[[F], F]:
    def mark(handler: F) -> F:
        vars(handler)["roles"] = roles
        return handler

    return mark


def idempotency_of(caller: Caller, request: Any) -> IdempotencyKey:
    return IdempotencyKey.of(
        caller, request.DESCRIPTOR.name, request.request_id, request.SerializeToString(deterministic=True)
    )


def page_of(request: Any) -> Page:
    return Page(request.page_size, request.page_token)


class Router:
    def __init__(self, tokens: Tokens, metrics: Metrics, rate_limit: int) -> None:
        self._tokens, self._metrics, self._rates = tokens, metrics, RateLimiter(rate_limit)
        self._large = ConcurrencyLimit(
            2 * MAX_REQUEST_BYTES, "The server is busy with other large requests.", Unavailable
        )
        self.streams = ConcurrencyLimit(MAX_STREAMS, f"This server has {MAX_STREAMS} open streams, which is its limit.")
        self.draining = threading.Event()

    def route(self, handlers: Handlers) -> grpc.GenericRpcHandler:
        methods = {method.name: self._bind(method, handlers) for method in handlers.service.methods}
        return grpc.method_handlers_generic_handler(handlers.service.full_name, methods)

    def authenticate(self, context: grpc.ServicerContext) -> Caller:
        header = next((value for key, value in context.invocation_metadata() if key == "authorization"), "")
        return self._tokens.authenticate(str(header).partition(" ")[2].strip())

    @contextlib.contextmanager
    def call(self, name: str, context: grpc.ServicerContext) -> Iterator[None]:
        started, status, details = time.perf_counter(), "CANCELLED", "The client left."
        self._metrics.running.inc()
        try:
            yield
            status = "OK"
        except TercetError as error:
            if isinstance(error, BudgetTooSmall):
                context.set_trailing_metadata(((MINIMUM_TRAILER, str(error.minimum)),))
            status, details = error.status, str(error)[:_MAX_ERROR_CHARACTERS].encode(errors="replace").decode()
        except grpc.RpcError:
            pass  # the client left before its request arrived
        except Exception as error:
            # The exception's own message may quote users' text, so only its type and place are logged.
            stack = "".join(traceback.format_tb(error.__traceback__))
            logger.error("%s failed with %s\n%s", name, type(error).__name__, stack)
            status, details = "INTERNAL", f"{name} failed with {type(error).__name__}; see the server's log."
        finally:
            seconds = time.perf_counter() - started
            self._metrics.ended(name, status, seconds)
            if logger.isEnabledFor(logging.DEBUG):
                logger.debug("Called.", extra={"fields": {"rpc": name, "status": status, "seconds": round(seconds, 5)}})
        if status != "OK":
            context.abort(grpc.StatusCode[status], details)

    def _bind(self, method: Any, handlers: Handlers) -> "grpc.RpcMethodHandler[Any, Any]":
        handler = getattr(handlers, re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower())
        name, roles, request_type = method.name, handler.roles, GetMessageClass(method.input_type)

        def admit(bodies: Iterator[bytes], context: grpc.ServicerContext) -> tuple[Caller, bytes | None]:
            caller = self.authenticate(context)
            if caller.role not in roles:
                raise PermissionDenied(f"{name} needs the role {' or '.join(roles)}; this token's is {caller.role}.")
            self._rates.take(caller.token_id)
            return caller, next(bodies, None)

        def decode(body: Any) -> Any:
            try:
                return request_type.FromString(body)
            except (DecodeError, TypeError):
                raise InvalidInput(f"The request is not a valid {method.input_type.name}.") from None

        def unary(bodies: Iterator[bytes], context: grpc.ServicerContext) -> Any:
            with self.call(name, context):
                caller, body = admit(bodies, context)
                with self._large.share(len(body)) if body and len(body) > _LARGE_BYTES else contextlib.nullcontext():
                    return handler(caller, decode(body)).SerializeToString()

        def stream(bodies: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
            with self.call(name, context):
                caller, body = admit(bodies, context)
                with self.streams.share(), contextlib.closing(handler(caller, decode(body))) as replies:
                    yield from self._relay(replies, context)

        # Bound as if the client streamed, which is the same on the wire: no body is read before its token is checked.
        if method.server_streaming:
            return grpc.stream_stream_rpc_method_handler(stream)
        return grpc.stream_unary_rpc_method_handler(unary)

    def _relay(self, replies: Iterator[Any], context: grpc.ServicerContext) -> Iterator[bytes]:
        checked_at = time.monotonic()
        for reply in replies:
            if not context.is_active():
                return
            if self.draining.is_set():
                raise Unavailable("The server is shutting down; resume the stream.")
            if reply is not None or time.monotonic() - checked_at > _RECHECK_SECONDS:
                self.authenticate(context)  # a stream ends with its token
                checked_at = time.monotonic()
            if reply is not None:
                yield reply.SerializeToString()
