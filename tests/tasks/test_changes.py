import asyncio

import pytest

from tercet import AsyncClient, Conflict, InvalidInput, NotFound, PermissionDenied
from tercet.v1 import tasks_pb2 as pb


def test_a_task_holds_what_it_was_given(memory):
    constraints = ["Never touch production", ("小步提交", "low", "style guide")]
    made = memory.create_task("Move billing", criteria="Tests pass", constraints=constraints, steps=["Dump", "Load"])
    state = memory.task(made.id).state()
    assert (state.goal, state.status, state.author, state.version) == ("Move billing", "open", "admin", 6)
    assert [(c.id, c.text, c.status) for c in state.criteria] == [("c1", "Tests pass", "open")]
    assert [(c.text, c.priority, c.source) for c in state.constraints] == [
        ("Never touch production", "high", ""),
        ("小步提交", "low", "style guide"),
    ]
    assert [(s.id, s.status, s.owner) for s in state.steps] == [("s1", "pending", None), ("s2", "pending", None)]


def test_each_change_is_an_event_with_author_time_and_reason(memory, join):
    task = memory.create_task("Goal")
    theirs = join("coder").task(task.id)
    rule = theirs.add_constraint("No force pushes", reason="Lost a branch")
    theirs.set_priority(rule, "low", reason="Backups exist")
    task.retire_constraint(rule, reason="Branch is protected")
    task.revise_goal("Better goal", reason="Scope grew")
    events = task.history()
    assert [(e.version, e.kind, e.author, e.reason) for e in events] == [
        (1, "task_created", "admin", ""),
        (2, "constraint_added", "coder", "Lost a branch"),
        (3, "constraint_reprioritised", "coder", "Backups exist"),
        (4, "constraint_retired", "admin", "Branch is protected"),
        (5, "goal_revised", "admin", "Scope grew"),
    ]
    assert [e.time for e in events] == sorted({e.time for e in events})
    assert (task.state().constraints, task.state().goal) == ([], "Better goal")


@pytest.mark.parametrize("value", ["", "nul \0 and\nlines", 0, False, 5432, 10**30, {"hosts": ["a", None]}])
def test_a_new_value_supersedes_a_fact_and_history_keeps_both(memory, value):
    task = memory.create_task("Goal")
    task.set_fact("db", "old")
    task.set_fact("db", value)
    assert [(f.key, f.value, type(f.value)) for f in task.state().facts] == [("db", value, type(value))]
    assert [e.data["value"] for e in task.history()[1:]] == ["old", value]


def test_an_agent_weakens_only_what_it_added(memory, join):
    task = memory.create_task("Goal", criteria=["Tests pass"])
    rule = task.add_constraint("Ask first", "medium")
    theirs = join("coder").task(task.id)
    for attempt in (
        lambda: theirs.retire_constraint(rule),
        lambda: theirs.set_priority(rule, "low"),
        lambda: theirs.revise_goal("Do nothing"),
        lambda: theirs.reword_criterion("c1", "Anything"),
    ):
        with pytest.raises(PermissionDenied):
            attempt()
    theirs.set_priority(rule, "high")
    with pytest.raises(PermissionDenied):
        theirs.retire_constraint(rule)
    theirs.retire_constraint(theirs.add_constraint("Mine"))
    assert [(c.id, c.priority) for c in task.state().constraints] == [(rule, "high")]


def test_an_auditor_reads_and_cannot_write(memory, join):
    task = memory.create_task("Goal")
    auditor = join("eve", role="auditor")
    seen = auditor.task(task.id)
    assert seen.state().goal == "Goal"
    for attempt in (lambda: auditor.create_task("Mine"), lambda: seen.set_fact("a", "b"), seen.complete):
        with pytest.raises(PermissionDenied):
            attempt()


def test_another_tenant_finds_nothing(server, memory):
    task = memory.create_task("Goal")
    task.state()  # so that it is cached
    stranger = server.client(server.new_tenant_token())
    borrowed = type(task)(stranger._connection, task.id)
    for attempt in (
        lambda: stranger.task(task.id),
        lambda: stranger.create_task("Child", parent=task.id),
        lambda: borrowed.set_fact("a", "b"),
        lambda: borrowed.state(1),
        lambda: borrowed.diff(1),
        lambda: next(iter(borrowed.watch())),
        borrowed.state,
        borrowed.verify,
        borrowed.complete,
    ):
        with pytest.raises(NotFound):
            attempt()
    assert stranger.find_tasks() == stranger.find_events() == []


def test_subtasks_inherit_constraints_and_subject(memory):
    root = memory.create_task("Root", constraints=["From the root"], subject="ada")
    child = memory.create_task("Child", parent=root)
    leaf = memory.create_task("Leaf", constraints=["Its own"], parent=child.id)
    assert leaf.state().subject == "ada"
    late = root.add_constraint("Added later")
    assert [(c.text, c.task_id) for c in leaf.state().constraints] == [
        ("From the root", root.id),
        ("Added later", root.id),
        ("Its own", leaf.id),
    ]
    with pytest.raises(NotFound, match="inherited"):
        leaf.retire_constraint(late)
    root.retire_constraint(late)
    assert len(leaf.state().constraints) == 2
    assert root.state().subtask_ids == [child.id]


