"""The Sessions service."""

from tercet.v1 import sessions_pb2 as pb
from tercet_server.backend import Backend


class SessionsHandlers:
    service = pb.DESCRIPTOR.services_by_name["Sessions"]

    def __init__(self, backend: Backend) -> None:
        self._sessions = backend.sessions
