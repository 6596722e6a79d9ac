"""Has a real coding agent do a scripted job through `tercet run`, against a local provider that enforces the rules.

    unshare --net --map-root-user python tests/proxy/job.py PATH_OF_claude_OR_codex_OR_opencode

The agent gets a dummy key, an empty home and a clean environment. `unshare` leaves it no network but loopback.
"""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
import rules
import talk
from provider import Refusal, Say
from upstream import Upstream

ROUNDS = 64
BUDGET = 32_000  # The agents' own prompts and tools take about a third of it.
JOB, SUBAGENT_JOB = "Read every page, and report the key of ORD-48213.", "Count the lines of page-0.txt."
KEY = "quince"


class Model:
    """Reads a page in each round and hands one job to a subagent. At the end it looks up what compaction took out."""

    def __init__(self, agent):
        self.agent, self.upstream, self._lock = agent, Upstream(self.answer), threading.Lock()
        self.main, self.subagent, self.side = [], [], []
        self._steps = self._main_steps()
        next(self._steps)

    def answer(self, received):
        with self._lock:
            opening = rules.text(received.messages[:8])
            if '"tercet_read"' not in received.body.decode():
                self.side.append(received)
                say = Say("A title")
            elif JOB in opening:
                self.main.append(received)
                try:
                    say = self._steps.send(received)
                except Exception as error:  # A refusal ends the job at once, where a crash would be retried.
                    raise Refusal(f"The script cannot go on: {error!r}\n{received.text[-1000:]}") from None
            else:
                self.subagent.append(received)
                say = self._shell("wc -l page-0.txt") if len(self.subagent) == 1 else Say("The subagent has counted.")
            return self._in_agents_dialect(self.upstream.reply(received, say))

    def _main_steps(self):
        received = yield
        for page in range(ROUNDS):
            received = yield self._shell(f"cat page-{page}.txt")
            if page == 10:
                for call in self._delegation():
                    received = yield Say("", [call])
        received = yield Say("I will look for that page.", [("tercet_search", {"query": "ORD-48213"})])
        hits = re.split(r"\n- (?=m\d)", rules.text(received.messages[-1]))
        ref = next(hit.partition(":")[0] for hit in hits if "ORD-48213 is the order" in hit)
        received = yield Say("", [("tercet_read", {"ref": ref})])
        assert talk.prose(500, 3) in rules.text(received.messages[-2:]), "The ref did not open the whole page."
        [key] = set(re.findall(r"whose key is (\w+)", rules.text(received.messages[-2:])))
        yield self._shell(f"echo {key} > answer.txt")
        while True:
            yield Say(f"The key is {key}.")

    def _shell(self, command):
        call = {
            "claude": ("Bash", {"command": command}),
            "codex": ("exec", f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)"),
            "opencode": ("bash", {"command": command, "description": "Runs a command"}),
        }
        return Say("Next.", [call[self.agent]])

    def _delegation(self):
        given = {"description": "Count lines", "prompt": SUBAGENT_JOB}
        return {
            "claude": [("Agent", given | {"subagent_type": "general-purpose"})],
            "codex": [
                ("spawn_agent", {"task_name": "count", "message": SUBAGENT_JOB, "fork_turns": "none"}),
                ("wait_agent", {}),
            ],
            "opencode": [("task", given | {"subagent_type": "general"})],
        }[self.agent]

    def _in_agents_dialect(self, reply):
        for item in reply.get("output", ()):
            if item.get("name") == "exec":
                item.update(type="custom_tool_call", input=json.loads(item.pop("arguments")), id=f"ct{item['id']}")
            elif item.get("name", "").endswith("_agent"):
                item["namespace"] = "collaboration"
        return reply


def setup(agent, home, url):
    """The agent's arguments, and the settings that point it at the provider as a user's own would."""
    if agent == "claude":
        variables = {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": url}
        return ["-p", JOB, "--allowedTools", "Bash,Agent"], variables
    if agent == "codex":
        file, arguments = (
            home / ".codex/config.toml",
            ["exec", "--skip-git-repo-check", "-s", "danger-full-access", JOB],
        )
        text = f'openai_base_url = "{url}/v1"\n'
    else:
        file, arguments = home / ".config/opencode/opencode.json", ["run", "--model", "local/coder", JOB]
        options = {"baseURL": f"{url}/v1", "apiKey": "dummy"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"coder": {}}}
        text = json.dumps({"$schema": "https://opencode.ai/config.json", "provider": {"local": provider}})
    file.parent.mkdir(parents=True)
    file.write_text(text)
    return arguments, {"CODEX_API_KEY": "dummy"}


def main(program):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this under `unshare --net`."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    agent = Path(program).name
    model = Model(agent)
    with tempfile.TemporaryDirectory() as scratch, model.upstream as upstream:
        home, work = Path(scratch, "home"), Path(scratch, "work")
        home.mkdir()
        work.mkdir()
        for page in range(ROUNDS):
            middle = f"\nORD-48213 is the order\n{talk.prose(200)}\nwhose key is {KEY}\n"
            (work / f"page-{page}.txt").write_text(talk.prose(500, page) + middle * (page == 3) + talk.prose(500))
        arguments, variables = setup(agent, home, upstream.url)
        variables |= {"HOME": str(home), "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"}
        variables |= {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
        command = [sys.executable, "-m", "tercet", "run", "--budget", str(BUDGET), "--", program, *arguments]
        ran = subprocess.run(command, cwd=work, env=variables, input="", capture_output=True, text=True, timeout=600)
        log = (home / ".tercet/proxy.log").read_text()
        answer = (work / "answer.txt").read_text().strip() if (work / "answer.txt").exists() else None

    pairs = list(itertools.pairwise(model.main))
    rewrites = sum(after.messages[: len(before.messages)] != before.messages for before, after in pairs)
    largest = max((rules.tokens(received.json) for received in model.main), default=0)
    figures = f"{len(model.main)} requests, {len(model.subagent)} by a subagent, {len(model.side)} on the side"
    print(f"{agent}: {figures}, {rewrites} compactions, at most {largest:,} tokens.\n{ran.stderr.splitlines()[-1]}")
    checks = {
        "it ends well": ran.returncode == 0,
        "it found the key through a ref": answer == KEY and KEY in ran.stdout,
        "every request was valid": not upstream.faults,
        "every request fitted": largest <= BUDGET,
        "it ran every round": len(model.main) > ROUNDS,
        "it compacted several times, and else kept its prefix": 3 <= rewrites <= 12,
        "the subagent ran": len(model.subagent) >= 2
        and "The subagent has counted." in "".join(r.text for r in model.main),
        "the agent saw no hidden call": "tercet_" not in ran.stdout + ran.stderr,
        "Tercet never failed": "forwarded unchanged" not in log and "Tercet failed" not in ran.stderr,
    }
    if failed := [name for name, holds in checks.items() if not holds]:
        sys.exit(
            f"Not true: {'; '.join(failed)}.\n{upstream.faults}\n{log}\n{ran.stdout[-1500:]}\n{ran.stderr[-1500:]}"
        )


if __name__ == "__main__":
    main(sys.argv[1])
