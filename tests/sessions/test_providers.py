"""The providers' own SDKs send each context to a local server that enforces their rules."""

import pytest

import rules
import talk
from provider import Provider, Refusal, Say, creator, reply
from tercet import ReplyCutOff

pytestmark = pytest.mark.setups("embedded")
MODELS = {"openai": "gpt-4o", "responses": "gpt-5.6", "anthropic": "claude-opus-5-5"}
every_format = pytest.mark.parametrize("format", talk.FORMATS)
GO = [talk.system("Be brief."), talk.user("Audit the ledger.")]


def fetching(request, number):
    return Say("Fetching." * (number % 2), [("fetch", {"page": number})])


@pytest.mark.parametrize(
    ("format", "model"),
    [
        *MODELS.items(),
        *(("openai", model) for model in ("gpt-5.6", "deepseek-chat", "gemini-3.5-flash", "mistral-large", "qwen3.5")),
    ],
)
def test_rewrites_inside_one_open_tool_turn_are_accepted(memory, format, model):
    memory.remember("The ledger lives in the finance schema", space="team")
    task = memory.create_task("Audit the ledger")
    session = memory.session("auditor", task=task, spaces=["team"], format=format)
    tools, new, reasons, thoughts = [talk.tool("fetch"), *session.tools()], GO, [], []
    with Provider(fetching) as provider:
        create = creator(format, provider)
        for n in range(1, 41):
            if n == 12:
                task.add_constraint("Never change a closed month")
            if n == 17:
                task.set_fact("month", "March")
            if n == 25:
                tools = [*tools, talk.tool("export")]
            context = session.assemble(new, model=model, budget=8000, tools=tools)
            new = [create(**context.request), *talk.results(format, (f"call_{n}_0", talk.prose(400, n)))]
            reasons.append(context.report.rewrite)
            thoughts.append(
                context.request_json.count('"thinking":') + context.request_json.count('"type":"reasoning"')
            )
    assert provider.faults == []
    assert {"compaction", "task", "tools"} <= set(reasons)
    assert all("Never change a closed month" in rules.text(request) for request in provider.requests[11:])
    if format != "openai":  # between rewrites, all the reasoning goes back
        assert all(
            now == was + 1 for was, now, why in zip(thoughts, thoughts[1:], reasons[1:], strict=False) if not why
        )


def test_a_model_without_binding_keeps_the_open_replys_thinking_through_a_compaction(memory):
    session = memory.session("auditor", format="anthropic")
    context = session.assemble(GO, model="claude-sonnet-4-5", budget=3000)
    for n in range(1, 20):
        answer = reply("anthropic", fetching(None, n), context.request, n)
        context = session.assemble([answer, *talk.results("anthropic", (f"call_{n}_0", talk.prose(300, n)))])
        assert context.messages[-2]["content"][0] == answer["content"][0]


def test_a_server_tool_stays_open_until_the_next_reply_answers_it(memory):
    task = memory.create_task("Research")
    session = memory.session("researcher", task=task, format="anthropic")
    session.assemble(GO, budget=4000)
    task.set_fact("topic", "tides")
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
    paused = session.assemble([{"content": [search], "stop_reason": "pause_turn"}])
    assert paused.messages[-1] == talk.assistant([search])
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    resumed = session.assemble([talk.assistant([found, {"type": "text", "text": "Nothing."}]), talk.user("Thanks.")])
    assert resumed.report.rewrite == ""
    assert "topic" in rules.text(resumed.messages)
    session.assemble([talk.assistant([{**search, "id": "srvtoolu_2"}])])
    abandoned = session.assemble([talk.user("Stop that.")])
    for context in (paused, resumed, abandoned, *talk.work(session, 30)):
        rules.check("anthropic", context.request)


@every_format
def test_unknown_fields_are_kept(memory, format):
    message = {
        "role": "user",
        "content": [{"type": "input_text" if format == "responses" else "text", "text": "Hi", "x": 1}],
    }
    message |= {"vendor": {"big": 2**70}}
    context = memory.session("worker", format=format).assemble(
        [talk.user("Go."), talk.assistant("Yes."), message], budget=999
    )
    assert context.messages[-1] == message


