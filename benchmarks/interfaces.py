"""Times each interface's main features with a short history and a long one.

PYTHONPATH=tests python benchmarks/interfaces.py [--small 200] [--large 4000]

Sizes are messages in the session. Even the short history is past the budget, so a turn does the same work in both.
The frameworks' rows time Tercet's own hooks: neither the model, nor the framework's handling of its list.
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx
import mcp
from agents import Agent
from agents.run_config import CallModelData, ModelInputData
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, ToolMessage, convert_to_messages
from langgraph.runtime import Runtime

import talk
from servers import Server, tercet
from tercet.integrations.agents import TercetSession
from tercet.integrations.langchain import TercetMiddleware

BUDGET, WORDS, TURNS = 8000, 120, 40


def rounds(format, start=0):
    return (talk.round(format, n, f"record-{n} {talk.prose(WORDS, n)}") for n in itertools.count(start))


def history(format, size):
    return [talk.user("Survey the records"), *itertools.chain(*itertools.islice(rounds(format), size // 2))]


def median_ms(action, repeats=TURNS):
    """The first run warms up, and is left out."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[1:])


class Bench:
    """One tenant with a filled session. Each method yields an interface's features, with their times."""

    def __init__(self, server, size, wait):
        self.server, self.size, self.wait = server, size, wait
        self.token = server.new_tenant_token()
        self.memory = server.client(self.token)
        self.env = os.environ | {"TERCET_ADDRESS": server.address, "TERCET_TOKEN": self.token}
        self.task = self.memory.create_task("Survey the records", constraints=["Change nothing"])
        self.memory.remember_many([talk.prose(20, n) for n in range(size // 10)], space="notes")
        self.session = self.memory.session("sdk", task=self.task)
        self.messages, self.more = history("openai", size), rounds("openai", size)
        self.context = self.session.assemble(history=self.messages, budget=BUDGET)

    def grown(self):
        self.messages += next(self.more)
        return self.messages

    def sdk(self):
        yield "turn, whole list", median_ms(lambda: self.session.assemble(history=self.grown()))
        yield "turn, new messages", median_ms(lambda: self.session.assemble(self.grown()[-2:]))
        yield "restart, whole list", median_ms(lambda: self.memory.session("sdk").append(history=self.messages), 3)
        yield "read a ref", median_ms(lambda: self.session.read("m3"))
        yield "search", median_ms(lambda: self.session.search("record-7"), 5)

    def async_sdk(self):
        memory = self.memory.asynchronous()
        session = self.wait(memory.session("sdk"))
        yield "turn, whole list", median_ms(lambda: self.wait(session.assemble(history=self.grown())))
        yield "turn, new messages", median_ms(lambda: self.wait(session.assemble(self.grown()[-2:])))
        self.wait(memory.close())

    def langchain(self):
        middleware, model = (
            TercetMiddleware(self.memory, task=self.task, budget=BUDGET),
            FakeListChatModel(responses=[]),
        )
        messages, more = convert_to_messages(history("openai", self.size)), rounds("openai", self.size)
        messages[0].id = "langchain"

        def turn():
            call, result = next(more)
            asked = [{"name": "fetch", "args": {}, "id": result["tool_call_id"]}]
            reply = AIMessage(call.get("content") or "", tool_calls=asked)
            request = ModelRequest(model=model, messages=[*messages], state={"messages": messages}, runtime=Runtime())
            middleware.wrap_model_call(request, lambda _: ModelResponse([reply]))
            messages.extend([reply, ToolMessage(result["content"], tool_call_id=result["tool_call_id"])])

        yield "turn, with the reply stored", median_ms(turn)

    def agents(self):
        session = TercetSession(self.memory, "agents", task=self.task, budget=BUDGET)
        agent, more = Agent("a", model="gpt-4o"), rounds("responses", self.size)
        self.wait(session.add_items(history("responses", self.size)))
        items = self.wait(session.get_items())

        async def turn():
            items.extend(new := next(more))
            await session.add_items(new)
            await session.input_filter(CallModelData(ModelInputData([*items], "Be brief."), agent, None))

        yield "turn, with the reply stored", median_ms(lambda: self.wait(turn()))
        yield "start of a run", median_ms(lambda: self.wait(session.get_items()), 5)

    def mcp(self):
        arguments = ["-m", "tercet", "mcp", "--space", "notes", "--task", self.task.id]
        command = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=self.env)
        calls = {"recall": {"query": talk.prose(8, 3)}, "remember": {"text": "A note"}, "set_fact": {"key": "k"}}

        async def measure():
            times = {name: [] for name in calls}
            async with mcp.Client(command) as client:
                for n, (name, given) in itertools.product(range(15), calls.items()):
                    fresh = {"remember": {"text": f"Note {n}"}, "set_fact": {"value": str(n)}}.get(name, {})
                    started = time.perf_counter()
                    result = await client.call_tool(f"tercet_{name}", given | fresh)
                    times[name].append(1000 * (time.perf_counter() - started))
                    assert not result.is_error, result.content
            return times

        for name, times in self.wait(measure()).items():
            yield name.replace("_", " a "), statistics.median(times)

    def command_line(self):
        def command(*arguments, **options):
            return lambda: tercet(*arguments, env=self.env, check=True, **options)

        yield "--help", median_ms(command("--help"), 3)
        yield "sessions list", median_ms(command("sessions", "list"), 1)
        yield "sessions show --last 20", median_ms(command("sessions", "show", "sdk", "--last", 20), 1)
        saved = json.dumps(history("openai", self.size // 4))
        yield "try, on a quarter of the messages", median_ms(command("try", "-", "--budget", BUDGET, input=saved), 1)

    def console(self):
        url = re.findall(r"console.*(http://[\d.]+:\d+)", self.server.log.read_text(), re.IGNORECASE)[-1]
        pages = {
            "session": f"/sessions/{self.session.id}",
            "transcript": f"/sessions/{self.session.id}/transcript",
            "context": f"/contexts/{self.context.id}",
            "task": f"/tasks/{self.task.id}",
        }
        with httpx.Client(base_url=url, trust_env=False) as browser:
            browser.post("/sign-in", data={"token": self.token})
            for name, path in pages.items():
                yield f"{name} page", median_ms(lambda path=path: browser.get(path).raise_for_status(), 5)


INTERFACES = {
    "SDK": Bench.sdk,
    "async SDK": Bench.async_sdk,
    "LangChain": Bench.langchain,
    "Agents SDK": Bench.agents,
    "MCP": Bench.mcp,
    "command line": Bench.command_line,
    "console": Bench.console,
}


def rows(server, small=200, large=4000):
    """Yields (interface, feature, small_ms, large_ms)."""
    with asyncio.Runner() as runner:
        benches = [Bench(server, size, runner.run) for size in (small, large)]
        for interface, features in INTERFACES.items():
            for (feature, small_ms), (_, large_ms) in zip(*map(features, benches), strict=True):
                yield interface, feature, small_ms, large_ms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=200)
    parser.add_argument("--large", type=int, default=4000)
    sizes = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        print(f"{'':14}{'':36}{sizes.small:>10,}{sizes.large:>10,}  (ms)")
        for interface, feature, small_ms, large_ms in rows(server, sizes.small, sizes.large):
            print(f"{interface:14}{feature:36}{small_ms:10.1f}{large_ms:10.1f}", flush=True)


if __name__ == "__main__":
    main()
