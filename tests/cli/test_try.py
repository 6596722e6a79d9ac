import json
import os
import re

import pytest

import rules
import talk
from servers import tercet

FORMATS = ("openai", "responses", "anthropic")


def conversation(format, rounds=12):
    worked = [message for n in range(rounds) for message in talk.round(format, n, talk.prose(300, n))]
    return [talk.user("Survey the café 你好"), *worked, talk.assistant("Done.")]


def lines(values, end="\n"):
    return "".join(json.dumps(value, ensure_ascii=False) + end for value in values)


@pytest.fixture
def attempt(run, tmp_path):
    def replay(content, *flags, code=0):
        (tmp_path / "run.json").write_bytes(content.encode() if isinstance(content, str) else content)
        printed = run("try", tmp_path / "run.json", "--budget", 2000, "--json", *flags, code=code)
        return printed if code else json.loads(printed)

    return replay


@pytest.mark.parametrize("format", FORMATS)
def test_every_call_fits_and_the_tokens_add_up(attempt, format):
    saved = json.dumps({"messages": [talk.system("Be brief."), *conversation(format)], "tools": [talk.tool("fetch")]})
    result = attempt(saved)
    calls = result["calls"]
    assert (result["format"], len(calls)) == (format, 13)
    assert max(call["tokens"] for call in calls) <= 2000 < calls[-1]["whole_tokens"]
    assert sum(result["spent"].values()) == sum(call["whole_tokens"] for call in calls)
    assert next(iter(result["spent"])) == "results of fetch"
    rules.check(format, result["last_request"])
    # Where nothing is cut, no saving is claimed.
    roomy = attempt(saved, "--budget", 1_000_000)["calls"]
    assert [call["tokens"] for call in roomy] == pytest.approx([call["whole_tokens"] for call in roomy], rel=0.01)


def test_the_way_a_file_was_saved_does_not_matter(attempt):
    messages = conversation("openai", 3)
    clean = attempt(json.dumps(messages))
    for variant in (
        json.dumps({"messages": messages}, indent=2, ensure_ascii=False).encode("utf-8-sig"),
        lines(messages, "\r\n\r\n").encode("utf-16"),
        lines(messages).rstrip(),
        lines([{"messages": messages, "tools": None}]),
    ):
        assert attempt(variant) == clean
    assert attempt(lines([{"messages": messages[:1]}, {"messages": messages}]), "--conversation", 2) == clean


@pytest.mark.parametrize("rounds", [7, 60])
def test_the_headline_is_the_cost_with_caching(attempt, run, tmp_path, rounds):
    result = attempt(json.dumps(conversation("openai", rounds)))
    calls = result["calls"]
    assert sum(call["tokens"] for call in calls) < sum(call["whole_tokens"] for call in calls)
    cost = sum(0.1 * call["reused_tokens"] + 1.25 * (call["tokens"] - call["reused_tokens"]) for call in calls)
    whole = 1.25 * calls[-1]["whole_tokens"] + 0.1 * sum(call["whole_tokens"] for call in calls[:-1])
    headline = run("try", tmp_path / "run.json", "--budget", 2000).splitlines()[0]
    verdict, percent = re.search(r"(saved|added) (\d+)%", headline).groups()
    assert int(percent) * (1 if verdict == "saved" else -1) == pytest.approx(100 * (1 - cost / whole), abs=0.6)


