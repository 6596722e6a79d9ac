"""A gRPC channel, blocking or asynchronous, that finds each request's method."""

import ipaddress
import os
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from tercet.errors import InvalidInput


class Channel:
    def __init__(self, api: Any, address: str, tls: bool | str | Path) -> None:
        """`api` is `grpc` or `grpc.aio`."""
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", int(not is_loopback(address))),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 500),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        self._grpc = (
            api.secure_channel(address, _trust(tls), options) if tls else api.insecure_channel(address, options)
        )
        self._methods: dict[type[Message], Any] = {}

    def method(self, request: Message) -> Any:
        """Each RPC has a request type of its own, declared in its service's file."""
        if type(request) not in self._methods:
            services: Any = request.DESCRIPTOR.file.services_by_name.values()
            method = next(m for service in services for m in service.methods if m.input_type is request.DESCRIPTOR)
            bind = self._grpc.unary_stream if method.server_streaming else self._grpc.unary_unary
            path = f"/{method.containing_service.full_name}/{method.name}"
            self._methods[type(request)] = bind(path, None, GetMessageClass(method.output_type).FromString)
        return self._methods[type(request)]

    def close(self) -> Any:
        return self._grpc.close()


def _trust(tls: bool | str | Path) -> grpc.ChannelCredentials:
    try:
        return grpc.ssl_channel_credentials(None if isinstance(tls, bool) else Path(tls).read_bytes())
    except OSError as error:
        raise InvalidInput(f"The CA file {tls} cannot be read: {error.strerror}.") from None


def likely_cause(details: str, tls: bool | str | Path) -> str:
    """For a server that has never answered. gRPC tells these cases apart only in its words."""
    if "WRONG_VERSION_NUMBER" in details:
        return "It seems not to use TLS: drop `tls`, --tls, --ca, TERCET_TLS and TERCET_CA."
    if tls and "handshake" in details:
        return "Its certificate may not be trusted: check the host name and the CA file (`tls`, --ca or TERCET_CA)."
    if not tls and ("Socket closed" in details or "reset by peer" in details):
        return "It hung up, as a server with TLS would: pass `tls` or --tls, or set TERCET_TLS or TERCET_CA."
    return "Is `tercet serve` running there?"


def tls_from_environment() -> bool | str:
    wanted = os.environ.get("TERCET_TLS", "").strip().lower() not in ("", "0", "f", "false", "n", "no", "off")
    return os.environ.get("TERCET_CA") or wanted


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
