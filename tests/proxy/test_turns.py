"""A request through the proxy is a turn: within its budget, valid, on record, and with Tercet's tools."""

import itertools
import json
import re

import anthropic
import openai
import pytest

import rules
import talk
from provider import Refusal, Say
from servers import Proxy, eventually
from tercet_server.transport.proxy.exchange import MAX_LOOKUPS

every_way = pytest.mark.parametrize(("format", "stream"), list(itertools.product(talk.FORMATS, (False, True))))
ERRORS = (openai.APIError, anthropic.APIError)


def in_turn(*answers):
    """A script that gives these answers in order. A function among them is given the request."""
    remaining = iter(answers)
    return lambda received: answer(received) if callable(answer := next(remaining)) else answer


def fetch(page):
    return Say("", [("fetch", {"page": page})])


def extends(after, before):
    return after.messages[: len(before.messages)] == before.messages


@every_way
def test_a_long_run_stays_within_its_budget_and_is_on_record(agent, upstream, operator, format, stream):
    upstream.script = lambda _: fetch(len(upstream.received))
    worker = agent(format, stream=stream, headers={"X-Tercet-Budget": "6000"})
    for step in range(24):
        worker.say(*([] if step else ["Find order ORD-7."]), result=lambda _: talk.prose(400, step))  # noqa: B023

    sent = upstream.received
    assert max(rules.tokens(request.json) for request in sent) <= 6000 < rules.tokens(worker.request())
    assert all("Find order ORD-7." in request.text for request in sent)
    [session] = operator.find_sessions(limit=1)
    contexts = operator.find_contexts(session=session.id)
    assert [operator.replay(context.id).request_json.encode() for context in contexts] == [r.body for r in sent]
    assert {context.rewrite for context in contexts[1:]} == {"", "compaction"}
    assert [extends(b, a) for a, b in itertools.pairwise(sent)] == [not context.rewrite for context in contexts[1:]]
    assert operator.verify(session.id).ok


@pytest.mark.parametrize("format", talk.FORMATS)
def test_what_tercet_does_not_own_passes_through(agent, upstream, operator, format):
    own = {"top_p": 0.5, "brand_new": {"a": [1, None], "b": False}, "stop_words": None}
    worker = agent(format, headers={"anthropic-beta": "one,two", "X-Tercet-Subject": "ann"})
    worker.ask([talk.user("Hi")], extra_body=own, extra_query={"beta": "true"})

    [received] = upstream.received
    sent, given = received.json, worker.request([talk.user("Hi")]) | own
    written = {"messages", "input", "system", "instructions", "tools", "cache_control"}
    assert {key: sent[key] for key in sent.keys() - written} == {key: given[key] for key in given.keys() - written}
    assert received.path.endswith("?beta=true")
    assert received.headers["anthropic-beta"] == "one,two"
    assert worker.key in received.headers.get("x-api-key", received.headers.get("authorization"))
    assert not [name for name in received.headers if "tercet" in name]
    assert operator.replay(worker.response_headers["x-tercet-context"]).request == sent
    assert operator.find_sessions(limit=1)[0].subject == "ann"


@every_way
def test_the_model_opens_a_ref_and_the_client_never_sees_it(agent, upstream, format, stream):
    upstream.script = in_turn(
        fetch(1),
        Say("Let me look.", [("tercet_search", {"query": "ORD-48213"})]),
        Say("", [("tercet_read", {"ref": "m5", "phrase": "ORD-48213"})]),
        Say("Found it.", [("fetch", {"page": 2})]),
        Say("Done."),
    )
    worker = agent(format, stream=stream, headers={"X-Tercet-Budget": "9000"})
    page = f"{talk.prose(3000)}\nthe key of ORD-48213 is quince\n{talk.prose(3000, 1)}"
    worker.say("Go", result=lambda _: page)
    reply = worker.say()
    shown = json.dumps([reply, [event.model_dump(warnings=False) for event in worker.events]], default=str)
    assert "tercet_" not in shown
    assert shown.index("Let me look.") < shown.index("Found it.")
    assert "is quince" in rules.text(upstream.received[2].messages[-1])
    counted = reply["usage"].get("prompt_tokens") or reply["usage"]["input_tokens"]
    assert counted + (reply["usage"].get("cache_read_input_tokens") or 0) == rules.tokens(upstream.received[3].json)

    worker.say()
    assert all(extends(b, a) for a, b in itertools.pairwise(upstream.received))
    assert len({json.dumps(request.json["tools"]) for request in upstream.received}) == 1


