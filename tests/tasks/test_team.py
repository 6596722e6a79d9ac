import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from servers import Server
from tercet import Conflict, InvalidInput, Unavailable


def test_sixteen_agents_change_one_task_at_once(memory, join):
    task = memory.create_task("Goal", steps=[f"Step {n}" for n in range(40)])
    task.set_fact("count", 0)
    handles = [join(f"agent-{n}").task(task.id) for n in range(16)]

    def work(number):
        mine, claimed = handles[number], []
        mine.add_constraint(f"Rule {number}")
        for round in range(3):
            mine.set_fact(f"{number}-{round}", round)
        while True:
            try:
                claimed.append(mine.claim_step())
            except Conflict:
                break
            mine.update_step(claimed[-1], "done")
        while True:
            state = mine.state()
            try:
                mine.if_version(state.version).set_fact("count", state.fact("count") + 1)
            except Conflict:
                continue
            return claimed

    with ThreadPoolExecutor(16) as pool:
        claims = list(pool.map(work, range(16)))
    state = task.state()
    assert state.fact("count") == 16
    assert (len(state.constraints), len(state.facts)) == (16, 49)
    assert sorted((id, f"agent-{n}") for n, ids in enumerate(claims) for id in ids) == sorted(
        (step.id, step.owner) for step in state.steps
    )
    assert [event.version for event in task.history()] == list(range(1, 42 + 16 * 5 + 80 + 1))
    assert task.state(state.version) == state
    assert task.verify(state.head).ok


def test_two_agents_cannot_hold_one_step(memory, join):
    task = memory.create_task("Goal", steps=["Only step"])
    first, second = (join(name).task(task.id) for name in ("first", "second"))
    first.claim_step("s1")
    for attempt in (
        lambda: second.claim_step("s1"),
        lambda: second.update_step("s1", "active"),
        lambda: second.update_step("s1", "done"),
        lambda: task.claim_step("s1"),
    ):
        with pytest.raises(Conflict, match="held by first"):
            attempt()
    task.update_step("s1", "pending", reason="Reassigned")
    assert second.claim_step() == "s1"
    task.set_status("cancelled")
    assert [(step.status, step.owner) for step in task.state().steps] == [("pending", None)]


def test_a_claim_lapses_when_its_owner_falls_silent(memory, join):
    task = memory.create_task("Goal", steps=["Only step"])
    silent, heir = (join(name).task(task.id) for name in ("silent", "heir"))
    silent.claim_step("s1", lapse_seconds=1)
    lapse = next(iter(task.watch(after=3)))
    assert (lapse.kind, lapse.author, lapse.reason) == ("claim_lapsed", "tercet", "silent was silent for 1 s.")
    assert (lapse.time - task.history()[2].time).total_seconds() >= 1
    heir.claim_step("s1")
    heir.update_step("s1", "done", result="Mine")
    with pytest.raises(Conflict, match="finished by heir"):
        silent.update_step("s1", "failed")
    assert task.verify().ok


@pytest.mark.parametrize("sign", ["turn", "keep_alive", "change"])
def test_only_the_owners_signs_of_life_keep_a_claim(memory, join, replica, coder, admin, monkeypatch, sign):
    task = memory.create_task("Goal", steps=["First", "Second"])
    theirs = join("coder").task(task.id)
    theirs.claim_step("s2", lapse_seconds=100)
    clock = [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    give = {
        "turn": lambda: replica.brief(coder, task.id),
        "keep_alive": lambda: replica.change(coder, task.id, lambda draft: []),
        "change": lambda: replica.run_tool(coder, task.id, "", "tercet_set_fact", {"key": "t", "value": clock[0]}),
    }[sign]
    for _ in range(4):
        clock[0] += 99
        give()
    held = replica.brief(coder, task.id)
    assert (held.open_step, replica.brief(admin, task.id).open_step) == ("Second", "First")
    for _ in range(2):
        clock[0] += 70
        lapsed = replica.brief(admin, task.id)
    assert [brief.progress[1].text for brief in (held, lapsed)] == [
        "Step s2 (active, owner coder): Second",
        "Step s2 (pending): Second",
    ]
    assert lapsed.progress[1].version > held.progress[1].version


def test_a_watcher_resumes_without_gaps(memory):
    task = memory.create_task("Goal", steps=[f"Step {n}" for n in range(250)])
    stream = iter(task.watch(after=10))
    assert [event.version for event in itertools.islice(stream, 241)] == list(range(11, 252))
    task.set_fact("live", "yes")
    assert next(stream).text == "Fact live = yes"
    with pytest.raises(InvalidInput, match="252"):
        next(iter(task.watch(after=999)))


def test_events_and_a_watcher_outlive_a_crash(tmp_path):
    with Server(tmp_path) as server:
        task = server.operator().create_task("Goal", steps=["Work"])
        task.claim_step()
        stream = iter(task.watch())
        assert [next(stream).version for _ in range(3)] == [1, 2, 3]
        before = task.state()
        server.kill()
        server.start()
        assert task.state() == before
        task.set_fact("after", "the crash")
        assert next(stream).version == 4
        stream.close()


def test_watchers_are_limited_and_free_their_places(memory, replica, admin):
    task = memory.create_task("Goal")
    streams = [replica.watchers.watch(admin, task.id, 0) for _ in range(66)]
    assert all(next(stream) for stream in streams[:64])
    with pytest.raises(Unavailable, match="64 watchers"):
        next(streams[64])
    streams[0].close()
    assert next(streams[65])[0].kind == "task_created"