@pytest.mark.parametrize("tools_as_an_item", [False, True])
def test_a_codex_log(attempt, tools_as_an_item):
    def line(type, /, **payload):
        return {"timestamp": "2027-01-04T09:00:00Z", "type": type, "payload": payload}

    def said(role, text):
        content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text}]
        return line("response_item", type="message", role=role, content=content, internal_chat_metadata={"turn": 1})

    tools = [{"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec"}]}]
    leading = [line("response_item", type="additional_tools", tools=tools), said("developer", "You are Codex.")]
    log = [
        line("session_meta", id="s", base_instructions={"text": "You are Codex."}),
        *(leading if tools_as_an_item else []),
        said("user", "List the files"),
        line("event_msg", type="user_message", message="List the files"),
        line("turn_context", model="gpt-5.6"),
        line("response_item", type="ghost_snapshot", ghost_commit={}),
        line("response_item", type="reasoning", summary=[], content=None, encrypted_content="c2VhbGVk"),
        line("response_item", type="custom_tool_call", call_id="c", name="exec", input="ls"),
        line("response_item", type="custom_tool_call_output", call_id="c", output="main.py"),
        line("compacted", message="Its own summary", replacement_history=[]),
        said("assistant", "One file."),
    ]
    result = attempt(lines(log))
    request = result["last_request"]
    assert (result["format"], len(result["calls"]), request["instructions"]) == ("responses", 2, "You are Codex.")
    assert [item["type"] for item in request["input"]] == [
        "message",
        "reasoning",
        "custom_tool_call",
        "custom_tool_call_output",
    ]
    assert request.get("tools") == (tools if tools_as_an_item else None)
    assert "internal" not in json.dumps(request)


def test_a_claude_code_log(attempt):
    def entry(uuid, role, content, id=None, **more):
        message = {"role": role, "content": content, **({"id": id, "usage": {"input_tokens": 9}} if id else {})}
        return {"type": role, "uuid": uuid, "sessionId": "s", "message": message, **more}

    uses = [{"type": "tool_use", "id": f"toolu_{n}", "name": "Read", "input": {"n": n}} for n in (1, 2)]
    results = [{"type": "tool_result", "tool_use_id": f"toolu_{n}", "content": f"file {n}"} for n in (1, 2)]
    log = [
        {"type": "summary", "summary": "A title", "leafUuid": "5"},
        entry("1", "user", "Read both"),
        entry("2", "assistant", uses[:1], "msg_1"),
        entry("3", "user", results[:1]),
        entry("4", "assistant", uses[1:], "msg_1"),
        entry("4", "assistant", uses[1:], "msg_1"),
        entry("x", "user", "A subagent's prompt", isSidechain=True),
        entry("5", "user", results[1:]),
        {"type": "system", "subtype": "compact_boundary", "sessionId": "s"},
        entry("6", "user", "Its own summary", isCompactSummary=True),
        entry("7", "assistant", [{"type": "text", "text": "Done."}], "msg_2"),
    ]
    result = attempt(lines(log))
    assert (result["format"], len(result["calls"])) == ("anthropic", 2)
    assert rules.merged(result["last_request"]["messages"])[1:] == [("assistant", uses), ("user", results)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no messages"),
        ('{"role": "user", "content": "Hi"}\n{"role": "assi', "line 2"),
        ('[{"role": "user", "content": "café"}]'.encode("cp1252"), "UTF-8"),
        ("[" * 100_000, "nested"),
        ('{"name": "package"}', 'no "role"'),
        ('[{"role": "user", "content": "Hi"}, {"role": "robot", "content": "Hi"}]', "Message 2"),
        ('[{"role": "user", "content": "Hi", "score": NaN}]', "Message 1"),
        ('[{"role": "system", "content": "Hi"}]', "no model call"),
        (lines([{"messages": [talk.user("Hi")]}] * 2), "--conversation"),
        (json.dumps([talk.system(talk.prose(3000)), talk.user("Hi")]), "needs a --budget of"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(attempt, content, cause):
    assert cause in attempt(content, code=1)


def test_it_needs_no_server_or_model_and_keeps_nothing(tmp_path):
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "HF_HOME", "TMPDIR"), str(tmp_path))
    saved = json.dumps(conversation("openai"))
    result = tercet("try", "-", "--budget", 2000, input=saved, env=os.environ | places, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "results of fetch" in result.stdout
    assert result.stdout.startswith("With caching, Tercet would have ")
    assert list(tmp_path.iterdir()) == []
