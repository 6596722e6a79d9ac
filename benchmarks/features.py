"""Times history recall, capture, search across sessions, forks and ingest through each interface that offers them.

    python benchmarks/features.py [GROUP ...] [--small 400]

Each feature gets a small input and one ten times as large. A size is a number of messages, or of a file's paragraphs
divided by ten. "First" rows time the call that builds an index or a context from nothing.
"""

import argparse
import asyncio
import base64
import contextlib
import html
import itertools
import json
import os
import statistics
import sys
import tempfile
import uuid
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import httpx
import mcp
import openpyxl
import pptx

import talk
import workload
from dependencies import free_port
from servers import Proxy, Server, tercet
from upstream import Upstream
from workload import milliseconds

BUDGET, TURNS = 8000, 30


def median_ms(action, repeats=TURNS):
    return statistics.median(milliseconds(action) for _ in range(repeats))


def chat(count, start=0):
    return [(talk.assistant if n % 2 else talk.user)(text) for n, text in enumerate(workload.notes(count, start))]


def exchange():
    return [talk.assistant(workload.question()), talk.user(f"{workload.question()}?")]


class Bench:
    """One tenant. Each group of features is a method that yields an interface, a feature and its time."""

    def __init__(self, server, proxy, folder, size):
        self.server, self.size, self.folder = server, size, folder / str(size)
        self.token = server.new_tenant_token()
        self.memory = server.client(self.token)
        self.env = os.environ | {"TERCET_ADDRESS": server.address, "TERCET_TOKEN": self.token}
        self.web = httpx.Client(
            base_url=server.http_url, headers={"Authorization": f"Bearer {self.token}"}, timeout=600
        )
        self.proxy = httpx.Client(base_url=proxy.url, headers={"X-Tercet-Token": self.token}, timeout=600)

    def post(self, method, **request):
        return self.web.post(f"/tercet.v1.{method}", json=request).raise_for_status().json()

    def command(self, *arguments):
        tercet(*arguments, env=self.env, check=True)

    def turn_takers(self, headers, **options):
        """For each interface, a function that takes one turn in a new session with these messages."""
        sdk, web = (self.memory.session(uuid.uuid4().hex, **options) for _ in range(2))
        history, headers = [], headers | {"X-Tercet-Budget": str(BUDGET), "X-Tercet-Session": uuid.uuid4().hex}

        def through_proxy(new):
            history.extend(new[-1:] if history else new)
            body = {"model": "gpt-4o", "messages": history}
            reply = self.proxy.post("/v1/chat/completions", json=body, headers=headers).raise_for_status()
            assert "X-Tercet-Context" in reply.headers
            history.append(reply.json()["choices"][0]["message"])

        yield "SDK", lambda new: sdk.assemble(new, budget=BUDGET)
        yield (
            "HTTP",
            lambda new: self.post(
                "Sessions/AssembleContext", sessionId=web.id, budgetTokens=BUDGET, batch={"messages": new}
            ),
        )
        yield "proxy", through_proxy

    def history_recall(self):
        for interface, turn in self.turn_takers({}):
            yield interface, "first turn, with the whole history", milliseconds(turn, chat(self.size + 1))
            yield interface, "turn with history recall", median_ms(lambda turn=turn: turn(exchange()))

    def capture(self):
        headers = {"X-Tercet-Subject": "ann", "X-Tercet-Capture": "people"}
        earlier = self.memory.session("earlier", subject="ann", capture="people")
        yield "SDK", "capturing a whole history", milliseconds(earlier.append, chat(self.size))
        for interface, turn in self.turn_takers(headers, subject="ann", capture="people"):
            turn(chat(1))
            yield interface, "turn with capture and recall", median_ms(lambda turn=turn: turn(exchange()))

    def search(self):
        for n in range(self.size // 4):
            self.memory.session(f"search {n}").append(chat(40, 40 * n))
        yield "SDK", "first search of ten times as many messages", milliseconds(self.memory.search, "parse a header")
        yield "SDK", "search across sessions", median_ms(lambda: self.memory.search(workload.question()))
        yield (
            "HTTP",
            "search across sessions",
            median_ms(lambda: self.post("Audit/SearchMessages", query=workload.question())),
        )
        yield "MCP", "search across sessions", asyncio.run(self.search_over_mcp())
        yield (
            "command line",
            "search across sessions",
            median_ms(lambda: self.command("search", workload.question()), 3),
        )

    async def search_over_mcp(self):
        times, clock = [], asyncio.get_running_loop().time
        program = mcp.StdioServerParameters(command=sys.executable, args=["-m", "tercet", "mcp"], env=self.env)
        async with mcp.Client(program) as client:
            for _ in range(TURNS):
                start = clock()
                assert not (await client.call_tool("tercet_search_sessions", {"query": workload.question()})).is_error
                times.append(1000 * (clock() - start))
        return statistics.median(times)

    def fork(self):
        parent, names, forks = self.memory.session("parent"), map(str, itertools.count()), []
        rounds = [message for n in range(self.size // 2) for message in workload.tool_round(n)]
        parent.assemble([*workload.OPENING, *rounds], budget=BUDGET)
        parent.assemble(exchange())  # This builds its index, which a session that had grown would have.
        yield "SDK", "fork", median_ms(lambda: forks.append(parent.fork(next(names))), 3)
        yield (
            "HTTP",
            "fork",
            median_ms(lambda: self.post("Sessions/ForkSession", sessionId=parent.id, name=next(names)), 3),
        )
        yield "SDK", "a fork's first turn", median_ms(lambda: forks.pop().assemble(exchange()), 3)
        other = parent.fork(next(names), format="anthropic")
        yield "SDK", "the same, in another format", milliseconds(other.assemble, exchange())

    def ingest(self):
        self.folder.mkdir(exist_ok=True)
        paragraphs = [
            "".join(filter(str.isprintable, " ".join(workload.notes(3, 3 * n)))) for n in range(self.size // 10)
        ]
        for suffix, write in FILES.items():
            write(path := self.folder / f"manual{suffix}", paragraphs)
            yield "command line", f"ingest {suffix}", milliseconds(self.command, "ingest", path, "--space", suffix[1:])


def word_document(path, paragraphs):
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    body = "".join(f"<w:p><w:r><w:t>{html.escape(text)}</w:t></w:r></w:p>" for text in paragraphs)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("word/document.xml", f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>')


def spreadsheet(path, paragraphs):
    book = openpyxl.Workbook()
    for row in [("Number", "Text"), *enumerate(paragraphs)]:
        book.active.append(row)
    book.save(path)


def slides(path, paragraphs):
    deck = pptx.Presentation()
    for text in paragraphs:
        deck.slides.add_slide(deck.slide_layouts[1]).placeholders[1].text = text
    deck.save(path)


def lines(line, start=""):
    return lambda path, paragraphs: path.write_text(start + "".join(itertools.starmap(line, enumerate(paragraphs))))


def as_json(value):
    return lambda path, paragraphs: path.write_text(json.dumps(value(paragraphs)))


FILES = {
    ".txt": lines(lambda n, text: f"{text}\n\n"),
    ".md": lines(lambda n, text: f"## Part {n}\n\n{text}\n\n"),
    ".py": lines(lambda n, text: f"def part_{n}():\n    return {text!r}\n\n\n"),
    ".html": lines(lambda n, text: f"<h2>Part {n}</h2><p>{html.escape(text)}</p>"),
    ".csv": lines(lambda n, text: f"{n},{text.replace(',', '').replace('"', '')}\n", "Number,Text\n"),
    ".json": as_json(lambda paragraphs: [{"number": n, "text": text} for n, text in enumerate(paragraphs)]),
    ".ipynb": as_json(lambda texts: {"cells": [{"cell_type": "markdown", "source": text} for text in texts]}),
    ".pdf": lambda path, paragraphs: path.write_bytes(base64.b64decode(talk.pdf(len(paragraphs) // 4))),
    ".docx": word_document,
    ".xlsx": spreadsheet,
    ".pptx": slides,
}
GROUPS = ("history_recall", "search", "fork", "ingest", "capture")  # Capture is last, since it embeds afterwards.


def main(groups, small):
    print("| Feature | Interface | Small (ms) | Large (ms) |\n|---|---|--:|--:|")
    for group in groups:
        # A server for each group, so that no background work of the one before is still running.
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            server = stack.enter_context(Server(folder, "--http-port", free_port()))
            upstream = stack.enter_context(Upstream(strict=False))
            flags = "--address", server.address, "--token", server.token_file.read_text().strip()
            proxy = stack.enter_context(Proxy(folder, upstream.url, *flags))
            for _, turn in Bench(server, proxy, folder, 0).turn_takers({}):  # The first calls load code.
                turn(chat(1))
            runs = [list(getattr(Bench(server, proxy, folder, size), group)()) for size in (small, 10 * small)]
        for (interface, feature, small_ms), (_, _, large_ms) in zip(*runs, strict=True):
            print(f"| {feature} | {interface} | {small_ms:,.0f} | {large_ms:,.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", choices=GROUPS, metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--small", type=int, default=400)
    options = parser.parse_args()
    main(options.groups or GROUPS, options.small)