@every_way
def test_a_reply_may_call_both_kinds_of_tool(agent, upstream, format, stream):
    calls = [("tercet_search", {"query": "quince"}), ("fetch", {"page": 1})]
    upstream.script = in_turn(Say("", calls), Say("Done."))
    worker = agent(format, stream=stream)
    assert "tercet_" not in json.dumps(worker.say("The word is quince.", result=lambda _: "The page."))
    worker.say()
    answers = rules.text(upstream.received[1].messages[len(upstream.received[0].messages) :])
    assert ("The page." in answers, "The word is quince." in answers) == (True, True)


@every_way
def test_a_model_that_never_stops_looking_is_stopped(agent, upstream, format, stream):
    upstream.script = lambda _: Say("Looking.", [("tercet_search", {"query": "x"})])
    reply = json.dumps(agent(format, stream=stream).say("Go"))
    assert len(upstream.received) == MAX_LOOKUPS
    assert "Stop looking" in upstream.received[-1].text
    assert not [word for word in ("tercet_", '"tool_use"', '"finish_reason": "tool_calls"') if word in reply]


@every_way
def test_an_overflow_is_mended_before_the_client_hears_anything(agent, upstream, format, stream):
    upstream.window = 4000
    worker = agent(format, stream=stream)
    rounds = [message for n in range(20) for message in talk.round(format, n, talk.prose(300, n), text="Next.")]
    assert "Fine." in json.dumps(worker.ask([talk.user("Go"), *rounds], extra_body={"temperature": 0.25}))
    assert [rules.tokens(request.json) > 4000 for request in upstream.received] == [True, False]
    assert upstream.received[1].json["temperature"] == 0.25


@every_way
def test_an_error_after_a_hidden_call_reaches_the_client(agent, upstream, format, stream):
    def refuse(_):
        raise Refusal("Slow down, please.", 429)

    upstream.script = in_turn(Say("Looking.", [("tercet_search", {"query": "x"})]), refuse, Say("Done."))
    worker = agent(format, stream=stream)
    # OpenAI's SDK gives a failed response as an event, and then finds that no completed one came.
    with pytest.raises((*ERRORS, RuntimeError)) as raised:
        worker.say("Go")
    assert "Slow down, please." in f"{raised.value} {worker.events}"
    assert "Done." in json.dumps(worker.say())
    assert upstream.received[2].messages == upstream.received[0].messages


@pytest.mark.parametrize("stream", [False, True])
def test_a_hidden_call_that_cannot_be_answered_is_an_error_and_not_a_last_word(agent, upstream, operator, stream):
    def erase_and_look(_):
        operator.erase(session=operator.find_sessions(limit=1)[0].id)
        return Say("Looking.", [("tercet_search", {"query": "x"})])

    upstream.script = in_turn(erase_and_look, Say("Done."))
    worker = agent(stream=stream)
    with pytest.raises(openai.APIError, match="Try again"):
        worker.say("Go")
    assert "Done." in json.dumps(worker.say())


@every_way
def test_a_tool_that_had_to_be_renamed_keeps_its_name_for_the_client(agent, upstream, format, stream):
    upstream.script = lambda received: Say("", [(re.search(r'"(files\w+)"', received.body.decode())[1], {})])
    worker = agent(format, stream=stream)
    worker.tools = json.loads(json.dumps(worker.tools).replace("fetch", "files.read"))
    assert '"files.read"' in json.dumps(worker.say("Go"))
    worker.say()
    assert extends(upstream.received[1], upstream.received[0])
    assert b"files.read" not in upstream.received[1].body


@pytest.mark.parametrize(("format", "stream"), [("openai", False), ("anthropic", True), ("responses", True)])
def test_the_conversations_own_model_writes_the_summary(agent, upstream, tmp_path, format, stream):
    def script(received):
        if "summar" not in rules.text(received.messages[-1]).lower():
            turns.append(received)
            return fetch(len(turns))
        asked.append(received)
        return Say("The agent went through many pages in search of ORD-7.")

    upstream.script, turns, asked = script, [], []
    with Proxy(tmp_path, upstream.url, "--summarise", "--budget", 6000) as proxy, proxy.operator() as operator:
        worker = agent(format, url=proxy.url, stream=stream)
        worker.say("Find order ORD-7.")
        while "tercet-summary" not in turns[-1].text:
            worker.say(result=lambda _: talk.prose(200, len(turns)))
            if operator.replay(
                operator.find_contexts(session=operator.find_sessions()[0].id)[-1].id
            ).report.nearly_full:
                eventually(lambda: proxy.metric('tercet_calls_total{rpc="SubmitSummary",status="OK"}'))
    [request] = asked
    assert any(extends(request, turn) for turn in turns[1:])
    assert worker.key in str(request.headers)
    assert "went through many pages" in turns[-1].text
    assert "went through many pages" not in json.dumps(worker.history)


