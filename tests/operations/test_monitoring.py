"""The metrics and spans of turns."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

import talk
from servers import Server, free_port
from tercet import InvalidInput


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []

    def Export(self, request, _):
        self.spans += [span for one in request.resource_spans for scope in one.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


@pytest.fixture
def collector():
    listener, collector = grpc.server(ThreadPoolExecutor(1)), Collector()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, listener)
    collector.url = f"http://127.0.0.1:{listener.add_insecure_port('127.0.0.1:0')}"
    listener.start()
    yield collector
    listener.stop(0).wait()


def test_turns_are_counted_and_traced_without_their_text(tmp_path, collector):
    port = free_port()
    with Server(tmp_path, "--metrics-port", port, "--otlp-endpoint", collector.url) as server:
        memory = server.operator()
        memory.remember("The door code in Zanzibar is 4711", space="team")
        session = memory.session("zanzibar", spaces=["team"])
        contexts = [session.assemble([talk.user("What is the door code in Zanzibar?")], budget=3000)]
        contexts += talk.work(session, 20, words=300)
        with pytest.raises(InvalidInput):
            session.assemble([{"role": "zanzibar"}])
        exposed = httpx.get(f"http://127.0.0.1:{port}/metrics").text

    counts = {(s.name, *s.labels.values()): s.value for f in text_string_to_metric_families(exposed) for s in f.samples}
    reports = [context.report for context in contexts]
    assert 20 * 300 < counts["tercet_tokens_in_total",] < 20 * 400
    assert counts["tercet_tokens_sent_total",] == sum(report.tokens for report in reports)
    assert counts["tercet_tokens_reused_total",] == sum(report.reused_tokens for report in reports) > 0
    assert counts["tercet_compactions_total",] == sum(report.rewrite == "compaction" for report in reports) > 0
    assert counts["tercet_rewrites_total", "start"] == counts["tercet_recalls_total", "notes"] == 1

    first, *_, failed = turns = [span for span in collector.spans if span.name == "tercet.turn"]
    steps = [span.name.rpartition(".")[2] for span in collector.spans if span.parent_span_id == first.span_id]
    assert (len(turns), steps) == (22, ["load", "ingest", "retrieve", "build", "commit"])
    assert {pair.key: pair.value.int_value for pair in first.attributes}["tercet.tokens_sent"] == reports[0].tokens
    assert failed.status.message == "InvalidInput"
    assert "zanzibar" not in f"{collector.spans} {exposed}".lower()
