"""Documents, images, tools and odd replies, each sent through the real SDK to a server that enforces the rule."""

import base64
import io
import json
import re

import mcp.types
import openai
import pydantic
import pypdf
import pytest

import rules
import talk
from provider import Provider, Refusal, Say, creator, reply
from tercet import InvalidInput

MODELS = {"openai": "gpt-4o", "responses": "gpt-5.6", "anthropic": "claude-sonnet-4-5"}
every_format = pytest.mark.parametrize("format", talk.FORMATS)
GO = [talk.user("Audit the ledger.")]
PICTURE = talk.image("anthropic", 600, 600)["source"]["data"]


def sent(session, new=(), script=lambda *_: Say("Done."), **options):
    """The request, once the provider has accepted it."""
    with Provider(script) as provider:
        session.call(creator(session.format, provider), new, **{"model": MODELS[session.format], **options})
    return provider.requests[-1]


@pytest.mark.parametrize(
    ("format", "model", "pages", "per_page"),
    [
        ("openai", "gpt-4o", 22, 1450),
        ("responses", "gpt-5.6", 22, 2300),
        ("anthropic", "claude-sonnet-4-5", 28, 2450),
        ("openai", "gemini-2.5-pro", 28, 560),
    ],
)
def test_a_pdf_is_priced_by_provider_and_content_and_reaches_the_model(memory, format, model, pages, per_page):
    session, data = memory.session("reader", format=format), talk.pdf(pages)
    assert data in json.dumps(sent(session, [talk.user([talk.document(format, data)])], model=model))
    full, blank = (
        memory.session(name, format=format).assemble([talk.user([talk.document(format, pdf)])], model=model).tokens
        for name, pdf in (("full", data), ("blank", talk.pdf(pages, words=0)))
    )
    assert full / pages == pytest.approx(per_page, rel=0.1)
    assert (blank == full) == ("gemini" in model)


@every_format
def test_a_pdf_that_is_too_large_is_read_by_page(memory, format):
    session = memory.session("reader", format=format)
    request = sent(session, [talk.user([talk.document(format, talk.pdf(60))])], budget=40_000, tools=session.tools())
    assert "It is at ref m1" in rules.text(request)
    seen, arguments = [], {"ref": "m1"}
    while arguments:
        call = talk.calls(format, (f"call_{len(seen)}", "tercet_read", arguments))
        results = session.answer(call)
        numbers = re.findall(r"Section (\d+)", rules.text(results))
        assert f"Section {numbers[-1]}\n" in rules.text(sent(session, [*call, *results], budget=40_000))
        seen += map(int, numbers)
        following = re.search(r"Go on with page=(\d+)", rules.text(results))
        arguments = following and {"ref": "m1", "page": int(following[1])}
    assert seen == list(range(1, 61))
    assert session.run_tool("tercet_read", {"ref": "m1", "phrase": "section 47"}).text == "page 47: Section 47"
    [picture] = session.run_tool("tercet_read", {"ref": "m1", "page": 47}).media
    content = base64.b64decode(re.search(r"JVBER[\w+/=]+", json.dumps(picture))[0])
    assert [page.extract_text()[:10] for page in pypdf.PdfReader(io.BytesIO(content)).pages] == ["Section 47"]
    assert "from 1 to 60" in session.run_tool("tercet_read", {"ref": "m1", "page": 61}).text


@every_format
@pytest.mark.parametrize(
    "content",
    [
        [mcp.types.ImageContent(type="image", data=PICTURE, mimeType="image/png").model_dump()],
        [
            {"type": "text", "text": "See", "annotations": None},
            {"type": "image", "data": PICTURE, "mimeType": "image/png"},
        ],
        [{"type": "image", "base64": PICTURE, "mime_type": "image/png"}],
        [{"type": "image", "source_type": "base64", "data": PICTURE, "mime_type": "image/png"}],
        f"data:image/png;base64,{PICTURE}",
        json.dumps({"screenshot": f"data:image/png;base64,{PICTURE}"}),
    ],
    ids=["mcp", "mcp json", "langchain", "older langchain", "data url", "data url in json"],
)
def test_an_image_in_any_shape_is_sent_as_an_image(memory, format, content):
    request = sent(memory.session("viewer", format=format), [*GO, *talk.round(format, 1, content)])
    assert PICTURE not in rules.text(request)
    assert json.dumps(talk.image(format, 600, 600))[:-1] in json.dumps(request)
    assert "annotations" not in json.dumps(request)


