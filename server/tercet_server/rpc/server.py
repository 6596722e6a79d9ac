"""The gRPC server: Tercet's services, health and reflection."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from tercet.defaults import MAX_REQUEST_BYTES
from tercet_server.access.tokens import Tokens
from tercet_server.backend import Backend
from tercet_server.rpc.admin import AdminHandlers
from tercet_server.rpc.audit import AuditHandlers
from tercet_server.rpc.knowledge import KnowledgeHandlers
from tercet_server.rpc.routing import Handlers, authenticate, route, statuses
from tercet_server.rpc.sessions import SessionsHandlers
from tercet_server.rpc.tasks import TasksHandlers

_WORKERS = 128
_OPTIONS = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)]


def build_server(backend: Backend) -> grpc.Server:
    services: list[Handlers] = [
        SessionsHandlers(backend),
        TasksHandlers(backend),
        KnowledgeHandlers(backend),
        AuditHandlers(backend),
        AdminHandlers(backend),
    ]
    routes = [route(handlers, backend.tokens) for handlers in services]
    server = grpc.server(ThreadPoolExecutor(_WORKERS, "rpc"), routes, options=_OPTIONS)
    names = [handlers.service.full_name for handlers in services]
    status = health.HealthServicer()
    for name in ("", *names):
        status.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    described = _Reflection([*names, health.SERVICE_NAME], backend.tokens)
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(described, server)
    return server


class _Reflection:
    """Reflection for callers that hold a token."""

    def __init__(self, names: list[str], tokens: Tokens) -> None:
        self._servicer, self._tokens = reflection.ReflectionServicer(names), tokens

    def ServerReflectionInfo(self, requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
        with statuses("ServerReflectionInfo", context):
            authenticate(self._tokens, context)
        yield from self._servicer.ServerReflectionInfo(requests, context)