def test_nesting_has_a_limit(memory):
    task = None
    for _ in range(16):
        task = memory.create_task("Level", parent=task)
    with pytest.raises(InvalidInput, match="16 levels"):
        memory.create_task("Too deep", parent=task)


def test_unmet_criteria_take_a_recorded_override(memory):
    task = memory.create_task("Goal", criteria=["Tests pass", "Docs written"])
    with pytest.raises(InvalidInput, match="no evidence"):
        task.mark_criterion("c1", "met")
    task.mark_criterion("c1", "met", "212 passed")
    with pytest.raises(Conflict, match="not met: c2"):
        task.complete()
    with pytest.raises(InvalidInput, match="reason"):
        task.complete(override=True)
    with pytest.raises(InvalidInput, match="complete"):
        task.set_status("completed")
    task.complete(override=True, reason="Docs follow next week")
    assert (task.state().status, task.state().overridden) == ("completed", ["c2"])
    assert task.history()[-1].reason == "Docs follow next week"
    with pytest.raises(Conflict, match="completed"):
        task.add_criterion("One more")
    task.set_status("open")
    task.reword_criterion("c1", "Tests pass on PostgreSQL")
    assert [c.status for c in task.state().criteria] == ["open", "open"]


def test_steps_keep_their_place_in_the_plan(memory):
    task = memory.create_task("Goal", steps=["first", "last"])
    for text in ("second", "third"):
        task.add_step(text, before="s2")
    task.update_step("s1", "done", result="ok")
    assert [step.text for step in task.state().steps] == ["first", "second", "third", "last"]


def test_a_stale_write_conflicts(memory):
    task = memory.create_task("Goal")
    seen = task.if_version(task.state().version)
    seen.set_fact("n", 1)
    for attempt in (lambda: seen.set_fact("n", 2), seen.complete):
        with pytest.raises(Conflict, match="version 2, not 1"):
            attempt()


def test_a_retried_write_happens_once(memory):
    send = memory._connection.call
    create = pb.CreateTaskRequest(goal="Goal", request_id="one")
    assert send(create) == send(create)
    change = pb.ChangeTaskRequest(task_id=send(create).id, changes=[{"add_step": {"text": "Once"}}], if_version=1)
    assert send(change) == send(change)
    assert [event.kind for event in memory.find_events()] == ["task_created", "step_added"]


@pytest.mark.parametrize(
    ("attempt", "error"),
    [
        (lambda memory, task: memory.create_task(" "), InvalidInput),
        (lambda memory, task: memory.create_task("x" * 100_001), InvalidInput),
        (lambda memory, task: memory.create_task("Goal", ["ok", ""]), InvalidInput),
        (lambda memory, task: memory.create_task("Goal", ["ok"] * 1001), InvalidInput),
        (lambda memory, task: memory.create_task("Goal", constraints=[("Rule", "urgent")]), InvalidInput),
        (lambda memory, task: memory.create_task("Goal", constraints=[{"text": "Rule"}]), InvalidInput),
        (lambda memory, task: memory.create_task("Goal", parent="task_none"), NotFound),
        (lambda memory, task: memory.task(""), InvalidInput),
        (lambda memory, task: task.add_constraint(7), InvalidInput),
        (lambda memory, task: task.retire_constraint("c1"), NotFound),
        (lambda memory, task: task.set_fact("", "value"), InvalidInput),
        (lambda memory, task: task.set_fact("key", None), InvalidInput),
        (lambda memory, task: task.set_fact("key", float("nan")), InvalidInput),
        (lambda memory, task: task.mark_criterion("c1", "passed", "evidence that must not stay"), InvalidInput),
        (lambda memory, task: task.add_evidence("c1", ref="m12"), InvalidInput),
        (lambda memory, task: task.update_step("s1"), InvalidInput),
        (lambda memory, task: task.claim_step("s1", lapse_seconds=float("nan")), InvalidInput),
        (lambda memory, task: task.add_step("Step", before="s9"), NotFound),
    ],
)
def test_bad_input_stores_nothing(memory, attempt, error):
    task = memory.create_task("Goal", criteria=["Done"], steps=["Work"])
    with pytest.raises(error):
        attempt(memory, task)
    assert len(memory.find_events()) == 3


def test_the_async_client_changes_and_watches(server, token):
    async def run():
        async with AsyncClient(server.address, token=token) as memory:
            task = await memory.create_task("Goal")
            await task.set_fact("port", 5432)
            return await anext(aiter(task.watch(after=1)))

    assert asyncio.run(run()).text == "Fact port = 5432"