def test_a_data_url_inside_a_source_file_stays_text(memory):
    sheet = f'.logo {{ background: url("data:image/png;base64,{PICTURE}") }}'
    assert sheet in rules.text(sent(memory.session("coder"), [*GO, *talk.round("openai", 1, sheet)]))


def test_a_generated_image_is_priced_as_an_image(memory):
    noise = io.BytesIO()
    talk.Image.effect_noise((400, 400), 90).save(noise, "PNG")
    item = {"type": "image_generation_call", "id": "ig_1", "status": "completed"}
    item["result"] = base64.b64encode(noise.getvalue()).decode()
    session = memory.session("artist", format="responses")
    context = session.assemble([*GO, item, talk.user("Bluer.")], model="gpt-5.6", budget=2000)
    assert item in sent(session, budget=2000)["input"]
    assert context.tokens < 400


@every_format
def test_tools_are_translated_and_their_names_mapped_back(memory, format):
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    tools = [
        mcp.types.Tool(name="files.read", inputSchema=schema).model_dump(),
        mcp.types.Tool(name="files_read", inputSchema=schema),
        {"type": "function", "function": {"name": "exact", "parameters": schema, "strict": True}},
    ]
    allowed = {"type", "name", "description", "parameters", "input_schema", "strict"}

    def script(request, _):
        functions = [tool.get("function", tool) for tool in request["tools"]]
        if not all(tool.keys() <= allowed and None not in tool.values() for tool in functions):
            raise Refusal("Extra inputs are not permitted")
        if not all(re.fullmatch(r"[\w-]{1,64}", name) for name in re.findall(r'"name": "(.*?)"', json.dumps(request))):
            raise Refusal("String does not match pattern")
        assert [tool.get("strict", False) for tool in functions] == [True, False, False]
        return Say("", [(functions[2]["name"], {})])

    session, events = memory.session("worker", format=format), []
    with Provider(script) as provider:
        create = creator(format, provider)
        first = session.call(create, GO, model=MODELS[format], tools=tools)
        second = session.call(create, talk.results(format, ("call_1_0", "ok")), on_event=events.append)
    assert list(first.context.report.renamed_tools.values()) == ["files.read"]
    assert all("'files.read'" in str(shown) for shown in (first.reply, second.reply, events))
    assert [call.name for call in session.open_calls()] == ["files.read"]


def test_two_mcp_toolsets_are_both_sent(memory):
    tools = [{"type": "mcp_toolset", "mcp_server_name": name} for name in ("billing", "search")]
    assert sent(memory.session("worker", format="anthropic"), GO, tools=tools)["tools"] == tools


def test_more_tools_than_the_api_takes_are_refused_with_a_way_out(memory):
    def script(request, _):
        if len(request["tools"]) > 128:
            raise Refusal("Invalid 'tools': array too long. Expected an array with maximum length 128")
        return Say("Done.")

    session, tools = memory.session("worker"), [talk.tool(f"tool_{n}") for n in range(129)]
    with pytest.raises(InvalidInput, match=r"at most 128 tools.*defer_loading"):
        sent(session, GO, script, tools=tools)
    tools[-2:] = [tool | {"defer_loading": True} for tool in tools[-2:]]
    assert len(sent(session, GO, script, tools=tools)["tools"]) == 128


def test_what_only_a_reply_may_hold_is_not_sent_back(memory):
    def script(request, _):
        for message in request["messages"]:
            extra = message.keys() - {"role", "content", "tool_calls", "tool_call_id"}
            if extra or any("index" in call for call in message.get("tool_calls", ())):
                raise Refusal(f"property {extra} is unsupported")
        return Say("Done.")

    [called] = talk.calls("openai", ("call_1", "fetch", {}), text="Looking.")
    called["tool_calls"][0]["index"] = 0
    called |= {"parsed": {"a": 1}, "annotations": [], "refusal": None, "audio": None, "function_call": None}
    spoken = talk.assistant(None) | {"audio": {"id": "audio_1", "data": "A" * 90_000, "transcript": "It is paid."}}
    new = [*GO, called, *talk.results("openai", ("call_1", "ok")), spoken, talk.user("Since when?")]
    assert sent(memory.session("worker"), new, script, budget=500)["messages"][-2] == talk.assistant("It is paid.")


