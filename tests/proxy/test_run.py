"""`tercet run`, with a plain program and with real coding agents."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from servers import tercet
from tercet.defaults import DEFAULT_PROXY_PORT, PROXY_HISTORY_TOKENS
from tercet_server.transport.proxy.agents import Launch

PROGRAM = """
import sys, anthropic, openai
messages = [{"role": "user", "content": "Hi"}]
print(openai.OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message.content)
print(anthropic.Anthropic().messages.create(model="m", messages=messages, max_tokens=9).content[-1].text)
sys.exit(int(sys.argv[-1]))
"""
# What only `tercet[server]` installs.
HEAVY = "torch sentence_transformers transformers chromadb onnx onnxruntime sentencepiece psycopg"


@pytest.mark.parametrize("by_flag", [False, True])
def test_a_program_that_reads_the_usual_variables(upstream, tmp_path, by_flag):
    env = os.environ | {"OPENAI_API_KEY": "sk-one", "ANTHROPIC_API_KEY": "sk-two", "TERCET_DATA": str(tmp_path)}
    env |= {} if by_flag else {"OPENAI_BASE_URL": f"{upstream.url}/v1", "ANTHROPIC_BASE_URL": f"{upstream.url}/a"}
    flags = ["--upstream", upstream.url] if by_flag else []
    without_the_servers_packages = f"import sys; sys.modules.update(dict.fromkeys({HEAVY.split()}))"
    start = [sys.executable, "-c", f"{without_the_servers_packages}; from tercet.cli import main; main()"]
    command = [*start, "run", *flags, "--", sys.executable, "-c", PROGRAM, "--budget", "7"]
    ran = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert (ran.returncode, ran.stdout) == (7, "Fine.\nFine.\n"), ran.stderr
    [line] = ran.stderr.splitlines()
    assert "2 requests" in line
    paths = ["/v1/chat/completions", "/v1/messages" if by_flag else "/a/v1/messages"]
    assert [received.path for received in upstream.received] == paths


def test_the_docs_example(proxy, upstream, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/proxy.md").read_text()
    [example], names = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE), {}
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    exec(example.replace(f"http://127.0.0.1:{DEFAULT_PROXY_PORT}", proxy.url), names)
    names["client"].close()
    assert names["reply"].choices[0].message.content == "Fine."
    assert f"{PROXY_HISTORY_TOKENS:,} tokens on top" in page


def test_a_command_that_is_missing_or_calls_no_model(tmp_path):
    missing = tercet("run", "--data", tmp_path, "--", "no-such-program")
    assert (missing.returncode, "no-such-program cannot be run" in missing.stderr) == (1, True)
    assert tercet("run", "--data", tmp_path, "true").stderr == "No conversation went through Tercet.\n"


def test_each_of_codexs_providers_keeps_its_own_host(tmp_path):
    settings = '[model_providers.office]\nbase_url = "https://llm.office.example/openai"\n'
    (tmp_path / "config.toml").write_text(settings)
    launch = Launch(["/bin/codex", "exec", "Go"], {"CODEX_HOME": str(tmp_path)}, None)
    command, routes = launch.command("http://proxy"), {f"http://proxy{route.prefix}": route for route in launch.routes}
    given = {key: routes[json.loads(url)] for key, _, url in (word.partition("=") for word in command[2:-2:2])}
    assert str(given["model_providers.office.base_url"].upstream.url) == "https://llm.office.example/openai"
    assert str(given["openai_base_url"].upstream.url) == "https://api.openai.com/v1"
    assert given["openai_base_url"].by_header["chatgpt-account-id"].url.host == "chatgpt.com"
    assert (command[-2:], (tmp_path / "config.toml").read_text()) == (["exec", "Go"], settings)


@pytest.mark.parametrize("agent", ["codex", "opencode"])
def test_a_real_agent_finishes_a_long_job(agent):
    if missing := [program for program in (agent, "unshare", "ip") if not shutil.which(program)]:
        pytest.skip(f"{' and '.join(missing)} not on PATH")
    job = [sys.executable, Path(__file__).with_name("job.py"), shutil.which(agent)]
    ran = subprocess.run(["unshare", "--net", "--map-root-user", *job], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
