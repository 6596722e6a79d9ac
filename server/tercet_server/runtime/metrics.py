"""Prometheus metrics, and the HTTP port for them and for readiness. No label names a tenant, agent or session."""

import contextlib
import functools
import json
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.calls = Counter("tercet_calls", "Calls that have ended.", ("rpc", "status"), registry=registry)
        self.seconds = Histogram(
            "tercet_call_seconds", "Time in a call.", ("rpc",), registry=registry, buckets=_SECONDS
        )
        self.running = Gauge("tercet_calls_running", "Calls in progress, streams included.", registry=registry)
        self.up = Gauge("tercet_dependency_up", "1 while it answers.", ("dependency",), registry=registry)
        self._series = functools.cache(lambda rpc, status: (self.calls.labels(rpc, status), self.seconds.labels(rpc)))

    def calls_running(self) -> float:
        return self.registry.get_sample_value("tercet_calls_running") or 0

    def ended(self, rpc: str, status: str, seconds: float) -> None:
        count, duration = self._series(rpc, status)
        count.inc()
        duration.observe(seconds)
        self.running.dec()


class _Quiet(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextlib.contextmanager
def serving(metrics: Metrics, readiness: Callable[[], Mapping[str, bool]], host: str, port: int) -> Iterator[int]:
    """Serves /metrics, and /ready, whose status is 200 while `readiness()["ready"]` holds and else 503."""
    exposition = make_wsgi_app(metrics.registry)

    def application(environ: dict[str, Any], respond: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return exposition(environ, respond)  # type: ignore[no-any-return]
        if environ["PATH_INFO"] != "/ready":
            respond("404 Not Found", [("Content-Type", "text/plain")])
            return [b"This port serves /metrics and /ready.\n"]
        state = readiness()
        respond("200 OK" if state["ready"] else "503 Service Unavailable", [("Content-Type", "application/json")])
        return [json.dumps(state).encode()]

    class Listener(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    with Listener((host, port), _Quiet) as listener:
        listener.set_app(application)
        threading.Thread(target=listener.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        try:
            yield listener.server_port
        finally:
            listener.shutdown()
