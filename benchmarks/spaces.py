"""Many small spaces, one a customer: a server's open files and memory must level off. Linux only.

    python benchmarks/spaces.py [--spaces 100000]

Every space is written and then recalled from, through the SDK. It takes about 40 ms a space.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from servers import Server

_CHECKPOINTS = 10
_MAX_GROWTH = 1.25  # the allocator alone moves the heap by a fifth


def usage(pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return files, int(status["Threads"]), int(status["RssAnon"].split()[0]) // 1024


def visit(memory, customer):
    """Gives the milliseconds of the space's first recall."""
    space = f"customer-{customer}"
    ids = memory.remember_many([f"Prefers parcel locker {customer}", "Pays by invoice"], space=space)
    start = time.perf_counter()
    hits = memory.recall("which locker?", space=space)
    elapsed = time.perf_counter() - start
    if [hit.id for hit in hits] != ids:
        raise SystemExit(f"{space} gave other hits than its own two notes")
    return 1000 * elapsed


def main(spaces):
    step, rows = spaces // _CHECKPOINTS, []
    print("   spaces  files  threads  heap MB  first recall ms")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.operator() as memory:
        for start in range(0, step * _CHECKPOINTS, step):
            median = statistics.median(visit(memory, customer) for customer in range(start, start + step))
            rows.append(usage(server.process.pid))
            print("{:9,} {:6} {:8} {:8} {:16.1f}".format(start + step, *rows[-1], median), flush=True)
    early, late = rows[: _CHECKPOINTS // 2], rows[_CHECKPOINTS // 2 :]
    files, _, heap = (max(row[i] for row in late) / max(row[i] for row in early) for i in range(3))
    print(f"The second half's peak over the first's: files {files:.2f}, heap {heap:.2f}")
    return max(files, heap) > _MAX_GROWTH


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spaces", type=int, default=100_000)
    sys.exit(main(max(parser.parse_args().spaces, _CHECKPOINTS)))
