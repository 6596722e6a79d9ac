"""The API as JSON over HTTP."""

import base64
import gzip
import json
import ssl
import struct

import grpc
import httpx
import jsonschema
import pytest
from openapi_spec_validator import validate

import rpcs
import talk
from servers import Server, certificate, free_port, tercet
from tercet.defaults import MAX_REQUEST_BYTES
from tercet.v1 import knowledge_pb2

pytestmark = pytest.mark.setups("embedded")


@pytest.fixture
def web(server, token):
    with httpx.Client(base_url=server.http_url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as web:
        yield web


def call(web, method, **request):
    response = web.post(f"/tercet.v1.{method}", json=request)
    assert response.status_code == 200, response.text
    return response.json()


def test_every_rpc_admits_and_refuses_as_over_grpc(server, web, memory):
    tokens = ["", "tct_wrong", memory.create_token("eve", role="auditor"), memory.create_token("bot")]
    with grpc.insecure_channel(server.address) as channel:
        for method in rpcs.METHODS.values():
            for token in tokens:
                path, headers = f"/{method.containing_service.full_name}/{method.name}", f"Bearer {token}".strip()
                response = web.post(path, json={}, headers={"Authorization": headers})
                status = "OK" if response.status_code == 200 else response.json()["code"].upper()
                assert status == rpcs.call(channel, method, b"", token)[0], method.name


def test_real_json_and_json_text_give_the_same_turn(web, memory):
    messages = [talk.user("你好 \ud800"), *talk.round("openai", 1, "ok", arguments={"big": 2**70})]
    spellings = [{"messages": messages}, {"messagesJson": json.dumps(messages)}, {"messages_json": messages}]
    for n, batch in enumerate(spellings):
        session = memory.session(f"s{n}")
        body = json.dumps(
            {"session_id": session.id, "budgetTokens": 4000, "batch": batch, "tools": [talk.tool("fetch")]}
        )
        response = web.post(
            "/tercet.v1.Sessions/AssembleContext", content=body, headers={"Content-Type": "application/json"}
        )
        context, replayed = response.json()["context"], memory.replay(response.json()["context"]["id"])
        assert (context["request"], context["requestJson"]) == (replayed.request, replayed.request_json)
        assert session.messages() == messages


def test_real_json_reaches_nested_and_repeated_fields(web, memory):
    [id] = call(web, "Knowledge/Remember", space="team", notes=[{"text": "Port 5433", "metadata": {"n": 1}}])["ids"]
    assert call(web, "Knowledge/ListNotes", space="team")["notes"][0]["metadata"] == {"n": 1}
    assert call(web, "Knowledge/Recall", spaces=["team"], query="port")["hits"][0]["id"] == id
    task = memory.create_task("Count")
    changes = [{"setFact": {"key": "a", "value": "1"}}, {"setFact": {"key": "b", "valueJson": "1"}}]
    call(web, "Tasks/ChangeTask", taskId=task.id, changes=changes)
    assert [fact.value for fact in task.state().facts] == ["1", 1]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "not valid JSON"),
        (b"[]", "JSON object"),
        (b"\xff", "UTF-8"),
        (b"[" * 100_000, "nested"),
        (b'{"sesionId": "x"}', "sesionId"),
        (b'{"sessionId": "\\ud800"}', "sessionId"),
        (b'{"batch": 7}', "batch"),
        (b'{"batch": [{}]}', "batch"),
        (b'{"budgetTokens": 1e99}', "budgetTokens"),
        (b'{"tools": [], "toolsJson": "[]"}', "only one"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_request_is_named(web, body, words):
    response = web.post(
        "/tercet.v1.Sessions/AssembleContext", content=body, headers={"Content-Type": "application/json"}
    )
    assert (response.status_code, response.json()["code"]) == (400, "invalid_argument")
    assert words in response.json()["message"]


def test_other_refusals(web, memory):
    request = {
        "sessionId": memory.session("s").id,
        "budgetTokens": 5,
        "batch": {"messages": [talk.system(talk.prose(99))]},
    }
    small = web.post("/tercet.v1.Sessions/AssembleContext", json=request)
    assert (small.status_code, small.json()["code"]) == (400, "out_of_range")
    call(web, "Sessions/AssembleContext", **request | {"budgetTokens": small.headers["tercet-minimum"]})
    assert web.post("/tercet.v1.Knowledge/ListSpaces", data={"a": "b"}).status_code == 415
    assert "openapi.json" in web.get("/").json()["message"]
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    for body, status in ((gzip.compress(b"{}"), 200), (gzip.compress(b" " * (MAX_REQUEST_BYTES + 1), 1), 429)):
        assert web.post("/tercet.v1.Knowledge/ListSpaces", content=body, headers=headers).status_code == status


def test_protobuf_bodies_work_too(web, memory):
    memory.remember("Port 5433", space="team")
    response = web.post("/tercet.v1.Knowledge/ListSpaces", content=b"", headers={"Content-Type": "application/proto"})
    assert knowledge_pb2.ListSpacesResponse.FromString(response.content).spaces[0].name == "team"


def test_a_stream_comes_line_by_line_and_ends_with_its_token(web, memory):
    task, token = memory.create_task("Watch me"), memory.create_token("watcher")
    options = {"json": {"taskId": task.id}, "headers": {"Authorization": f"Bearer {token}"}}
    with web.stream("POST", "/tercet.v1.Tasks/WatchTask", **options) as response:
        lines = map(json.loads, response.iter_lines())
        assert next(lines)["events"][0]["kind"] == "task_created"
        task.set_fact("rows", 7)
        assert next(lines)["events"][0]["data"]["value"] == 7
        memory.revoke_token(token)
        assert [line["error"]["code"] for line in lines] == ["unauthenticated"]


def test_a_stream_in_connects_frames(web):
    def frames(request):
        body, headers = struct.pack(">BI", 0, len(request)) + request, {"Content-Type": "application/connect+json"}
        rest = web.post("/tercet.v1.Admin/ExportTenant", content=body, headers=headers).raise_for_status().content
        while rest:
            flags, size = struct.unpack_from(">BI", rest)
            yield flags, json.loads(rest[5 : 5 + size])
            rest = rest[5 + size :]

    (_, chunk), end = frames(b"{}")
    assert (b'"kind":"tenant"' in gzip.decompress(base64.b64decode(chunk["content"])), end) == (True, (2, {}))
    [(flags, end)] = frames(b'{"tenant": "another"}')
    assert (flags, end["error"]["code"]) == (2, "permission_denied")


def test_the_openapi_description_is_valid_and_fits_the_replies(web, memory):
    document, held = web.get("/openapi.json").json(), rpcs.fill(memory, "kestrel")
    validate(document)
    assert document == json.loads(tercet("openapi").stdout)
    assert {path.rpartition("/")[2] for path in document["paths"]} == rpcs.METHODS.keys()
    assert "fits the budget" in document["paths"]["/tercet.v1.Sessions/AssembleContext"]["post"]["description"]
    assert (
        "JSON array of messages" in document["components"]["schemas"]["Batch"]["properties"]["messages"]["description"]
    )
    for schema in document["components"]["schemas"].values():
        schema["additionalProperties"] = False
    for method, request in {
        "Sessions/ReplayContext": {"contextId": held.context},
        "Tasks/GetTask": {"taskId": held.task},
        "Audit/ExplainContext": {"contextId": held.context},
        "Knowledge/GetNote": {"id": held.note},
    }.items():
        reply = document["paths"][f"/tercet.v1.{method}"]["post"]["responses"]["200"]["content"]["application/json"]
        jsonschema.validate(call(web, method, **request), document | reply["schema"])


def test_no_real_json_name_hides_a_field():
    for file in {method.containing_service.file for method in rpcs.METHODS.values()}:
        for message in file.message_types_by_name.values():
            names = [field.name.removesuffix("_json") for field in message.fields]
            assert len(set(names)) == len(names), message.name


def test_tls_the_rate_limit_and_shutdown_hold_for_http(tmp_path):
    cert, key = certificate(tmp_path)
    with Server(
        tmp_path, "--tls-cert", cert, "--tls-key", key, "--rate-limit", 5, "--http-port", free_port()
    ) as server:
        headers = {"Authorization": f"Bearer {server.token_file.read_text().strip()}"}
        trust = ssl.create_default_context(cafile=cert)
        with httpx.Client(base_url=server.http_url, headers=headers, verify=trust, trust_env=False) as web:
            task = call(web, "Tasks/CreateTask", goal="Watch me")
            with web.stream("POST", "/tercet.v1.Tasks/WatchTask", json={"taskId": task["id"]}) as watch:
                assert {web.post("/tercet.v1.Knowledge/ListSpaces", json={}).status_code for _ in range(60)} == {
                    200,
                    429,
                }
                with pytest.raises(httpx.TransportError):
                    web.post(server.http_url.replace("https", "http"), json={})
                server.process.terminate()
                assert json.loads(list(watch.iter_lines())[-1])["error"]["code"] == "unavailable"
        assert server.process.wait() == 0
