"""Measures a server's memory and storage as it fills. docs/sizing.md holds the result.

python benchmarks/sizing.py [--sessions 50] [--turns 100] [--notes 10000] [--setup embedded|shared]
"""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import talk
from dependencies import Chroma, PostgreSQL
from servers import Server


def database_bytes(server):
    if server.shared:
        return server.rows("SELECT pg_database_size(current_database())")[0][0]
    return server.rows("PRAGMA page_count")[0][0] * server.rows("PRAGMA page_size")[0][0]


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def take_turns(memory, options):
    sent = 0
    for n in range(options.sessions):
        session = memory.session(f"agent-{n}", task=memory.create_task(f"Audit ledger {n}", constraints=["Read only"]))
        session.assemble([talk.user("Begin")], budget=32_000)
        for turn in range(options.turns):
            messages = talk.round("openai", turn, talk.prose(300, n * options.turns + turn))
            session.assemble(messages)
            sent += len(json.dumps(messages))
    return options.sessions * options.turns, sent


def set_facts(memory, _):
    task = memory.create_task("Count the stock")
    for n in range(2000):
        task.set_fact(f"shelf-{n % 200}", f"{n} boxes, counted twice")
    return 2000, 2000 * len("shelf-100 1000 boxes, counted twice")


def remember(memory, options):
    notes = [talk.prose(25, n) for n in range(options.notes)]
    memory.remember_many(notes, space="team")
    memory.recall("ledger", space="team")
    time.sleep(10)  # for the vector index to catch up
    return len(notes), sum(map(len, notes))


def measure(server, index_folder, options):
    memory = server.operator()
    print(f"at start: peak memory {server.megabytes('VmHWM')} MB")
    for name, fill in (("turns", take_turns), ("task events", set_facts), ("notes", remember)):
        before = database_bytes(server)
        count, sent = fill(memory, options)
        each = (database_bytes(server) - before) // count
        print(
            f"{count:,} {name} of {sent // count:,} bytes: {each:,} bytes each in SQL, "
            f"peak memory {server.megabytes('VmHWM')} MB",
            flush=True,
        )
    print(f"vector index: {folder_bytes(index_folder) // options.notes:,} bytes a note")
    print(f"backup: {memory.backup(server.data / 'backup.gz') / database_bytes(server):.0%} of the database")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--sessions", 50), ("--turns", 100), ("--notes", 10_000)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--setup", choices=["embedded", "shared"], default="embedded")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as running:
        folder, flags, index_folder = Path(name), (), Path(name, "data", "chroma")
        if options.setup == "shared":
            chroma = running.enter_context(Chroma(folder))
            flags = "--database", running.enter_context(PostgreSQL()).new_database(), "--chroma", chroma.url
            index_folder = chroma.data
        measure(running.enter_context(Server(folder, *flags)), index_folder, options)


if __name__ == "__main__":
    main()
