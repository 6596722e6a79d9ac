"""What passes through the proxy, who may use it, and what it does when something fails."""

import gzip
import json
import ssl
import threading
from compression import zstd

import httpx
import pytest

import provider
import talk
from provider import Say
from servers import Proxy, Server, certificate, eventually, free_port, tercet
from upstream import PATHS, Raw, sse

every_format = pytest.mark.parametrize("format", talk.FORMATS)
JSON = {"Content-Type": "application/json"}


def request(format="openai", **fields):
    return {
        "model": "m",
        "max_tokens": 99,
        "input" if format == "responses" else "messages": [talk.user("Hi")],
    } | fields


def events(upstream, received, say):
    return list(provider.events(received.format, upstream.reply(received, say)))


def hang_up():
    raise ConnectionError


@every_format
def test_a_stream_is_relayed_as_it_arrives_and_unchanged(web, upstream, format):
    heard, chunks = threading.Event(), []

    def script(received):
        chunks.extend([b": keep-alive\n\n", *sse(events(upstream, received, Say("你好, one two", [("fetch", {})])))])
        halves = [half for chunk in chunks[2:] for half in (chunk[:-1], chunk[-1:])]
        return Raw([*chunks[:2], lambda: heard.wait(30) or hang_up(), *halves])

    upstream.script = script
    with web.stream("POST", PATHS[format], json=request(format, stream=True)) as response:
        relayed = b""
        for piece in response.iter_bytes():
            relayed += piece
            if chunks[1] in relayed:
                heard.set()
    assert relayed == b"".join(chunks)


def test_an_overflow_inside_a_stream_is_mended(web, upstream):
    def script(received):
        whole = events(upstream, received, Say("Done."))
        error = {"code": "context_length_exceeded", "message": "Your input exceeds the context window of this model."}
        failed = {"type": "response.failed", "sequence_number": 1, "response": {"status": "failed", "error": error}}
        whole = [event | {"sequence_number": n} for n, event in enumerate(whole)]
        return Raw(sse([whole[0], failed] if len(upstream.received) == 1 else whole))

    upstream.script = script
    rounds = [message for n in range(20) for message in talk.round("responses", n, talk.prose(300, n), text="Next.")]
    lines = web.post("/v1/responses", json=request("responses", input=[talk.user("Go"), *rounds], stream=True)).text
    seen = [json.loads(line[5:]) for line in lines.splitlines() if line.startswith("data:")]
    assert [event["type"] for event in seen].count("response.created") == 1
    assert [event["sequence_number"] for event in seen] == list(range(len(seen)))
    assert seen[-1]["type"] == "response.completed"
    assert len(upstream.received[1].body) < len(upstream.received[0].body)


@every_format
def test_a_stream_that_breaks_off_says_so_and_the_retry_works(web, upstream, format):
    upstream.script = lambda received: Raw(
        [*sse(events(upstream, received, Say("Half", [("fetch", {})])))[:3], hang_up]
    )
    assert "broke off" in web.post(PATHS[format], json=request(format, stream=True)).text
    upstream.script = lambda _: Say("Whole.")
    assert "Whole." in web.post(PATHS[format], json=request(format)).text
    assert upstream.received[1].messages == upstream.received[0].messages


def test_a_client_that_leaves_ends_the_call_to_the_model(web, upstream):
    def endless():
        try:
            while not pause.wait(0.02):
                yield b": more\n\n"
        finally:
            ended.append(True)

    pause, ended = threading.Event(), []
    upstream.script = lambda _: Raw(endless())
    with web.stream("POST", PATHS["openai"], json=request(stream=True)) as response:
        next(response.iter_bytes())
    try:
        eventually(lambda: ended, seconds=20)
    finally:
        pause.set()


@pytest.mark.parametrize("status", [307, 401, 429, 529])
def test_an_error_passes_with_its_status_headers_and_bytes(web, upstream, status):
    headers = (("retry-after", "7"), ("location", "/elsewhere"), ("set-cookie", "a=1"), ("set-cookie", "b=2"))
    upstream.script = lambda _: Raw([b'{"error":   "As written."}'], status, headers)
    response = web.post(PATHS["anthropic"], json=request(stream=True))
    assert (response.status_code, response.content) == (status, b'{"error":   "As written."}')
    assert set(headers) <= set(response.headers.multi_items())
    assert len(upstream.received) == 1


