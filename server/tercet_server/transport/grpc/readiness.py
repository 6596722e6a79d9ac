"""Whether this replica should get calls, as gRPC health and as metrics."""

import threading
from collections.abc import Sequence

from grpc_health.v1 import health, health_pb2

from tercet_server.runtime.backend import Backend
from tercet_server.runtime.metrics import Metrics

_PATIENCE_SECONDS = 5
_STATUS = {True: health_pb2.HealthCheckResponse.SERVING, False: health_pb2.HealthCheckResponse.NOT_SERVING}


class Readiness:
    """A replica is ready while its database answers. It can serve without Chroma, so Chroma is reported separately."""

    def __init__(self, backend: Backend, metrics: Metrics, services: Sequence[str]) -> None:
        self._backend, self._metrics, self._services = backend, metrics, services
        self.health = health.HealthServicer()
        self._draining = False
        self._publish(True)

    def state(self) -> dict[str, bool]:
        return {"ready": self._up["database"] and not self._draining, **self._up}

    def check(self) -> None:
        # The query never returns if the database hangs, so a timer reports that case.
        overdue = threading.Timer(_PATIENCE_SECONDS, self._publish, [False])
        overdue.start()
        try:
            answers = self._backend.database.answers()
        finally:
            overdue.cancel()
            overdue.join()
        self._publish(answers)

    def drain(self) -> None:
        self._draining = True
        self.health.enter_graceful_shutdown()

    def _publish(self, database: bool) -> None:
        self._up = {"database": database, "chroma": self._backend.knowledge.ready()}
        for name in ("", *self._services):
            self.health.set(name, _STATUS[database])
        for name, up in self._up.items():
            self.health.set(name, _STATUS[up])
            self._metrics.up.labels(name).set(up)
