"""Settings, TLS, limits, logs, metrics and shutdown."""

import json
import queue

import grpc
import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

import rpcs
import talk
from servers import Server, certificate, eventually, free_port, tercet
from tercet import Client, InvalidInput, Unavailable
from tercet.defaults import MAX_REQUEST_BYTES
from tercet.v1 import sessions_pb2
from tercet_server.access.limits import ConcurrencyLimit
from tercet_server.runtime.settings import Settings
from tercet_server.transport.workers import MAX_CALLS

pytestmark = pytest.mark.setups("embedded")

APPEND = "/tercet.v1.Sessions/AppendMessages"


def metric(port, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"http://127.0.0.1:{port}/metrics").text)
    return next((s.value for family in families for s in family.samples if (s.name, s.labels) == (name, labels)), 0)


def slow_call(channel, token):
    """A call that is in progress until its body is put in the queue."""
    bodies = queue.SimpleQueue()
    reply = channel.stream_unary(APPEND).future(iter(bodies.get, None), metadata=[("authorization", f"Bearer {token}")])
    return bodies, reply


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    port = free_port()
    env = {"TERCET_METRICS_PORT": str(port), "TERCET_LOG_LEVEL": "debug"}
    with Server(tmp_path_factory.mktemp("watched"), env=env) as server:
        yield server, port


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "0.0.0.0"}, "--allow-plaintext"),
        ({"host": "::"}, "--allow-plaintext"),
        ({"host": "example"}, "host"),
        ({"tls_cert": __file__}, "go together"),
        ({"tls_cert": __file__, "tls_key": __file__}, "PEM"),
        ({"database": "mysql://ann:hunter2@db/x"}, "postgresql://"),
        ({"database": "postgresql://ann:hunter2@db:port/x"}, "postgresql://"),
        ({"database": "hunter2"}, "postgresql://"),
        ({"retention": ["30"]}, "NAME=VALUE"),
        ({"retention": ["logs=30"]}, "'sessions', 'tasks' or 'notes'"),
        ({"retention": ["notes=0"]}, "greater than 0"),
        ({"rate_limit": 0}, "rate_limit"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, options, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        Settings.parse(data=tmp_path, **options)
    assert "hunter2" not in str(refusal.value)


def test_tls_or_the_flag_allows_any_address(tmp_path):
    cert, key = certificate(tmp_path)
    assert Settings.parse(data=tmp_path, host="::", tls_cert=cert, tls_key=key).address(1) == "[::]:1"
    assert Settings.parse(data=tmp_path, host="0.0.0.0", allow_plaintext=True).retention == {}


def test_a_database_that_is_down_stops_the_start_and_hides_its_password(tmp_path):
    url = f"postgresql://ann:hunter2@127.0.0.1:{free_port()}/tercet"
    refusal = tercet("serve", "--data", tmp_path, "--port", free_port(), "--database", url)
    assert refusal.returncode == 1
    assert "Connection refused" in refusal.stderr
    assert "hunter2" not in refusal.stderr
    assert "Traceback" not in refusal.stderr


def test_tls_and_the_rate_limit(tmp_path):
    cert, key = certificate(tmp_path)
    with Server(tmp_path, "--tls-cert", cert, "--tls-key", key, "--rate-limit", 5) as server:
        token = server.token_file.read_text()
        for tls in (False, certificate(tmp_path / "other")[0]):
            with pytest.raises(Unavailable):
                Client(server.address, token=token, tls=tls).spaces()
        operator = Client(server.address, token=token, tls=cert)
        busy = Client(server.address, token=operator.create_token("busy"), tls=cert)
        with pytest.raises(Unavailable, match="5 calls a second"):
            [busy.spaces() for _ in range(200)]
        assert operator.spaces() == []


def test_logs_and_metrics_count_calls_and_hold_no_text(watched):
    server, port = watched
    token = server.new_tenant_token()
    memory = server.client(token)
    held = rpcs.fill(memory, "zanzibar")
    with pytest.raises(InvalidInput) as refusal:
        memory.session("coder").append([{"role": "user", "content": [{"type": "text", "text": ["zanzibar"]}]}])
    memory.erase(subject="zanzibar")

    assert metric(port, "tercet_calls_total", rpc="AssembleContext", status="OK") == 1
    assert metric(port, "tercet_calls_total", rpc="AppendMessages", status="INVALID_ARGUMENT") == 1
    assert metric(port, "tercet_call_seconds_count", rpc="Remember") == 1
    assert metric(port, "tercet_dependency_up", dependency="database") == 1
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert {("Remember", "OK"), ("AppendMessages", "INVALID_ARGUMENT")} <= {
        (x.get("rpc"), x.get("status")) for x in lines
    }
    assert held.token in [line.get("token") for line in lines]
    exposed = server.log.read_text() + httpx.get(f"http://127.0.0.1:{port}/metrics").text + str(refusal.value)
    assert "zanzibar" not in exposed
    assert "tct_" not in exposed


def test_there_is_room_for_a_large_document_and_no_more(server, token, memory):
    message, session = talk.user("page " * 4_000_000), memory.session("reader")
    session.append([message])
    assert session.messages() == [message]
    with grpc.insecure_channel(server.address) as channel:
        status, _ = rpcs.call(channel, rpcs.METHODS["AppendMessages"], bytes(MAX_REQUEST_BYTES + 1), token)
    assert status == "RESOURCE_EXHAUSTED"
    memory.erase(session=session)


def test_room_is_given_back_also_after_an_error():
    room = ConcurrencyLimit(10, "Full")
    with pytest.raises(Unavailable, match="Full"), room.share(6), room.share(5):
        pass
    with room.share(10):
        pass


def test_overload_is_refused_at_once_and_passes(watched):
    server, _ = watched
    token = server.new_tenant_token()
    with grpc.insecure_channel(server.address) as channel:
        calls = [slow_call(channel, token) for _ in range(MAX_CALLS + 1)]
        try:
            refused = eventually(lambda: [reply for _, reply in calls if reply.done()])
            assert {reply.code().name for reply in refused} == {"RESOURCE_EXHAUSTED"}
        finally:
            for bodies, _ in calls:
                bodies.put(None)
        eventually(lambda: all(reply.done() for _, reply in calls))
    assert server.client(token).spaces() == []


def test_a_shutdown_finishes_calls_and_ends_streams(tmp_path):
    port = free_port()
    with Server(tmp_path, "--metrics-port", port) as server, grpc.insecure_channel(server.address) as channel:
        memory, token = server.operator(), server.token_file.read_text().strip()
        session, task = memory.session("coder"), memory.create_task("Watch me")
        events = iter(task.watch())
        next(events)
        bodies, reply = slow_call(channel, token)
        eventually(lambda: metric(port, "tercet_calls_running") == 2)

        server.process.terminate()
        eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/ready").status_code == 503)
        eventually(lambda: metric(port, "tercet_calls_total", rpc="WatchTask", status="UNAVAILABLE"))
        bodies.put(
            sessions_pb2.AppendMessagesRequest(session_id=session.id, batch=rpcs.batch("Late")).SerializeToString()
        )
        bodies.put(None)
        assert reply.code() == grpc.StatusCode.OK
        assert server.process.wait() == 0
    assert server.rows("SELECT length FROM sessions") == [(1,)]
