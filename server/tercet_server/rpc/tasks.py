"""The Tasks service."""

from tercet.v1 import tasks_pb2 as pb
from tercet_server.backend import Backend


class TasksHandlers:
    service = pb.DESCRIPTOR.services_by_name["Tasks"]

    def __init__(self, backend: Backend) -> None:
        self._tasks = backend.tasks
