import contextlib
import copy
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tercet import Conflict, InvalidInput, NotFound
from tercet.v1 import tasks_pb2 as pb

CHANGES = [
    lambda task: task.set_fact("a", task.state().version),
    lambda task: task.add_step("Inserted", before="s1"),
    lambda task: task.claim_step(),
    lambda task: task.update_step("s1", "done"),
    lambda task: task.add_constraint("Rule", "low"),
    lambda task: [task.retire_constraint(rule.id) for rule in task.state().constraints[:1]],
    lambda task: task.mark_criterion("c1", "met", "Seen"),
    lambda task: task.revise_goal(f"Goal {task.state().version}"),
    lambda task: task.complete(),
    lambda task: task.set_status("open"),
]


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(CHANGES), min_size=5, max_size=12))
def test_any_past_version_or_time_reads_as_it_did_then(memory, changes):
    task = memory.create_task("Goal", ["Done"], steps=["Work"])
    seen = [task.state()]
    for change in changes:
        with contextlib.suppress(Conflict):
            change(task)
        seen.append(task.state())
    assert [task.state(state.version) for state in seen] == seen
    assert [task.state(state.time) for state in seen] == seen
    assert task.verify().ok


def test_the_past_includes_the_constraints_inherited_then(memory):
    parent = memory.create_task("Parent")
    task = memory.create_task("Child", parent=parent)
    rule = parent.add_constraint("For a while")
    parent.retire_constraint(rule, reason="Over")
    added, retired = memory.find_events(item=rule)
    assert [len(task.state(at).constraints) for at in (1, added.time, retired.time)] == [0, 1, 0]
    [difference] = task.diff(added.time)
    assert (difference.item, difference.after, difference.reason) == (rule, "Constraint (retired): For a while", "Over")
    for moment in (0, 2, -1, added.time - timedelta(days=1)):
        with pytest.raises(NotFound):
            task.state(moment)


def test_a_diff_names_what_changed_and_who_changed_it(memory, join):
    task = memory.create_task("Goal", steps=["Untouched"])
    task.set_fact("port", 1)
    join("coder").task(task.id).set_fact("port", 2, reason="Moved")
    task.record_decision("Ship")
    task.complete()
    assert [(d.kind, d.before, d.after, d.author, d.reason) for d in task.diff(3)] == [
        ("status", "open", "completed", "admin", ""),
        ("fact", "Fact port = 1", "Fact port = 2", "coder", "Moved"),
        ("decision", None, "Decision d1: Ship", "admin", ""),
    ]
    assert [(d.before, d.after) for d in task.diff(4, 3)] == [("Fact port = 2", "Fact port = 1")]
    assert task.diff(4, 4) == []


def test_tasks_are_found_by_each_filter(memory, join):
    billing = memory.create_task("Move BILLING", subject="ada")
    between = datetime.now(UTC)
    invoices = memory.create_task("迁移发票数据库", parent=billing)
    docs = join("writer").create_task("Write docs")
    join("coder").task(invoices.id).set_fact("host", 'Straße "7"')
    invoices.complete()
    docs.revise_goal("Write the manual")

    def found(*text, **filters):
        return [task.id for task in memory.find_tasks(*text, **filters)]

    assert found() == [docs.id, invoices.id, billing.id]
    assert found(status="completed") == found(agent="coder") == found(parent=billing) == [invoices.id]
    assert found(agent="coder", status="open") == found(subject="ada", agent="writer") == []
    assert found(agent="admin", status="completed") == found(subject="ada", status="completed") == [invoices.id]
    assert (found(until=between), found(since=between, agent="admin")) == ([billing.id], [invoices.id])
    assert (found("billing move"), found("发票"), found('STRASSE "7"')) == ([billing.id], [invoices.id], [invoices.id])
    assert found("billing docs") == found("reason") == found("%") == []
    assert memory.find_tasks("docs")[0].goal == "Write the manual"
    with pytest.raises(InvalidInput, match="completed"):
        found(status="done")


def test_events_are_found_by_each_filter(memory, join):
    first, second = memory.create_task("First", subject="ada"), memory.create_task("Second")
    coder = join("coder")
    for task in (first, second):
        coder.task(task.id).set_fact("a", 1)
        task.set_fact("a", 2)
    events = memory.find_events()

    def found(**filters):
        return [events.index(event) for event in memory.find_events(**filters)]

    assert found(kind="fact_set") == [2, 3, 4, 5]
    assert found(author="coder") == [2, 4]
    assert found(author="admin", kind="fact_set", newest_first=True) == [5, 3]
    assert found(since=events[1].time, until=events[3].time) == [1, 2]
    assert found(task=second, item="f1", author="admin") == [5]
    assert found(subject="ada") == found(task=first, subject="ada") == [0, 2, 3]
    assert found(task=second, subject="ada") == found(item="con_none") == []
    for filters in ({"kind": "fact"}, {"item": "f1"}):
        with pytest.raises(InvalidInput):
            found(**filters)


@pytest.mark.parametrize(
    ("request_", "field"),
    [
        (pb.ListTasksRequest(), "tasks"),
        (pb.ListTasksRequest(agent="admin"), "tasks"),
        (pb.ListTasksRequest(text="goal"), "tasks"),
        (pb.ListTaskEventsRequest(), "events"),
        (pb.ListTaskEventsRequest(newest_first=True), "events"),
    ],
)
def test_pages_join_up(memory, request_, field):
    request_ = copy.copy(request_)  # both set-ups get the same object
    for number in range(6):
        memory.create_task(f"Goal {number}")
    whole, pages = getattr(memory._connection.call(request_), field), []
    request_.page_size = 2
    while not pages or request_.page_token:
        reply = memory._connection.call(request_)
        pages.append(list(getattr(reply, field)))
        request_.page_token = reply.next_page_token
    assert pages == [whole[0:2], whole[2:4], whole[4:6]]
