"""Times a page of each audit query in a small archive and a large one. The large may take twice as long.

python benchmarks/audit.py [--small 10000] [--large 1000000] [--databases URL URL]

An archive has that many events and as many contexts. Half of each belong to one long task and one long session. A few
are written through the SDK, and SQL copies those. The copies' hashes are wrong, so they are listed but not verified.
"""

import argparse
import contextlib
import functools
import itertools
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

from sqlalchemy import BigInteger, String, cast, create_engine, func, literal, make_url, select, true

from tercet import Client
from tercet.v1 import audit_pb2 as pb
from tercet_server.runtime.process import serving
from tercet_server.runtime.settings import Settings
from tercet_server.sessions.tables import entries, holdings, sessions
from tercet_server.storage.schema import microseconds
from tercet_server.storage.texts import texts
from tercet_server.tasks.tables import task_agents, task_events, tasks

PAGE, ROUNDS, TARGET = 20, 7, 2
SHORT = 50  # events in a short task, and contexts in a short session
RUN = 10  # contexts from one rewrite to the next


def seed(operator):
    """Rare values come first, so that a query which walks back from the newest row has the whole archive to cross."""
    rare, busy = (Client(operator.address, token=operator.create_token(name, "admin")) for name in ("rare", "busy"))
    long = rare.create_task("Goal", constraints=[f"Rule {n}" for n in range(PAGE)])
    rule = long.add_constraint("Wordy rule " * 400, "low")
    for n in range(PAGE):
        rare.create_task("Goal", constraints=["Rule"], parent=long, subject="rare").set_status("blocked")
        rare.session(f"rare {n}", task=long, subject="rare").assemble([{"role": "user", "content": "Go"}], budget=500)
    short, session = busy.create_task("Goal"), busy.session("long", task=long)
    busy.task(long.id).set_fact("key", 1)
    session.assemble([{"role": "user", "content": "Go"}], budget=50_000)
    return SimpleNamespace(long=long.id, version=long.state().version, short=short.id, session=session.id, rule=rule)


def copy(connection, table, where, count, changes):
    """Inserts `count` copies of one row. `changes` gives the columns that differ in copy `n`."""
    numbers = select(cast(literal(0), BigInteger).label("n")).cte(recursive=True, nesting=True)
    numbers = numbers.union_all(select(numbers.c.n + 1).where(numbers.c.n < count - 1))
    original, changed = connection.execute(select(table).filter_by(**where)).one()._mapping, changes(numbers.c.n)
    values = [changed[c.name] if c.name in changed else literal(original[c], c.type) for c in table.c]
    connection.execute(table.insert().from_select(list(table.c), select(*values).select_from(numbers).where(true())))


def named(prefix, n):
    return literal(prefix, String) + cast(n + 10**9, String)


