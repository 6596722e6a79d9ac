"""What capture adds to a turn, and search, export and erasure in a small tenant and in one ten times larger.

python benchmarks/people.py [--people 1000]
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from servers import Server, eventually

_MESSAGES = 40  # in each person's session
_WORDS = [f"word{number}" for number in range(5000)]
_RANDOM = random.Random(0)


def said(count):
    roles = ("user", "assistant")
    return [{"role": roles[i % 2], "content": " ".join(_RANDOM.choices(_WORDS, k=30))} for i in range(count)]


def milliseconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return 1000 * (time.perf_counter() - start)


def capture(server, memory):
    """Both sessions search the same space. The wait between turns stands for the model's answer."""
    sessions = {
        "without capture": memory.session("plain", spaces=["people"], subject="ann"),
        "with capture": memory.session("capturing", capture="people", subject="ann"),
    }
    memory.session("earlier", capture="people", subject="ann").append(said(_MESSAGES))
    times = {name: [] for name in sessions}
    for _ in range(30):
        for name, session in sessions.items():
            eventually(lambda: not server.rows("SELECT 1 FROM passages WHERE vectors IS NULL LIMIT 1"))
            times[name].append(milliseconds(session.assemble, said(3)[1:], budget=16_000))
    for name, values in times.items():
        print(f"A turn {name}: {statistics.median(values):.1f} ms")


def tenant(server, people):
    memory = server.client(server.new_tenant_token())
    for person in range(people):
        memory.session(f"chat-{person}", subject=f"person-{person}").append(said(_MESSAGES))
    return memory


def rows(tenants, folder):
    """The tenants take turns, so that a busy moment on the machine slows both."""
    for what, runs, work in (
        ("First search of one subject", 1, lambda memory: memory.search("word7 word8", subject="person-1")),
        ("First search of all sessions", 1, lambda memory: memory.search("word7 word8")),
        ("Search of one subject", 21, lambda memory: memory.search("word7 word8", subject="person-1")),
        ("Search of all sessions", 21, lambda memory: memory.search("word7 word8")),
        ("Export of one subject", 21, lambda memory: memory.export_subject(folder / "person.txt", "person-1")),
        ("Erasing a message, dry run", 21, lambda memory: memory.erase(session="chat-1", message="m3", dry_run=True)),
        ("Erasing a subject, dry run", 21, lambda memory: memory.erase(subject="person-1", dry_run=True)),
    ):
        times = [[milliseconds(work, memory) for memory in tenants] for _ in range(runs)]
        yield what, *map(statistics.median, zip(*times, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1000)
    sizes = [max(2, (people := parser.parse_args().people) // 10), people]
    with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch)) as server:
        capture(server, server.client(server.new_tenant_token()))
        print(
            "\n| Milliseconds | {:,} messages | {:,} messages |\n|---|--:|--:|".format(*(n * _MESSAGES for n in sizes))
        )
        for row in rows([tenant(server, size) for size in sizes], Path(scratch)):
            print("| {} | {:,.1f} | {:,.1f} |".format(*row))
