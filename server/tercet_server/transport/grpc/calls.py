"""Hands gRPC's calls to the dispatcher, and turns its errors into statuses."""

import contextlib
from collections.abc import Iterator
from typing import Any

import grpc

from tercet.errors import MINIMUM_TRAILER, BudgetTooSmall, InvalidInput, TercetError
from tercet_server.api.dispatch import Dispatcher, Method, ProtobufCodec, bearer
from tercet_server.common.errors import Cancelled

_CODEC = ProtobufCodec()
_MAX_ERROR_CHARACTERS = 600  # Longer details break gRPC's trailer.


@contextlib.contextmanager
def call(dispatcher: Dispatcher, name: str, context: grpc.ServicerContext) -> Iterator[str]:
    """Wraps one call, and gives the token that it carries."""
    header = next((value for key, value in context.invocation_metadata() if key == "authorization"), "")
    try:
        with dispatcher.call(name):
            try:
                yield bearer(str(header))
            except grpc.RpcError:
                raise Cancelled("The client left.") from None
    except TercetError as error:
        if isinstance(error, BudgetTooSmall):
            context.set_trailing_metadata(((MINIMUM_TRAILER, str(error.minimum)),))
        details = str(error)[:_MAX_ERROR_CHARACTERS].encode(errors="replace").decode()
        context.abort(grpc.StatusCode[error.status], details)


def handler(dispatcher: Dispatcher, method: Method) -> grpc.RpcMethodHandler[Any, Any]:
    def first(bodies: Iterator[bytes]) -> bytes:
        if (body := next(bodies, None)) is None:
            raise InvalidInput(f"The call ended without its {method.request_type.DESCRIPTOR.name}.")
        return body

    def unary(bodies: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        with call(dispatcher, method.name, context) as secret:
            caller = dispatcher.admit(secret, method.name, method.roles)
            return dispatcher.unary(method, caller, first(bodies), _CODEC)

    def stream(bodies: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        with call(dispatcher, method.name, context) as secret:
            caller = dispatcher.admit(secret, method.name, method.roles)
            with contextlib.closing(dispatcher.stream(method, caller, first(bodies), _CODEC, secret)) as replies:
                for reply in replies:
                    if not context.is_active():
                        return
                    if reply is not None:
                        yield reply

    # Declared as if the client streamed, which is the same on the wire. gRPC then reads no body until we ask for it.
    if method.streams:
        return grpc.stream_stream_rpc_method_handler(stream)
    return grpc.stream_unary_rpc_method_handler(unary)
