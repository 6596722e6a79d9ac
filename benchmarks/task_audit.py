"""Times a page of each task query in a small archive and a large one. The large may take twice as long.

python benchmarks/task_audit.py [--small 10000] [--large 1000000] [--databases URL URL]

It calls the archive directly, since gRPC's fixed cost would flatter the ratios.
"""

import argparse
import functools
import itertools
import statistics
import sys
import tempfile
import time

from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import NO_KEY
from tercet_server.storage.database import Database
from tercet_server.storage.migrate import migrate
from tercet_server.storage.pages import Page
from tercet_server.storage.schema import now
from tercet_server.tasks import findings, terms
from tercet_server.tasks.search import EventFilter, TaskFilter
from tercet_server.tasks.service import Tasks

PAGE, EVENTS_A_TASK, ROUNDS = Page(20), 50, 31
BUSY, RARE = Caller("bench", "busy", "admin"), Caller("bench", "rare", "admin")


def facts(count):
    return lambda draft: [findings.set_fact(draft, f"key {n % 20}", n) for n in range(count)]


def rules(draft):
    return [terms.add_constraint(draft, f"Rule {n}") for n in range(PAGE.size)]


def fill(tasks, events):
    """Rare values come first, so that a query which walks back from the newest row has the whole archive to cross."""

    def create(caller, edit, subject="", parent=""):
        return tasks.create(
            caller, "Goal", edit, parent_id=parent, subject=subject, instructions="", reason="", retry=NO_KEY
        )

    long = create(RARE, rules)
    for _ in range(PAGE.size):
        rare = create(RARE, rules, "rare", long)
        tasks.change(RARE, rare, lambda draft: [terms.set_status(draft, "blocked")])
    batches = events // (2 * EVENTS_A_TASK)
    for batch in range(batches):  # half of the events go to one long task
        create(BUSY, facts(EVENTS_A_TASK - 1), f"person {batch // PAGE.size}")
        version = tasks.change(BUSY, long, facts(EVENTS_A_TASK))[1]
        if batch == batches // 2:
            middle = now()
    return long, version, middle


def mixes(**choices):
    for values in itertools.product(*((None, *options) for options in choices.values())):
        yield {name: value for name, value in zip(choices, values, strict=True) if value}


def queries(tasks, long, version, middle):
    audit, stand_ins = tasks.audit, {"long": long, "middle": middle}

    def query(find, kind, mix, **fixed):
        wanted = kind(**{name: stand_ins.get(value, value) for name, value in mix.items()}, **fixed)
        name = " ".join([find.__name__, *(f"{name}={value}" for name, value in mix.items())])
        return name, functools.partial(find, BUSY, wanted, PAGE)

    people = ("busy", "rare")
    for scope in ({}, {"subject": "rare"}, {"parent_id": "long"}):
        for mix in mixes(status=("open", "blocked"), agent=people, until=("middle",)):
            yield query(audit.find_tasks, TaskFilter, scope | mix)
    for scope in ({}, {"subject": "rare"}, {"task_id": "long"}, {"task_id": "long", "item": "f1"}):
        for mix in mixes(kind=("fact_set", "constraint_added"), author=people, until=("middle",)):
            yield query(audit.find_events, EventFilter, scope | mix, newest_first=True)
    yield "state at a version", lambda: audit.state(BUSY, long, version // 2)
    yield "state at a time", lambda: audit.state(BUSY, long, middle)
    yield "diff", lambda: audit.diff(BUSY, long, 30, version - 1)


def seconds(query):
    started = time.perf_counter()
    query()
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", type=int, default=10_000)
    parser.add_argument("--large", type=int, default=1_000_000)
    parser.add_argument("--databases", nargs=2, metavar="URL", help="two empty databases; by default SQLite")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        urls = arguments.databases or [f"sqlite:///{folder}/{name}.db" for name in ("small", "large")]
        archives = []
        for url, events in zip(urls, (arguments.small, arguments.large), strict=True):
            print(f"Writing {events:,} events...", file=sys.stderr)
            database = Database(url)
            migrate(database)
            tasks = Tasks(database, knowledge=None)
            archives.append(dict(queries(tasks, *fill(tasks, events))))
            if not database.is_sqlite:
                with database.read() as connection:
                    connection.exec_driver_sql("ANALYZE")  # as autovacuum would have by now
        results = []
        for name in archives[0]:
            rounds = [[seconds(archive[name]) for archive in archives] for _ in range(ROUNDS)]
            small, large = map(statistics.median, zip(*rounds, strict=True))
            results.append((large / small, small * 1000, large * 1000, name))
    print(f"The slowest 15 of {len(results)} queries, by ratio:\nratio  small ms  large ms")
    for ratio, small, large, name in sorted(results, reverse=True)[:15]:
        print(f"{ratio:5.2f}  {small:8.2f}  {large:8.2f}  {name}")
    sys.exit(max(results)[0] > 2)


if __name__ == "__main__":
    main()
