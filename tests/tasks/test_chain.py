from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from tercet import NotFound
from tercet_server.storage.texts import texts
from tercet_server.tasks import erasure
from tercet_server.tasks.tables import task_events, tasks


@pytest.fixture
def task(memory):
    return memory.create_task("Goal", ["Done"], ["Be safe"], steps=["One", "Two"], subject="ada")


def event(task, version):
    return (task_events.c.task_id == task.id) & (task_events.c.version == version)


def text(task, version):
    return texts.c.id == select(task_events.c.text_id).where(event(task, version)).scalar_subquery()


def run(database, *statements):
    with database.write() as connection:
        for statement in statements:
            connection.execute(statement)


@pytest.mark.parametrize(
    ("tamper", "version", "problem"),
    [
        (lambda task: task_events.update().where(event(task, 3)).values(author="eve"), 3, "altered"),
        (lambda task: task_events.update().where(event(task, 3)).values(time=datetime.now(UTC)), 3, "altered"),
        (lambda task: task_events.update().where(event(task, 3)).values(origin=1), 3, "altered"),
        (lambda task: task_events.update().where(event(task, 3)).values(subject=None), 3, "altered"),
        (lambda task: task_events.delete().where(event(task, 1)), 1, "missing"),
        (lambda task: task_events.delete().where(event(task, 3)), 3, "missing"),
        (lambda task: task_events.delete().where(event(task, 5)), 5, "missing"),
        (lambda task: texts.update().where(text(task, 3)).values(body=b"{}"), 3, "altered"),
        (lambda task: texts.update().where(text(task, 3)).values(body=None), 3, "no erasure"),
        (lambda task: texts.update().where(text(task, 3)).values(body=None, erasure="era_made_up"), 3, "no erasure"),
        (lambda task: texts.delete().where(text(task, 3)), 3, "missing"),
        (lambda task: tasks.update().where(tasks.c.id == task.id).values(version=3), 4, "past"),
        (lambda task: tasks.update().where(tasks.c.id == task.id).values(status="completed"), None, "status"),
    ],
)
def test_verify_names_the_first_altered_or_missing_event(memory, database, task, tamper, version, problem):
    assert task.verify().ok
    run(database, tamper(task))
    result = memory.task(task.id).verify()
    assert (result.ok, result.broken_at) == (False, version)
    assert problem in result.problem
    assert len(task.history()) >= 4


def test_only_a_head_kept_elsewhere_shows_a_rewritten_tail(database, replica, admin, task):
    events, cached = task.history(), replica.brief(admin, task.id)
    row = tasks.update().where(tasks.c.id == task.id).values(version=4, head=events[3].hash)
    run(database, task_events.delete().where(event(task, 5)), row)
    task.add_step("Another second step")
    assert task.verify().ok
    assert task.verify(events[3].hash).ok
    assert not task.verify(events[4].hash).ok
    assert [brief.progress[1].text for brief in (cached, replica.brief(admin, task.id))] == [
        "Step s2 (pending): Two",
        "Step s2 (pending): Another second step",
    ]


def test_erasure_leaves_tombstones_and_a_chain_that_verifies(memory, database, replica, admin, task):
    child = memory.create_task("Child", parent=task, subject="bob")
    other = memory.create_task("Other")
    head, _ = task.state().head, child.state()  # the server has both in its cache
    with database.write() as connection:
        assert replica.erase(connection, admin.tenant, [task.id], "era_1", "admin") == [task.id, child.id]
        assert replica.erase(connection, admin.tenant, [task.id], "era_2") == []
    assert {(e.text, e.data, e.reason, e.erasure) for e in task.history()} == {("[erased]", None, "", "era_1")}
    assert [event.kind for event in child.watch()] == ["task_created", "task_erased"]
    assert task.verify(head).ok
    assert child.verify().ok
    for attempt in (task.state, child.state, lambda: task.state(1), lambda: task.set_fact("a", "b")):
        with pytest.raises(NotFound, match="erased"):
            attempt()
    assert [(t.goal, t.subject) for t in memory.find_tasks(status="erased", agent="admin")] == [("[erased]", None)] * 2
    assert memory.find_events(subject="ada") == memory.find_tasks("Goal") == []
    assert other.state().goal == "Other"


def test_tasks_are_chosen_for_erasure_with_their_subtasks(memory, database, admin, task):
    child, idle = memory.create_task("Child", parent=task, subject="bob"), memory.create_task("Idle")
    cutoff = datetime.now(UTC)
    child.set_fact("still", "busy")

    def chosen(**filters):
        with database.read() as connection:
            return set(erasure.select_ids(connection, admin.tenant, **filters))

    assert chosen() == {task.id, child.id, idle.id}
    assert chosen(subject="ada") == chosen(ids=[task.id]) == {task.id, child.id}
    assert (chosen(subject="bob"), chosen(idle_since=cutoff), chosen(ids=[])) == ({child.id}, {idle.id}, set())
