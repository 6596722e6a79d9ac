"""The server's memory with 10,000 notes and 1,000 full sessions, under an hour's load. Linux only.

python benchmarks/memory.py [--minutes 60]
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from servers import Server
from turns import Agent, load

SESSIONS, READINGS = 1000, 12


def main(server, minutes):
    load(server)
    memory, choose = server.operator(), random.Random(0).choice
    agents = [Agent(memory) for _ in range(SESSIONS)]
    for agent in agents:  # so that each has been compacted
        agent.append(rounds=30)
        agent.turn()
    print("| Minute | Turns | Memory (MB) |\n|--:|--:|--:|")
    start, turns = time.monotonic(), 0
    for reading in range(READINGS + 1):
        while time.monotonic() - start < 60 * minutes * reading / READINGS:
            choose(agents).turn()
            turns += 1
        print(f"| {minutes * reading / READINGS:.0f} | {turns:,} | {server.megabytes('VmRSS')} |", flush=True)
    print(f"\nThe peak was {server.megabytes('VmHWM')} MB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=60)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch)) as server:
        main(server, minutes)
