"""Times each feature through each interface, and a turn at every size. Prints Markdown tables. Linux only.

    python benchmarks/run.py [GROUP ...]

All groups take about half an hour on two cores. `audit.py`, `task_audit.py`, `spaces.py`, `memory.py`, `load.py` and
`faults.py` build data of their own, and run on their own.
"""

import argparse
import importlib.util
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import interfaces
import turns
from servers import Server


def print_turns(groups, folder):
    print("| What | Tercet | Against | Ratio | Target |\n|---|--:|--:|--:|---|")
    with Server(folder) as server:
        turns.load(server)
        for group in groups:
            if group is turns.beside_the_peer and not importlib.util.find_spec("langchain_chroma"):
                print("| The peer was left out: pip install langchain-chroma langchain-huggingface | | | | |")
                continue
            for what, figure, against, target in group(server, folder):
                ratio = figure / against
                verdict = "" if target is None else f"{target:.2f}{'' if ratio <= target else ', missed'}"
                print(f"| {what} | {figure:,.1f} | {against:,.1f} | {ratio:.2f} | {verdict} |", flush=True)


def print_interfaces(folder):
    print("\n| Interface | Feature | Small (ms) | Large (ms) |\n|---|---|--:|--:|")
    with Server(folder) as server:
        for interface, feature, small, large in interfaces.rows(server):
            print(f"| {interface} | {feature} | {small:,.1f} | {large:,.1f} |", flush=True)


if __name__ == "__main__":
    names = [*(group.__name__ for group in turns.GROUPS), "interfaces"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(names))
    chosen = parser.parse_args().groups or names
    if unknown := set(chosen) - set(names):
        parser.error(f"there is no group {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        if groups := [group for group in turns.GROUPS if group.__name__ in chosen]:
            print_turns(groups, Path(scratch))
        if "interfaces" in chosen:
            print_interfaces(Path(scratch, "interfaces"))