def test_a_call_id_that_carries_geminis_signature_stays_whole(memory):
    id = "call_1__thought__" + "Q" * 300
    new = [*GO, *talk.calls("openai", (id, "fetch", {})), *talk.results("openai", (id, "ok"))]
    session = memory.session("worker")
    called, result = sent(session, new, model="gemini/gemini-3.5-flash", window=99_000)["messages"][1:]
    assert (called["tool_calls"], result["tool_call_id"]) == (new[1]["tool_calls"], id)
    assert id not in json.dumps(sent(session, [talk.user("And you?")], model="gpt-4o"))


@every_format
def test_half_a_call_from_a_broken_stream_is_not_sent_back(memory, format):
    broken = reply(format, Say("Writing.", [("write", {"text": "unfinis"})]), {"messages": []}, 1)
    broken = json.loads(json.dumps(broken).replace('unfinis\\"}', "unfinis"))
    broken |= {"stop_reason": None} if format == "anthropic" else {}
    request = sent(memory.session("worker", format=format), [*GO, broken, talk.user("Again.")])
    assert "Writing." in rules.text(request)
    assert "unfinis" not in json.dumps(request)


def test_a_running_result_does_not_leave_its_call_open(memory):
    def result(text, status):
        return talk.user([{"type": "tool_result", "tool_use_id": "call_1", "content": text, "status": status}])

    session = memory.session("worker", format="anthropic")
    first = sent(session, [*GO, *talk.calls("anthropic", ("call_1", "build", {})), result("Started.", "running")])
    assert "still running" in rules.text(first["messages"][-1])
    last = sent(session, [result("Build 7 passed.", "completed")])
    assert "Build 7 passed." in rules.text(last["messages"][-1])
    assert '"running"' not in json.dumps(last)


class Verdict(pydantic.BaseModel):
    paid: bool


@pytest.mark.parametrize("needed", [2000, 9000])
def test_structured_output_that_hits_the_limit_is_asked_for_again(memory, needed):
    def script(request, _):
        return Say('{"paid": true}') if request["max_completion_tokens"] >= needed else Say('{"pa', cut_off=True)

    session = memory.session("judge")
    with Provider(script) as provider:
        sdk = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="unused")

        def judge():
            parse = lambda **request: sdk.chat.completions.parse(response_format=Verdict, **request)  # noqa: E731
            return session.call(parse, GO, model="gpt-4o", max_output=500).reply.choices[0].message.parsed

        if needed == 2000:
            assert judge() == Verdict(paid=True)
        else:
            with pytest.raises(openai.LengthFinishReasonError):
                judge()
            assert session.messages() == GO


@pytest.mark.parametrize("options", [{}, {"compact": "now"}, {"instructions": "Round up."}], ids=str)
def test_code_that_calls_the_callers_tools_resumes_in_its_container(memory, options):
    code = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {"code": "fetch()"}}
    caller = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
    done = {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": {"stdout": "42"}}

    def script(request, number):
        if 0 < number < 4 and request.get("container") != "container_1":
            raise Refusal("container_id is required when there are pending tool uses")
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "fetch", "input": {}, "caller": caller}
        content = [[code, call], [call], [call], [done], [{"type": "text", "text": "Bye."}]][number]
        container = {"id": "container_1", "expires_at": f"{2100 if number < 3 else 2020}-01-01T00:00:00Z"}
        return Say(whole={"content": content, "stop_reason": "tool_use", "container": container})

    task = memory.create_task("Add up the pages")
    session = memory.session("worker", task=task, format="anthropic")
    tools = [talk.tool("fetch"), {"type": "code_execution_20260120", "name": "code_execution"}]
    with Provider(script) as provider:
        create = creator("anthropic", provider)
        session.call(create, GO, model="claude-opus-5", tools=tools)
        for n in range(3):
            task.set_fact("page", n)
            session.call(create, talk.results("anthropic", (f"toolu_{n}", "14")), **options)
        session.call(create, [talk.user("Thanks.")])
    assert all(code in rules.merged(request["messages"])[1][1] for request in provider.requests[1:])
    assert options.get("instructions", "") in rules.text(provider.requests[3])
    assert "container" not in provider.requests[-1]  # it has expired
