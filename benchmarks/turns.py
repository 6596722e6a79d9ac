"""The cost of a turn, at every size. Each function yields rows: what, figure, what it is held against, and the target.

A turn stores a tool round of about 600 tokens, recalls from 10,000 notes with a fresh query, and reads the messages of
a context of at most 16,000 tokens. Times are medians in milliseconds, through the SDK, unless a row says otherwise.
"""

import itertools
import json
import multiprocessing
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from dependencies import Chroma, PostgreSQL
from servers import Server
from tercet import Client
from workload import OPENING, milliseconds, notes, p95, question, tool_round

BUDGET, NOTES = 16_000, 10_000
_NUMBERS = itertools.count()


class Agent:
    def __init__(self, memory, budget=BUDGET, space="library", name=None):
        task = memory.create_task(
            "Review the library", criteria=["Each module is read"], constraints=["Change nothing"]
        )
        self.session = memory.session(name or uuid.uuid4().hex, task=task, spaces=[space])
        self.context = self.session.assemble(OPENING, budget=budget, query="")
        self.sent_bytes = 0

    def turn(self, query=True, characters=2400):
        """`query` is True for a fresh one, None for the default, or empty for no recall."""
        new, query = tool_round(next(_NUMBERS), characters), question() if query is True else query
        self.sent_bytes += len(json.dumps(new))
        start = time.perf_counter()
        self.context = self.session.assemble(new, query=query)
        assert self.context.messages
        return 1000 * (time.perf_counter() - start)

    def append(self, rounds):
        self.session.append([message for _ in range(rounds) for message in tool_round(next(_NUMBERS))])

    def turns(self, count, query=True):
        return [self.turn(query) for _ in range(count)]