def test_the_callers_cache_markers_give_way_to_ours(memory):
    marked = [
        talk.user([{"type": "text", "text": f"Part {i}", "cache_control": {"type": "ephemeral"}}]) for i in range(9)
    ]
    context = memory.session("worker", format="anthropic").assemble([GO[0], *marked], model="claude-opus-5")
    rules.check("anthropic", context.request)
    assert context.request["cache_control"] == context.system[-1]["cache_control"] == {"type": "ephemeral"}


@every_format
def test_a_cut_off_call_is_not_sent_back(memory, format):
    session = memory.session("worker", format=format)
    first = session.assemble(GO, budget=4000)
    cut = reply(format, Say("", [("write", {"text": "unfinis"})], cut_off=True), first.request, 1)
    context = session.assemble([cut, talk.user("Again.")])
    rules.check(format, context.request)
    assert "unfinis" not in context.request_json


@every_format
def test_an_overflow_is_recovered_and_remembered(memory, format):
    session = memory.session("worker", format=format)
    session.append([*GO, *(message for n in range(25) for message in talk.round(format, 100 + n, talk.prose(300, n)))])
    with Provider(lambda *_: Say("Done."), window=9000, factor=2.2) as provider:
        done = session.call(creator(format, provider), model=MODELS[format], budget=16_000)
        assert done.context.report.rewrite == "compaction"
        assert "Done." in rules.text(session.messages()[-1])
        later = [session.call(creator(format, provider), talk.round(format, n, talk.prose(300))) for n in range(40)]
        assert {done.context.report.window_source for done in later} == {"provider"}
        for context in talk.work(session, 20, start=200):
            creator(format, provider)(**context.request)


@pytest.mark.parametrize(
    "refusal",
    [
        "The input token count (9000) exceeds the maximum number of tokens allowed (4096)",
        "request (9000 tokens) exceeds the available context size (4096 tokens)",
        "maximum context length is 4096 tokens. You asked for 100 output tokens and have at least 3997 input tokens",
    ],
)
def test_other_servers_overflow_errors_teach_the_window(memory, refusal):
    def create(**request):
        if rules.tokens(request) > 4096:
            raise RuntimeError(refusal)
        return talk.assistant("Done.")

    session = memory.session("worker")
    talk.work(session, 20, model="in-house", window=32_000)
    report = session.call(create).context.report
    assert (report.window, report.window_source) == (4096, "provider")


def test_media_that_is_too_large_is_replaced_by_its_ref(memory):
    def script(request, _):
        if "base64" in str(request):
            raise Refusal("Request exceeds the maximum size", status=413, type="request_too_large")
        return Say("Done.")

    with Provider(script) as provider:
        session = memory.session("worker", format="anthropic")
        done = session.call(
            creator("anthropic", provider), [talk.user([talk.image("anthropic")])], model="claude-opus-5"
        )
    assert "The image is not shown. It is at ref m1" in rules.text(done.context.messages)


@pytest.mark.parametrize(("message", "tries"), [("prompt is too long", 4), ("invalid x-api-key", 1)])
def test_the_providers_error_surfaces_when_nothing_helps(memory, message, tries):
    sizes = []

    def create(**request):
        sizes.append(rules.tokens(request))
        raise RuntimeError(message)

    session = memory.session("worker")
    talk.work(session, 20, budget=8000)
    with pytest.raises(RuntimeError, match=message):
        session.call(create)
    assert len(sizes) == tries
    assert sizes == sorted(sizes, reverse=True)


@every_format
def test_a_cut_off_reply_gets_a_higher_limit_and_is_then_resumed(memory, format):
    session = memory.session("writer", format=format)
    with Provider(lambda _, n: Say(f"Piece {n}.", cut_off=n < 2)) as provider:
        done = session.call(creator(format, provider), GO, model=MODELS[format], max_output=500)
    limits = [next(value for key, value in request.items() if key.startswith("max_")) for request in provider.requests]
    assert limits == [500, 2000, 2000]
    assert "cut off" in rules.text(done.context.messages[-1])
    assert len(done.earlier) == 1
    assert [n for n in range(3) if f"Piece {n}." in rules.text(session.messages())] == [1, 2]
    assert session.assemble([talk.user("Thanks.")]).report.max_output == 500


def test_a_reply_is_resumed_three_times_at_most(memory):
    with Provider(lambda _, n: Say(f"Piece {n}.", cut_off=True)) as provider, pytest.raises(ReplyCutOff) as failure:
        memory.session("writer").call(creator("openai", provider), GO, model="gpt-4o")
    assert len(failure.value.replies) == 4
