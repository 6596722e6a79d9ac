"""Whether this replica should get calls, as gRPC health and as metrics."""

from collections.abc import Sequence

from grpc_health.v1 import health, health_pb2

from tercet.errors import Unavailable
from tercet_server.backend import Backend
from tercet_server.metrics import Metrics

_STATUS = {True: health_pb2.HealthCheckResponse.SERVING, False: health_pb2.HealthCheckResponse.NOT_SERVING}


class Readiness:
    """A replica is ready while its database answers. Without Chroma it still serves, so that is told apart."""

    def __init__(self, backend: Backend, metrics: Metrics, services: Sequence[str]) -> None:
        self._backend, self._metrics, self._services = backend, metrics, services
        self.health = health.HealthServicer()
        self._up, self._draining = {"database": True, "chroma": True}, False
        self._publish()

    def state(self) -> dict[str, bool]:
        return {"ready": self._up["database"] and not self._draining, **self._up}

    def check(self) -> None:
        self._up = {"database": self._database_answers(), "chroma": self._backend.knowledge.ready()}
        self._publish()

    def drain(self) -> None:
        self._draining = True
        self.health.enter_graceful_shutdown()

    def _database_answers(self) -> bool:
        try:
            with self._backend.database.read() as connection:
                connection.exec_driver_sql("SELECT 1 FROM tenants LIMIT 1").all()
        except Unavailable:
            return False
        return True

    def _publish(self) -> None:
        for name in ("", *self._services):
            self.health.set(name, _STATUS[self._up["database"]])
        for name, up in self._up.items():
            self.health.set(name, _STATUS[up])
            self._metrics.up.labels(name).set(up)