def _side_by_side(*turns, count=200):
    """Medians of turns taken in alternation, so that a slow minute of the machine falls on all alike."""
    times = [[] for _ in turns]
    for _ in range(count // 20):
        for taken, turn in zip(times, turns, strict=True):
            taken += [turn() for _ in range(20)]
    return times


def beside_the_peer(server, folder):
    from peer import Peer

    start = time.perf_counter()
    peer = Peer(folder / "peer", notes(NOTES))
    peer_load = time.perf_counter() - start

    def peer_turn():
        del peer.history[:-120]  # its cost grows with the session, so it is given a short one
        return milliseconds(peer.turn, tool_round(next(_NUMBERS)), question(), BUDGET)

    fresh, default, bare = (Agent(server.operator()) for _ in range(3))
    theirs, *ours = _side_by_side(peer_turn, fresh.turn, lambda: default.turn(None), lambda: bare.turn(""), count=400)
    yield "A turn, against the peer's", median(ours[0]), median(theirs), 1 / 3
    yield "A turn at p95, against the peer's", p95(ours[0]), p95(theirs), 1 / 2
    yield "A turn with the default query, against the peer's", median(ours[1]), median(theirs), 1 / 2
    yield "A turn without recall, against the peer's turn", median(ours[2]), median(theirs), 1 / 10
    load = milliseconds(server.operator().remember_many, notes(NOTES, NOTES), space="second") / 1000
    yield "Loading 10,000 notes (s), against the peer", load, peer_load, 1
    server.stop()
    peer_start = milliseconds(
        subprocess.run, [sys.executable, Path(__file__).with_name("peer.py")], capture_output=True, check=True
    )
    yield "A second start, against the peer's import and model load", milliseconds(server.start), peer_start, 1 / 4


def long_session(server, folder):
    def stored_bytes():
        return sum(file.stat().st_size for file in server.data.glob("tercet.db*") if file.suffix != ".db-shm")

    server.stop()
    before = stored_bytes()
    memory = server.start().operator()
    old = Agent(memory)
    old.turns(10_000)
    server.stop()
    yield (
        "Storage after 10,000 turns (MB), against the messages",
        (stored_bytes() - before) / 1e6,
        old.sent_bytes / 1e6,
        3,
    )
    young = Agent(server.start().operator())
    young.turns(60)
    old.session = server.operator().session(old.session.name)
    first = old.turn()
    early, late = map(median, _side_by_side(young.turn, old.turn, count=80))
    yield "Turn 10,000, against turn 100", late, early, 1.2
    yield "Its first turn after a restart, against turn 100", first, early, 10


def two_calls(server, folder):
    """The README's loop stores the reply when it comes, and sends the results with the next turn."""
    agent, usual = Agent(server.operator()), Agent(server.operator())

    def turn():
        (reply, result), query = tool_round(next(_NUMBERS)), question()
        stored = milliseconds(agent.session.append, reply)
        return stored + milliseconds(lambda: agent.session.assemble(result, query=query).messages)

    yield "`append` and then `assemble`, against one call", *map(median, _side_by_side(turn, usual.turn)), None


def large_budgets(server, folder):
    usual = Agent(server.operator())
    for budget, target in ((167_000, 2), (900_000, 6)):
        large = Agent(server.operator(), budget)
        while large.context.tokens < 0.65 * budget:  # it spends its life between half full and full
            large.append(rounds=20)
            large.turn()
        times = _side_by_side(large.turn, usual.turn, count=40 if budget < 200_000 else 160)
        yield f"A turn at a budget of {budget:,}, against 16,000", *map(median, times), target


def large_reads(server, folder):
    def compaction(budget):
        agent, times = Agent(server.operator(), budget), []
        while len(times) < 4:
            taken = agent.turn("")
            times += [taken] if agent.context.report.rewrite else []
        return median(times[1:])

    yield "A compaction at 160,000, against one at 16,000", compaction(160_000), compaction(BUDGET), 10
    agents = {characters: Agent(server.operator()) for characters in (10_000_000, 1_000_000)}
    sizes = [median(agent.turn("", characters) for _ in range(9)) for characters, agent in agents.items()]
    yield "A turn with a 10 MB result, against 1 MB", *sizes, 10


def many_notes(server, folder):
    memory = server.operator()
    for space, count in (("large", 10 * NOTES), ("usual", NOTES)):
        memory.remember_many(notes(count, characters=25), space=space)  # short, since embedding them takes the time
    server.wait_until_idle()
    recalls = [lambda space=space: milliseconds(memory.recall, question(), space=space) for space in ("large", "usual")]
    yield "Recall among 100,000 notes, against 10,000", *map(median, _side_by_side(*recalls)), 1.5


def _work(address, token, count, barrier):
    agents = [Agent(Client(address, token=token)) for _ in range(count)]
    agents[0].turn()  # reads the workload before the clock starts
    barrier.wait()
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda agent: agent.turns(1280 // 64 if count > 1 else 640), agents))


def _turns_a_second(servers, token, count):
    """The agents run in a process for each server. Any error of theirs ends the benchmark."""
    spawning = multiprocessing.get_context("spawn")
    barrier = spawning.Barrier(len(servers) + 1)
    crowds = [spawning.Process(target=_work, args=(s.address, token, count // len(servers), barrier)) for s in servers]
    for crowd in crowds:
        crowd.start()
    barrier.wait(300)
    start = time.perf_counter()
    for crowd in crowds:
        crowd.join()
        assert crowd.exitcode == 0
    return (1280 if count > 1 else 640) / (time.perf_counter() - start)


def many_agents(server, folder):
    alone, crowd = (_turns_a_second([server], server.token_file.read_text(), count) for count in (1, 64))
    yield "Turns a second of one agent, against 64 at once", alone, crowd, 1


def during_ingest(server, folder):
    agent, busy = Agent(server.operator()), []
    quiet = agent.turns(400)
    ingest = threading.Thread(
        target=server.operator().remember_many, args=(notes(3000, 500_000),), kwargs={"space": "bulk"}
    )
    ingest.start()
    while ingest.is_alive():
        busy.append(agent.turn())
    yield "A turn during a bulk ingest at p95, against a quiet one", p95(busy), p95(quiet), 3
    server.wait_until_idle()


def postgresql(server, folder):
    with PostgreSQL() as database, Chroma(folder) as chroma:
        flags = "--database", database.new_database(), "--chroma", chroma.url
        with Server(folder / "first", *flags) as first, first.replica(folder / "second") as second:
            load(first)
            token, embedded, shared = first.token_file.read_text(), Agent(server.operator()), Agent(first.operator())
            for what, query in (("A turn", True), ("A turn without recall", "")):
                times = _side_by_side(lambda query=query: shared.turn(query), lambda query=query: embedded.turn(query))
                yield f"{what} on PostgreSQL, against embedded", *map(median, times), None
            moving, handles = Agent(first.operator()), itertools.cycle([second.operator(), first.operator()])

            def on_the_other_replica():
                moving.session = next(handles).session(moving.session.name)
                return moving.turn()

            times = _side_by_side(on_the_other_replica, shared.turn)
            yield "A turn that changes replica, against one that stays", *map(median, times), None
            rates = [_turns_a_second(replicas, token, 64) for replicas in ([first, second], [first])]
            yield "Turns a second of 64 agents on two replicas, against one", *rates, None


def load(server):
    server.operator().remember_many(notes(NOTES), space="library")
    server.wait_until_idle()


GROUPS = (
    two_calls,
    large_budgets,
    large_reads,
    many_agents,
    during_ingest,
    beside_the_peer,
    long_session,
    postgresql,
    many_notes,
)
