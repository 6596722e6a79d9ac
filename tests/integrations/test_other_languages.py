"""Runs the examples in docs/other-languages.md."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import rules
from provider import Provider, Say

PAGE = (Path(__file__).parents[2] / "docs/other-languages.md").read_text()
CURL, FETCH, GRPCURL = re.findall(r"^```(?:sh|js)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} not on PATH")


@pytest.fixture
def execute(server, token, tmp_path):
    def run(*command, model_url=""):
        env = {"TERCET_ADDRESS": server.address, "TERCET_URL": server.http_url, "TERCET_TOKEN": token}
        env |= {"OPENAI_BASE_URL": f"{model_url}/v1", "OPENAI_API_KEY": "unused", "PATH": os.environ["PATH"]}
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@needs("curl", "jq")
def test_the_loop_with_curl(execute, memory, tmp_path):
    with Provider(lambda *_: Say("Version 15.")) as provider:
        execute("bash", "-euo", "pipefail", "-c", CURL, model_url=provider.url)
    [request] = provider.requests
    assert "Never touch production" in rules.text(request)
    assert "Billing runs PostgreSQL 15" in rules.text(request)
    assert memory.replay(json.loads((tmp_path / "context.json").read_text())["context"]["id"]).request == request
    assert memory.session(memory.find_sessions()[0].name).messages()[-1]["content"] == "Version 15."


@needs("node")
def test_the_loop_with_fetch(execute, tmp_path):
    (tmp_path / "agent.mjs").write_text(FETCH)
    with Provider(lambda _, n: Say("Done.") if n == 2 else Say("", [("list_tables", {})])) as provider:
        assert execute("node", "agent.mjs", model_url=provider.url) == "Done.\n"
    assert [message["role"] for message in provider.requests[-1]["messages"]].count("tool") == 2
    assert "Never touch production" in rules.text(provider.requests[-1])


@needs("grpcurl", "jq")
def test_a_turn_with_grpcurl(execute, tmp_path):
    execute("bash", "-euo", "pipefail", "-c", GRPCURL)
    request = json.loads((tmp_path / "request.json").read_text())
    assert request["messages"] == [{"role": "user", "content": "Which PostgreSQL does billing run?"}]
