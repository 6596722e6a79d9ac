"""Binds handlers to the services in the proto: authenticates each call, and turns errors into statuses."""

import contextlib
import logging
import re
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from tercet.errors import MINIMUM_TRAILER, BudgetTooSmall, InvalidInput, PermissionDenied, TercetError
from tercet_server.access.caller import Caller
from tercet_server.access.tokens import Tokens
from tercet_server.storage.pages import Page
from tercet_server.storage.retries import Retry

logger = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., Any])

_MAX_ERROR_CHARACTERS = 600  # longer details break the trailer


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


def retry_of(caller: Caller, request: Any) -> Retry:
    return Retry.of(caller, request.DESCRIPTOR.name, request.request_id, request.SerializeToString(deterministic=True))


def page_of(request: Any) -> Page:
    return Page(request.page_size, request.page_token)


def authenticate(tokens: Tokens, context: grpc.ServicerContext) -> Caller:
    header = next((value for key, value in context.invocation_metadata() if key == "authorization"), "")
    return tokens.authenticate(str(header).partition(" ")[2].strip())


@contextlib.contextmanager
def statuses(name: str, context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except TercetError as error:
        if isinstance(error, BudgetTooSmall):
            context.set_trailing_metadata(((MINIMUM_TRAILER, str(error.minimum)),))
        details = str(error)[:_MAX_ERROR_CHARACTERS].encode(errors="replace").decode()
        context.abort(grpc.StatusCode[error.status], details)
    except Exception as error:
        # The exception's own message may quote users' text, so only its type and place are logged.
        logger.error("%s failed with %s\n%s", name, type(error), "".join(traceback.format_tb(error.__traceback__)))
        context.abort(grpc.StatusCode.INTERNAL, f"{name} failed with {type(error).__name__}; see the server's log.")


def route(handlers: Handlers, tokens: Tokens) -> grpc.GenericRpcHandler:
    methods = {method.name: _bind(method, handlers, tokens) for method in handlers.service.methods}
    return grpc.method_handlers_generic_handler(handlers.service.full_name, methods)


def _bind(method: Any, handlers: Handlers, tokens: Tokens) -> "grpc.RpcMethodHandler[Any, Any]":
    handler = getattr(handlers, re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower())
    roles, request_type = handler.roles, GetMessageClass(method.input_type)

    def admit(body: bytes, context: grpc.ServicerContext) -> tuple[Caller, Message]:
        caller = authenticate(tokens, context)
        if caller.role not in roles:
            raise PermissionDenied(f"{method.name} needs the role {' or '.join(roles)}; this token's is {caller.role}.")
        try:
            return caller, request_type.FromString(body)
        except DecodeError:
            raise InvalidInput(f"The request is not a valid {method.input_type.name}.") from None

    def unary(body: bytes, context: grpc.ServicerContext) -> Any:
        with statuses(method.name, context):
            return handler(*admit(body, context)).SerializeToString()

    def stream(body: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        with statuses(method.name, context):
            for reply in handler(*admit(body, context)):
                if not context.is_active():
                    return
                authenticate(tokens, context)  # a stream ends with its token
                if reply is not None:
                    yield reply.SerializeToString()

    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(stream)
    return grpc.unary_unary_rpc_method_handler(unary)
