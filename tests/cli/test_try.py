import json
import os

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
    assert "% fewer tokens" in result.stdout
    assert list(tmp_path.iterdir()) == []
