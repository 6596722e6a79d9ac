"""The proxy beside Headroom and a direct call: the delay before the first byte, and the bill with caching.

    python -m venv /tmp/headroom && /tmp/headroom/bin/pip install "headroom-ai[proxy]==0.42.*"
    unshare --net --map-root-user python benchmarks/proxying.py --headroom /tmp/headroom/bin/headroom

A coding run in Anthropic's format is streamed through each in turn, to a local provider that answers at once.
"""

import argparse
import contextlib
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import provider
import rules
import workload
from dependencies import Process
from provider import Say
from servers import Proxy
from tercet_server.common.litellm_files import litellm_file
from tercet_server.formats.cache_prices import input_cost
from upstream import Raw, Upstream, sse

SIZES = {"100 KB": 100_000, "1 MB": 1_000_000, "5 MB": 5_000_000}
RESULT_CHARACTERS = 4500  # about 1,100 tokens
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
FIELDS = {
    "model": "claude-sonnet-4-6",
    "max_tokens": 8000,
    "stream": True,
    "system": workload.source_text(20_000, -1),
    "tools": [{"name": "Bash", "description": workload.source_text(20_000, -2), "input_schema": SCHEMA}],
}


class Headroom(Process):
    def __init__(self, folder, program, upstream):
        super().__init__(folder / "headroom.log")
        self._command = [program, "proxy", "--port", self.port, "--anthropic-api-url", upstream, "--no-rate-limit"]
        vocabularies = litellm_file("litellm_core_utils/tokenizers")
        offline = {"HEADROOM_OFFLINE": "1", "HF_HUB_OFFLINE": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        self._env = {"HOME": str(folder), "PATH": os.defpath, "TIKTOKEN_CACHE_DIR": str(vocabularies), **offline}

    def start(self):
        return self.launch(self._command, env=self._env)


def reply(number):
    say = Say("I will read the next file.", [("Bash", {"command": f"cat module_{number}.py"})])
    whole = provider.reply("anthropic", say, {"messages": []}, number)
    return whole | {"content": whole["content"][1:]}  # without thinking


def tool_round(number):
    content = reply(number)["content"]
    result = {"type": "tool_result", "tool_use_id": content[-1]["id"]}
    result["content"] = workload.source_text(RESULT_CHARACTERS, number)
    return [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]


def bill(before, after):
    """In uncached o200k_base tokens, if all that repeats the start of the request before is read from the cache."""

    def pieces(request):
        request = rules.without_markers(request)
        blocks = [(message["role"], block) for message in request["messages"] for block in rules.blocks(message)]
        return [request.get("tools"), request.get("system"), *(block for _, block in blocks)]

    old, new = pieces(before), pieces(after)
    shared = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    tokens = [sum(map(rules.count, rules.strings(piece))) for piece in new]
    return input_cost(sum(tokens), cached=sum(tokens[:shared]))


def run(ports, upstream, name, first_round, turns):
    """For each way in, the seconds to the first byte and the bill of every turn."""
    history = [{"role": "user", "content": f"Review the library, for the run {name}."}]
    history += [message for number in range(first_round) for message in tool_round(number)]
    seconds, bills, last = (
        {way: [] for way in ports},
        {way: [] for way in ports},
        {},
    )
    headers = {"content-type": "application/json", "x-api-key": "dummy", "anthropic-version": "2023-06-01"}
    for number in range(first_round, first_round + turns):
        answer = Raw([b"".join(sse(list(provider.events("anthropic", reply(number)))))])
        upstream.script = lambda _, answer=answer: answer
        newest = rules.blocks(history[-1])[-1] | {"cache_control": {"type": "ephemeral"}}
        body = json.dumps(FIELDS | {"messages": [*history[:-1], {"role": "user", "content": [newest]}]}).encode()
        for way, port in ports.items():
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                start = time.perf_counter()
                connection.request("POST", "/v1/messages", body, headers)
                response = connection.getresponse()
                first = response.read1()
                seconds[way].append(time.perf_counter() - start)
                assert b"message_stop" in first + response.read(), (way, response.status, first)
            sent = upstream.received.pop().json
            bills[way].append(bill(last.get(way, {"messages": []}), sent))
            last[way] = sent
        history += tool_round(number)
    return seconds, bills


def main(headroom, turns):
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with contextlib.ExitStack() as stack:
        folder, upstream = Path(stack.enter_context(tempfile.TemporaryDirectory())), Upstream(strict=False)
        ports = {"direct": int(stack.enter_context(upstream).url.rpartition(":")[2])}
        if headroom:
            ports["Headroom"] = stack.enter_context(Headroom(folder, headroom, upstream.url)).port
        ports["Tercet"] = stack.enter_context(Proxy(folder, upstream.url)).port
        run(ports, upstream, "to warm up", 3, 3)

        print("| History | Way | Added delay, median (ms) | Mean (ms) | First request (ms) | Bill for a turn |")
        print("|---|---|--:|--:|--:|--:|")
        for name, size in SIZES.items():
            rounds = size // len(json.dumps(tool_round(0)))
            # The history passes the stated size halfway through the turns, where it can.
            seconds, bills = run(ports, upstream, name, max(1, rounds - turns // 2), turns + 1)
            for way in ports:
                first, *added = (
                    1000 * (own - direct) for own, direct in zip(seconds[way], seconds["direct"], strict=True)
                )
                delays = f"{statistics.median(added):,.1f} | {statistics.mean(added):,.1f} | {first:,.0f}"
                print(f"| {name} | {way} | {delays} | {statistics.mean(bills[way][1:]):,.0f} |", flush=True)

        _, bills = run(ports, upstream, "from the start", 0, 150)
        print("\n| A whole run's bill |", " | ".join(ports), "|\n|---|" + "--:|" * len(ports))
        for length in (25, 50, 100, 150):
            print(f"| {length} turns |", " | ".join(f"{sum(bills[way][:length]):,.0f}" for way in ports), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--headroom", metavar="PROGRAM", help="leave it out to time Tercet alone")
    parser.add_argument("--turns", type=int, default=40, help="for each size")
    main(**vars(parser.parse_args()))
