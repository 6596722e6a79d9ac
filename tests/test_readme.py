"""Runs the examples of the README and the tutorial that call a model, and checks the context that the README shows."""

import json
import re
import runpy
from pathlib import Path

import pytest

import rules
import talk
from provider import Provider, Say
from servers import tercet

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def requests_of(server, token, monkeypatch):
    """Runs code against a model that answers as `script` says, and gives the requests that the model got."""

    def run(code, script, **names):
        with Provider(script) as provider:
            monkeypatch.setenv("TERCET_ADDRESS", server.address)
            monkeypatch.setenv("TERCET_TOKEN", token)
            monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
            monkeypatch.setenv("OPENAI_API_KEY", "unused")
            exec(code, names)
        return provider.requests

    return run


def test_the_readmes_loop_runs_an_agent_to_its_end(requests_of):
    requests = requests_of(
        blocks("README.md", "py")[0],
        lambda _, n: Say("Done.") if n == 3 else Say("", [("fetch", {"page": n})]),
        tools=[talk.tool("fetch")],
        run=lambda call: talk.results("openai", (call.id, "ok"))[0],
    )
    assert len(requests) == 4
    assert all("Never touch production" in request["messages"][0]["content"] for request in requests)


def test_the_readmes_framework_example_goes_through_tercet(requests_of):
    [request] = requests_of(blocks("README.md", "py")[1], lambda *_: Say("Done."))
    assert "tercet_read" in json.dumps(request["tools"])


def test_the_tutorials_last_step_answers_the_models_calls(requests_of):
    requests = requests_of(
        "\n".join(blocks("docs/tutorial.md", "(?:python|py)")),
        lambda _, n: Say("Half up.") if n else Say("", [("tercet_search", {"query": "rounded"})]),
    )
    assert "Where is tax rounded?" in requests[1]["messages"][-1]["content"]


def test_the_context_in_the_readme_keeps_the_rule_and_the_failure(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples/saved_run.py"))
    (tmp_path / "run.json").write_text(capsys.readouterr().out)
    sent = rules.text(json.loads(tercet("try", tmp_path / "run.json", "--budget", "500", "--request").stdout))
    for kept in ('m35: "Do not edit anything under vendor/."', "m13 bash(pytest -v tests/billing) FAILED", "19.99 !="):
        assert kept in sent
        assert kept in blocks("README.md", "text")[1]
