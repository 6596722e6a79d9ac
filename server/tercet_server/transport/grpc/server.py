"""The gRPC server: Tercet's services, health and reflection."""

from collections.abc import Iterator
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from tercet.defaults import MAX_REQUEST_BYTES
from tercet.errors import Conflict
from tercet_server.api.dispatch import Dispatcher
from tercet_server.runtime.backend import Backend
from tercet_server.transport.grpc import calls
from tercet_server.transport.grpc.readiness import Readiness
from tercet_server.transport.workers import MAX_CALLS, MAX_WORKERS, DaemonThreadPool

_DRAIN_SECONDS = 20
_OPTIONS = [
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.keepalive_time_ms", 60_000),  # frees the streams of a client that has vanished
]


class RpcServer:
    def __init__(self, backend: Backend, dispatcher: Dispatcher) -> None:
        services: dict[str, dict[str, Any]] = {}
        for method in dispatcher.methods:
            services.setdefault(method.service, {})[method.name] = calls.handler(dispatcher, method)
        self._settings, self._dispatcher = backend.settings, dispatcher
        self.readiness = Readiness(backend, dispatcher.metrics, list(services))
        self._workers = DaemonThreadPool(MAX_WORKERS)
        routes = [grpc.method_handlers_generic_handler(name, methods) for name, methods in services.items()]
        workers: Any = self._workers  # gRPC takes any executor, though its type stubs name only one.
        self._server = grpc.server(workers, routes, options=_OPTIONS, maximum_concurrent_rpcs=MAX_CALLS)
        health_pb2_grpc.add_HealthServicer_to_server(self.readiness.health, self._server)
        described = _Reflection([*services, health.SERVICE_NAME], dispatcher)
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(described, self._server)

    def start(self) -> str:
        """Opens the port, and gives the address."""
        settings = self._settings
        address = settings.address(settings.port)
        try:
            if settings.tls_cert and settings.tls_key:
                pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
                port = self._server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError:
            raise Conflict(f"gRPC cannot listen on {address}; the line above says why.") from None
        self._server.start()
        return settings.address(port)

    def close(self) -> None:
        """Refuses new calls, ends the streams, which clients resume elsewhere, and lets the other calls finish."""
        self.readiness.drain()
        self._dispatcher.draining.set()
        stopped, idle_checks = self._server.stop(_DRAIN_SECONDS), 0
        # gRPC would also wait for idle clients to hang up, which takes Python's own client five seconds.
        while not stopped.wait(0.1):
            idle_checks = 0 if self._dispatcher.metrics.calls_running() else idle_checks + 1
            if idle_checks == 3:  # time for the last replies to leave
                self._server.stop(0)
        self._workers.shutdown()


class _Reflection:
    """Reflection for callers that hold a token."""

    def __init__(self, names: list[str], dispatcher: Dispatcher) -> None:
        self._servicer, self._dispatcher = reflection.ReflectionServicer(names), dispatcher

    def ServerReflectionInfo(self, requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
        with calls.call(self._dispatcher, "ServerReflectionInfo", context) as secret:
            self._dispatcher.authenticate(secret)
            with self._dispatcher.streams.share():
                yield from self._servicer.ServerReflectionInfo(requests, context)
