"""One tenant's turns beside another tenant's heavy calls, and one session of screenshots. Linux only.

python benchmarks/load.py [beside] [screenshots] [--scale 1]

`--scale 0.1` makes every input a tenth as large.
"""

import argparse
import base64
import io
import json
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from PIL import Image

import talk
from servers import Server
from tercet import Client

THINKING_SECONDS = 0.01  # between the other tenant's turns


def heavy_calls(memory, scale, folder):
    """Yields a name and a call. What lies between two of them is preparation, and is not timed."""
    note = talk.prose(int(150_000 * scale))[:999_000]
    yield "A 1 MB note", lambda: memory.remember(note, space="large")
    notes = [talk.prose(320, n) for n in range(int(200 * scale))]
    yield "200 notes of 2 KB", lambda: memory.remember_many(notes, space="many")
    messages = [talk.user(f"Message {n}") for n in range(int(100_000 * scale))]
    yield "100,000 messages in a batch", lambda: memory.session("batch").append(messages)
    rows = json.dumps([{"id": n, "status": "shipped", "total": n % 997} for n in range(int(820_000 * scale))])
    result = [talk.user("Go"), *talk.round("openai", 1, rows)]
    yield "A 42 MB JSON result", lambda: memory.session("json").assemble(result, budget=8000)
    session = memory.session("large")
    for n in range(int(100 * scale)):
        session.append([talk.user(base64.encodebytes(random.Random(n).randbytes(9_600_000)).decode())])
    yield "`verify` on 100 messages of 13 MB", lambda: memory.verify(session)
    yield "An export of all that", lambda: memory.export_tenant(folder / "export.gz")
    tiny = [memory.session(f"tiny {n}") for n in range(50)]
    for each in tiny:
        each.assemble([talk.user("Hello")], budget=1000)
    yield "Erasing 50 tiny sessions, one by one", lambda: [memory.erase(session=each) for each in tiny]
    ids = memory.remember_many([f"Invoice {n}" for n in range(int(2000 * scale))], space="invoices")
    yield "Erasing 20 of 2,000 notes, one by one", lambda: [memory.erase(note=id) for id in ids[:20]]
    # This comes last, because the server goes on to embed those messages for many minutes.
    yield "`search` on the 100 messages", lambda: session.search("nowhere")


def run_heavy(address, token, scale, folder, pipe):
    """In a process of its own, so that it does not slow the client whose turns are timed."""
    for name, call in heavy_calls(Client(address, token=token, timeout_seconds=3600), scale, folder):
        pipe.send(name)
        pipe.recv()
        call()
        pipe.send("done")
    pipe.send(None)


def turn_times(session, go_on):
    """Compactions are left out. One turn in twenty or so is one, so the 95th percentile would jump with their count."""
    times = []
    while go_on(times):
        messages, start = talk.round("openai", random.getrandbits(40), talk.prose(100, len(times))), time.perf_counter()
        if not session.assemble(messages, budget=8000).report.rewrite:
            times.append(1000 * (time.perf_counter() - start))
        time.sleep(THINKING_SECONDS)
    return times


def p95(times):
    return sorted(times)[int(0.95 * len(times))]


def beside(server, scale, folder):
    print("| Beside | It takes (s) | Alone, p95 (ms) | p95 (ms) | Ratio | Slowest (ms) | Memory added (MB) |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    session, processes = server.client(server.new_tenant_token()).session("other"), multiprocessing.get_context("spawn")
    pipe, far_end = processes.Pipe()
    heavy = processes.Process(
        target=run_heavy, args=(server.address, server.new_tenant_token(), scale, folder, far_end)
    )
    heavy.start()
    far_end.close()
    while name := pipe.recv():
        server.wait_until_idle()
        os.sync()  # What the last call wrote must not slow the disk during this one.
        alone = p95(turn_times(session, lambda times: len(times) < 300))
        before, start = server.reset_peak(), time.monotonic()
        pipe.send("go")
        times = turn_times(session, lambda times: not (times and pipe.poll()))
        seconds, added = time.monotonic() - start, server.megabytes("VmHWM") - before
        pipe.recv()
        figures = f"{alone:.1f} | {p95(times):.1f} | {p95(times) / alone:.1f} | {max(times):,.0f} | {added}"
        print(f"| {name} | {seconds:.1f} | {figures} |", flush=True)
    heavy.join()


def screenshots(server, scale, folder):
    print("\n| Screenshots | Peak memory (MB) | A compaction, median (ms) |\n|--:|--:|--:|")
    session, compactions, total = server.operator().session("browser"), [], int(1000 * scale)
    session.assemble([talk.user("Find the cheapest flight")], budget=16_000)
    for n in range(1, total + 1):
        png = io.BytesIO()
        Image.frombytes("RGB", (580, 430), random.Random(n).randbytes(580 * 430 * 3)).save(png, "PNG", compress_level=0)
        url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        screen = talk.user([{"type": "text", "text": "The screen:"}, {"type": "image_url", "image_url": {"url": url}}])
        start = time.perf_counter()
        if session.assemble([*talk.round("openai", n, "Clicked."), screen]).report.rewrite:
            compactions.append(1000 * (time.perf_counter() - start))
        if n in (100, total):
            print(f"| {n:,} | {server.megabytes('VmHWM')} | {statistics.median(compactions[-5:]):.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["beside", "screenshots"])
    parser.add_argument("--scale", type=float, default=1)
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch)) as server:
            {"beside": beside, "screenshots": screenshots}[part](server, options.scale, Path(scratch))