def test_an_overflow_that_cannot_be_mended_passes_too(web, upstream):
    upstream.window = 1
    response = web.post(PATHS["anthropic"], json=request())
    assert (response.status_code, "prompt is too long" in response.text) == (400, True)
    assert len(upstream.received) <= 4


def test_other_paths_pass_byte_for_byte(web, upstream):
    upstream.strict, packed = False, gzip.compress(b"An answer")
    upstream.script = lambda _: Raw([packed], 202, (("content-encoding", "gzip"),))
    for method, path in (("POST", "/v1/messages/count_tokens?beta=true"), ("DELETE", "/v1/files/a%2Fb?x=%20&x=2")):
        response = web.request(method, path, content=b"\xff raw", headers={"X-Anything": "kept"})
        received = upstream.received[-1]
        assert (received.method, received.path, received.body) == (method, path, b"\xff raw")
        assert (received.headers["x-anything"], response.status_code, response.text) == ("kept", 202, "An answer")
    assert web.head("/api/hello").status_code == 202
    assert web.get("/v1/responses", headers={"Upgrade": "websocket", "Connection": "Upgrade"}).status_code == 426


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_request_is_a_turn(web, upstream, encoding, compress):
    body, headers = compress(json.dumps(request()).encode()), JSON | {"Content-Encoding": encoding}
    assert "x-tercet-context" in web.post(PATHS["openai"], content=body, headers=headers).headers
    assert "content-encoding" not in upstream.received[0].headers


@pytest.mark.parametrize(
    ("format", "body", "outcome"),
    [
        ("responses", request("responses", previous_response_id="resp_1"), "passed"),
        ("openai", request(n=2), "passed"),
        ("anthropic", request(messages=[talk.user("Hi"), talk.assistant("{")]), "passed"),
        ("openai", request(messages=[{"role": "narrator", "content": "Hi"}]), "failed_open"),
        ("openai", request(messages="Hi"), "failed_open"),
        ("openai", ["not", "a", "request"], "failed_open"),
    ],
)
def test_what_tercet_cannot_take_is_forwarded_unless_it_has_a_task(
    web, upstream, proxy, operator, format, body, outcome
):
    upstream.strict, upstream.script = False, lambda _: Raw([b"{}"], headers=())
    content, before = json.dumps(body, indent=1).encode(), proxy.requests(outcome)
    assert web.post(PATHS[format], content=content, headers=JSON).status_code == 200
    assert proxy.requests(outcome) == before + 1
    assert "forwarded unchanged" in proxy.log.read_text().splitlines()[-1]

    task = {"X-Tercet-Task": operator.create_task("Stay pinned").id}
    refusal = web.post(PATHS[format], content=content, headers=JSON | task)
    assert (refusal.status_code, refusal.json()["error"]["message"][:7]) == (400, "Tercet:")
    assert [received.body for received in upstream.received] == [content]


def test_bad_headers_are_named(web, upstream):
    for headers, status, words in (
        ({"X-Tercet-Budget": "lots"}, 400, "whole number"),
        ({"X-Tercet-Task": "task_nosuch"}, 404, "no task"),
        ({"X-Tercet-Token": "tct_wrong"}, 401, "does not know the token"),
        ({"Host": "rebound.example"}, 403, "localhost"),
        ({"Origin": "https://other.example"}, 403, "other site"),
    ):
        response = web.post(PATHS["openai"], json=request(), headers=headers)
        assert (response.status_code, words in response.json()["error"]["message"]) == (status, True), headers
    assert upstream.received == []


def test_the_api_key_is_neither_stored_nor_logged(agent, upstream, proxy):
    worker = agent(key="sk-zanzibar-secret")
    worker.ask([talk.user("Hi")], extra_query={"key": "zanzibar-in-the-query"})
    files = [proxy.log, *(path for path in proxy.data.rglob("*") if path.is_file())]
    assert [path for path in files if b"zanzibar" in path.read_bytes()] == []
    with proxy.operator() as operator:
        assert "zanzibar" not in operator.replay(worker.response_headers["x-tercet-context"]).request_json