def fill_tasks(connection, made, half, start):
    fact = {"task_id": made.long, "version": made.version}
    fact_text = connection.scalar(select(task_events.c.text_id).filter_by(**fact))
    copy(connection, texts, {"id": fact_text}, 2 * half, lambda n: {"id": named("text", n)})

    def task(n):
        return {"id": named("task_", n), "task_id": named("task_", n), "created": start + n * SHORT}

    def in_long(n):
        return {"version": made.version + 1 + n, "time": start + n, "text_id": named("text", n)}

    def in_short(n):
        own = {"task_id": named("task_", n // SHORT), "subject": named("person", n // SHORT // PAGE)}
        return own | {"version": n % SHORT + 1, "time": start + n, "text_id": named("text", half + n)}

    copy(connection, tasks, {"id": made.short}, half // SHORT, task)
    copy(connection, task_agents, {"task_id": made.short}, half // SHORT, task)
    for changes in (in_long, in_short):
        copy(connection, task_events, fact, half, changes)
    connection.execute(tasks.update().filter_by(id=made.long).values(version=made.version + half))


def fill_sessions(connection, made, half, start):
    context = {"session_id": made.session, "number": 2}
    details = connection.scalar(select(entries.c.details).filter_by(**context))

    def session(n):
        times = {"created": start + n * SHORT, "updated": start + (n + 1) * SHORT - 1}
        return {"id": named("ses_", n), "name": named("name", n), "subject": named("person", n // PAGE), **times}

    def place(n, is_long):
        if is_long:
            return {"number": n + RUN, "time": start + n}
        return {"session_id": named("ses_", n // SHORT), "number": n % SHORT + RUN, "time": start + n}

    def entry(n, is_long):
        number = place(n, is_long)["number"]
        own = func.replace(details, '"base":2,', '"base":' + cast(number - number % RUN, String) + ",")
        return place(n, is_long) | {"details": own, "parent": (number - 1) * ((number % RUN + RUN - 1) // RUN)}

    copy(connection, sessions, {"id": made.session}, half // SHORT, session)
    for is_long in (True, False):
        copy(connection, entries, context, half, functools.partial(entry, is_long=is_long))
        held = context | {"source": made.rule}
        copy(connection, holdings, held, half // RUN, lambda n, is_long=is_long: place(n * RUN, is_long))
    connection.execute(sessions.update().filter_by(id=made.session).values(updated=datetime.now(UTC)))


def fill(url, made, size):
    """Copy `n` is dated `n` microseconds after the start, so that all lie in the past once they are written."""
    start, half, is_sqlite = datetime.now(UTC), size // 2, url.startswith("sqlite")
    engine = create_engine(url if is_sqlite else make_url(url).set(drivername="postgresql+psycopg"))
    with engine.begin() as connection:
        if is_sqlite:
            connection.exec_driver_sql("PRAGMA cache_size=-500000")
        fill_tasks(connection, made, half, microseconds(start))
        fill_sessions(connection, made, half, microseconds(start))
        if not is_sqlite:
            connection.exec_driver_sql("ANALYZE")  # as autovacuum would have by now
    engine.dispose()
    made.middle, made.halfway = start + timedelta(microseconds=half // 2), half // 2


def mixes(**choices):
    for values in itertools.product(*((None, *options) for options in choices.values())):
        yield {name: value for name, value in zip(choices, values, strict=True) if value}


def queries(memory, made):
    def query(call, mix, **fixed):
        arguments = {name: vars(made).get(value, value) for name, value in mix.items()}
        label = " ".join([call.__name__, *(f"{name}={value}" for name, value in mix.items())])
        return label, functools.partial(call, **arguments, **fixed)

    people, middle, task = ("busy", "rare"), ("middle",), memory.task(made.long)
    for scope in ({}, {"subject": "rare"}, {"parent": "long"}):
        for mix in mixes(status=("open", "blocked"), agent=people, until=middle):
            yield query(memory.find_tasks, scope | mix, limit=PAGE)
    for scope in ({}, {"subject": "rare"}, {"task": "long"}, {"task": "long", "item": "f1"}):
        for mix in mixes(kind=("fact_set", "constraint_added"), author=people, until=middle):
            yield query(memory.find_events, scope | mix, newest_first=True, limit=PAGE)
    for mix in mixes(agent=people, name=("rare 0",), task=("long",), subject=("rare",), until=middle):
        yield query(memory.find_sessions, mix, limit=PAGE)
    for scope in mixes(session=("session",), task=("long",), agent=people, subject=("rare",)):
        for mix in ({}, {"since": "middle"}, {"newest_first": True}, {"newest_first": True, "until": "middle"}):
            if scope:
                yield query(memory.find_contexts, scope | mix, limit=PAGE)
    for mix in mixes(at=middle, task=("long",), rule=("rule", "wordy")):
        for agent in people:
            yield query(memory.told, {"agent": agent} | mix)
    for held in (None, True, False):
        yield query(memory.holdings, {"source": "rule", "held": held}, limit=PAGE)
    context = memory.told("busy", made.middle).context.id
    late = pb.ListTranscriptRequest(session_id=made.session, page_size=PAGE, page_token=str(made.halfway))
    yield "transcript, first page", lambda: memory.transcript(made.session, limit=PAGE)
    yield "transcript, a late page", lambda: memory._connection.call(late)
    yield "explain", lambda: memory.explain(context)
    yield "replay", lambda: memory.replay(context)
    yield "verify_all subject=rare", lambda: memory.verify_all(subject="rare")
    yield "state at a version", lambda: task.state(made.halfway)
    yield "state at a time", lambda: task.state(made.middle)
    yield "diff", lambda: task.diff(PAGE, made.halfway)


def seconds(query):
    started = time.perf_counter()
    query()
    return time.perf_counter() - started


def medians(name, archives, rounds):
    timings = [[seconds(archive[name]) for archive in archives] for _ in range(rounds)]
    return map(statistics.median, zip(*timings, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", type=int, default=10_000)
    parser.add_argument("--large", type=int, default=1_000_000)
    parser.add_argument("--databases", nargs=2, metavar="URL", default=(None, None), help="empty; by default SQLite")
    arguments, archives, results = parser.parse_args(), [], []
    with contextlib.ExitStack() as stack:
        for database, size in zip(arguments.databases, (arguments.small, arguments.large), strict=True):
            print(f"Writing {size:,} events and as many contexts...", file=sys.stderr)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            settings = Settings(data=folder, port=0, database=database, rate_limit=10**6)
            memory = Client(stack.enter_context(serving(settings)), token=(folder / "admin.token").read_text())
            made = seed(memory)
            fill(settings.database_url, made, size)
            archives.append(dict(queries(memory, made)))
        for name in archives[0]:
            small, large = medians(name, archives, ROUNDS)
            if large > 1.3 * small:  # among hundreds of quick timings a few are noise, so a high one is taken at length
                small, large = medians(name, archives, 10 * ROUNDS)
            results.append((large / small, small * 1000, large * 1000, name))
    worst = {result[3].split()[0]: result for result in sorted(results)}
    print(f"Of {len(results)} queries, the worst of each kind. Target: a ratio of at most {TARGET}.")
    print("ratio  small ms  large ms")
    for ratio, small, large, name in sorted({*worst.values(), *(r for r in results if r[0] > TARGET)}, reverse=True):
        print(f"{ratio:5.2f}  {small:8.2f}  {large:8.2f}  {name}")
    sys.exit(max(results)[0] > TARGET)


if __name__ == "__main__":
    main()
