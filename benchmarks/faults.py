"""The long fault test: 32 agents write through kills and restarts, and then malformed requests are sent.

python benchmarks/faults.py [--kills 100] [--requests 10000] [--seed 0] [--setup embedded|shared]

It starts its own servers, PostgreSQL and Chroma, and fails if a write is lost, doubled or altered. Sessions capture
what is said, the summariser and the distiller run, and through the kills one client chats by way of the proxy.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import fuzzing
import swarm
from dependencies import Chroma, PostgreSQL


def survived(title, found):
    print(f"{title}: {', '.join(f'{name} {count:,}' for name, count in found.items())}", flush=True)
    return not swarm.harm(found)


def trials(setup, options, folder, running):
    flags, few = (), max(2, options.kills // 10)
    if setup == "shared":
        postgresql = running.enter_context(PostgreSQL())
        flags = "--database", postgresql.new_database(), "--chroma", running.enter_context(Chroma(folder)).url
    server = fuzzing.capped(folder / "first", *flags, "--summariser", "python:swarm:summarise")
    running.callback(server.stop)
    statuses, failures = fuzzing.fuzz(server, options.requests, options.seed)
    print(f"{setup}, malformed requests: {dict(statuses)}, peak memory {server.megabytes('VmHWM')} MB", flush=True)
    for failure in failures:
        print(failure)
    yield not failures
    with swarm.chatting(server, found := Counter()):
        found.update(swarm.through_kills(server, options.kills, options.seed))
    yield survived(f"{setup}, {options.kills} kills", found)
    if setup == "shared":
        found = swarm.through_database_restarts(server, postgresql, few, options.seed)
        yield survived(f"{few} restarts of PostgreSQL", found)
        second = running.enter_context(server.replica(folder / "second"))
        yield survived(
            f"{few} kills of one of two replicas", swarm.through_replica_kills(server, second, few, options.seed)
        )


def main():
    # The servers import the summariser from the tests' folder.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--setup", choices=["embedded", "shared"])
    options, passed = parser.parse_args(), []
    for setup in [options.setup] if options.setup else ["embedded", "shared"]:
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
            passed += trials(setup, options, Path(folder), running)
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
