"""The Knowledge service."""

from tercet.v1 import knowledge_pb2 as pb
from tercet_server.backend import Backend


class KnowledgeHandlers:
    service = pb.DESCRIPTOR.services_by_name["Knowledge"]

    def __init__(self, backend: Backend) -> None:
        self._knowledge = backend.knowledge