def test_a_plain_chat_gets_tools_only_once_there_is_a_ref(agent, upstream):
    worker = agent(tools=False, headers={"X-Tercet-Budget": "2500"})
    for n in range(12):
        worker.say(talk.prose(300, n))
    assert upstream.received[0].json == worker.request(worker.history[:1])
    with_tools = ["tools" in request.json for request in upstream.received]
    assert with_tools == sorted(with_tools) == ["tercet-summary" in request.text for request in upstream.received]
    assert with_tools[-1]


def test_a_client_that_declares_tercets_tools_answers_them_itself(agent, upstream):
    upstream.script = in_turn(Say("", [("tercet_read", {"ref": "m1"})]))
    worker = agent()
    worker.tools = [{"type": "function", "function": {"name": "tercet_read"}}]
    assert "tercet_read" in json.dumps(worker.say("Go"))
    assert upstream.received[0].json["tools"] == worker.tools


def test_headers_pin_a_task_whose_tools_the_model_can_use(agent, upstream, operator):
    task = operator.create_task("Move billing", constraints=["Never touch production"])
    upstream.script = in_turn(Say("", [("tercet_set_fact", {"key": "rows", "value": "48213"})]), Say("Done."))
    agent(headers={"X-Tercet-Task": task.id}).say("Go")
    assert "Never touch production" in upstream.received[0].messages[0]["content"]
    assert task.state().fact("rows") == "48213"


def test_the_default_budget_leaves_the_clients_prompt_and_the_users_document_whole(agent, upstream, operator):
    worker = agent()
    worker.say("Hello")
    worker.system, document = talk.prose(10_000), talk.prose(25_000, 1)
    worker.say(document)
    assert upstream.received[1].messages[-1]["content"] == document
    small, large = (c.limit for c in operator.find_contexts(session=worker.response_headers["x-tercet-session"]))
    assert (small, 85_000 <= large < 90_000) == (50_000, True)


def test_claude_codes_layout_is_kept(agent, upstream, operator):
    worker = agent("anthropic", headers={"X-Tercet-Budget": "5000"})
    environment = {"role": "system", "content": "The folder is /srv/billing.", "output_config": {"effort": "low"}}
    upstream.script = lambda _: fetch(len(upstream.received))
    for step in range(14):
        leading = [f"x-anthropic-billing-header: cch={step};", "You are Claude Code."]
        worker.system = [{"type": "text", "text": text} for text in (*leading, "Work with care.")]
        new = [{"role": "system", "content": f"Reminder {step}."}] if step else ["Go", environment]
        worker.say(*new, result=lambda _: talk.prose(300, len(upstream.received)))
        sent = upstream.received[-1]
        assert [block["text"] for block in sent.json["system"]] == [*leading, "Work with care."]
        assert environment in sent.messages
        assert sent.messages[-1] == new[-1]
    assert 0 < sum(not extends(b, a) for a, b in itertools.pairwise(upstream.received)) < 6
    check_the_audit(operator, upstream, "The folder is /srv/billing.")


def test_codexs_layout_is_kept(web, upstream, operator):
    tools = [{"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec"}]}]
    items = [
        {"type": "additional_tools", "role": "developer", "tools": tools},
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "You are Codex."}]},
        talk.user("Go"),
        {"type": "compaction", "encrypted_content": "c2VhbGVk"},
        {"type": "configuration_update", "reasoning": {"effort": "low"}},
    ]
    rounds = [message for n in range(20) for message in talk.round("responses", n, talk.prose(300, n), text="Next.")]
    for given in (items, items + rounds):
        request = {"model": "gpt-6", "input": given, "store": False}
        web.post("/v1/responses", json=request, headers={"X-Tercet-Budget": "4000"}).raise_for_status()
        sent = upstream.received[-1].json
        assert sent.keys() == request.keys()
        assert [tool["name"] for tool in sent["input"][0]["tools"]] == ["functions", "tercet_read", "tercet_search"]
        assert [item for item in sent["input"] if item in items] == items[1:]
    assert "tercet-summary" in upstream.received[-1].text
    check_the_audit(operator, upstream, "You are Codex.")


def check_the_audit(operator, upstream, phrase):
    [session] = operator.find_sessions(limit=1)
    context = operator.find_contexts(session=session.id)[-1]
    assert operator.replay(context.id).request_json.encode() == upstream.received[-1].body
    parts = operator.explain(context.id).parts
    assert any(phrase in part.text for part in parts)
    assert "tercet_read" in next(part.text for part in parts if part.kind == "tools")
    assert all(entry.text != "[damaged]" for entry in operator.transcript(session.id))
    assert operator.verify(session.id).ok
