"""Sends OpenTelemetry spans to a collector."""

import time
from collections.abc import Sequence

Attributes = dict[str, str | int | Sequence[str]]

_EXPORT_SECONDS = 5  # A collector that is down delays the server's stop by this much.


class Tracer:
    """It has a provider of its own, since a server inside another program must leave that program's tracing alone."""

    def __init__(self, endpoint: str) -> None:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        self._provider = TracerProvider(resource=Resource.create({"service.name": "tercet"}), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=_EXPORT_SECONDS)))
        self._tracer = self._provider.get_tracer("tercet")

    def record(self, name: str, steps: Sequence[tuple[str, int]], attributes: Attributes, error: str) -> None:
        """One span for work that has just ended, with a child for each step. A step comes with its start."""
        from opentelemetry.trace import StatusCode, set_span_in_context

        times = [*(start for _, start in steps), time.time_ns()]
        whole = self._tracer.start_span(name, attributes=attributes, start_time=times[0])
        for (step, start), end in zip(steps, times[1:], strict=True):
            self._tracer.start_span(f"{name}.{step}", set_span_in_context(whole), start_time=start).end(end)
        if error:
            whole.set_status(StatusCode.ERROR, error)
        whole.end(times[-1])

    def close(self) -> None:
        self._provider.shutdown()
