"""The Audit service."""

from tercet.v1 import audit_pb2 as pb
from tercet_server.backend import Backend


class AuditHandlers:
    service = pb.DESCRIPTOR.services_by_name["Audit"]

    def __init__(self, backend: Backend) -> None:
        self._audit = backend.audit