def test_a_redaction_is_never_skipped(tmp_path, upstream, embedded_server):
    flags = "--address", embedded_server.address, "--token", embedded_server.new_tenant_token(), "--redact"
    body = request(messages=[talk.user("Card 4111 1111 1111 1111, case K-4821")])
    with (
        Proxy(tmp_path, upstream.url, *flags, "--redact-pattern", r"K-\d+") as proxy,
        httpx.Client(base_url=proxy.url, trust_env=False) as web,
    ):
        assert web.post(PATHS["openai"], json=body).status_code == 200
        assert web.post(PATHS["openai"], json=body | {"n": 2}).status_code == 400
        assert web.post("/v1/messages/count_tokens", json=body).status_code == 400
    [received] = upstream.received
    assert ("4111" in received.text, "K-4821" in received.text, "masked" in received.text) == (False, False, True)


def test_a_provider_that_is_down_gives_502(tmp_path, embedded_server):
    flags = "--address", embedded_server.address, "--token", embedded_server.new_tenant_token()
    with Proxy(tmp_path, f"http://127.0.0.1:{free_port()}", *flags) as proxy:
        for path in (PATHS["openai"], "/v1/models"):
            response = httpx.post(f"{proxy.url}{path}?key=zanzibar", json=request(), trust_env=False)
            assert (response.status_code, "no answer" in response.text) == (502, True)
    assert "zanzibar" not in proxy.log.read_text()


def test_notes_are_recalled_and_a_server_that_is_down_stops_only_tasks(tmp_path, upstream):
    with Server(tmp_path) as server, server.operator() as memory:
        memory.remember("Billing runs PostgreSQL 15", space="team")
        task = {"X-Tercet-Task": memory.create_task("Stay pinned").id}
        flags = "--address", server.address, "--token", memory.create_token("proxy"), "--space", "team"
        body = request(messages=[talk.user("Which PostgreSQL does billing run?")])
        with (
            Proxy(tmp_path, f"{upstream.url}/v1", *flags) as proxy,
            httpx.Client(base_url=proxy.url, trust_env=False, timeout=60) as web,
        ):
            assert web.post("/chat/completions", json=body).status_code == 200
            server.stop()
            assert web.post(PATHS["openai"], json=body).status_code == 200
            assert web.post(PATHS["openai"], json=body, headers=task).status_code == 503
            assert (proxy.requests("failed_open"), proxy.requests("refused")) == (1, 1)
    assert "PostgreSQL 15" in upstream.received[0].text
    assert [(received.path, received.json) for received in upstream.received[1:]] == [(PATHS["openai"], body)]


def test_beyond_loopback_it_needs_tls_and_a_token(tmp_path, upstream, embedded_server):
    refusal = tercet("proxy", "--upstream", upstream.url, "--host", "0.0.0.0", "--data", tmp_path)
    assert (refusal.returncode, "--tls-cert" in refusal.stderr) == (1, True)
    (cert, key), token = certificate(tmp_path), embedded_server.new_tenant_token()
    flags = "--host", "0.0.0.0", "--tls-cert", cert, "--tls-key", key, "--address", embedded_server.address
    with Proxy(tmp_path, upstream.url, *flags, "--token", token) as proxy:
        url, trust = proxy.url.replace("http", "https"), ssl.create_default_context(cafile=cert)
        with httpx.Client(base_url=url, verify=trust, trust_env=False) as web:
            for headers in ({}, {"X-Tercet-Token": "tct_wrong"}):
                assert {
                    web.post(path, json=request(), headers=headers).status_code for path in ("/a", PATHS["openai"])
                } == {401}
            memory = embedded_server.client(token)
            headers = {"X-Tercet-Token": memory.create_token("ann")}
            assert web.post(PATHS["openai"], json=request(), headers=headers).status_code == 200
    assert [session.agent for session in memory.find_sessions()] == ["ann"]
    assert "tct_" not in str([received.headers for received in upstream.received])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--upstream", "api.openai.com"], "https://HOST"),
        (["--upstream", "http://127.0.0.1:1", "--task", "task_nosuch"], "no task"),
    ],
)
def test_a_bad_flag_stops_the_start(tmp_path, flags, words):
    refusal = tercet("proxy", *flags, "--data", tmp_path, "--port", free_port())
    assert (refusal.returncode, words in refusal.stderr, "Traceback" in refusal.stderr) == (1, True, False)
