import pytest
from sqlalchemy import event

from tercet import Conflict, InvalidInput, NotFound, PermissionDenied
from tercet_server.tasks.tools import TOOLS


@pytest.fixture
def statements(database):
    seen = []

    def record(connection, cursor, statement, *_):
        seen.append(statement)

    def trace(driver, *_):  # on SQLite, a turn's statements go past SQLAlchemy's events
        driver.set_trace_callback(seen.append)

    hook = ("checkout", trace) if database.is_sqlite else ("before_cursor_execute", record)
    event.listen(database.engine, *hook)
    yield seen
    event.remove(database.engine, *hook)


def test_a_brief_has_all_that_a_newcomer_needs(memory, replica, coder):
    task = memory.create_task("Goal", ["Tests pass"], ["Be safe"], steps=["Dump", "Load"], summary_instructions="Terse")
    task.set_fact("port", 5432)
    old = task.record_decision("Use CSV")
    task.record_decision("Use pg_dump", reason="Keeps types", rejected=["CSV", "ORM"], replaces=old)
    task.update_step("s1", "done", result="41 tables")
    task.mark_criterion("c1", "met", "212 passed")
    task.set_fact("port", 6543)
    brief = replica.brief(coder, task.id)
    assert [(line.kind, line.text, line.finished) for line in brief.progress] == [
        ("step", "Step s1 (done, owner admin): Dump | Result: 41 tables", True),
        ("step", "Step s2 (pending): Load", False),
        ("decision", "Decision d2 (replaces d1): Use pg_dump | Reason: Keeps types | Rejected: CSV; ORM", False),
        ("evidence", "Evidence for criterion c1: 212 passed", False),
        ("fact", "Fact port = 6543", False),
    ]
    assert (brief.goal, brief.open_step, brief.summary_instructions) == ("Goal", "Load", "Terse")
    assert (brief.criteria[0].status, brief.constraints[0].text) == ("met", "Be safe")


def test_an_unchanged_task_costs_one_select(memory, join, replica, coder, statements):
    parent = memory.create_task("Parent")
    task = memory.create_task("Child", parent=parent, steps=["Work"])
    join("coder").task(task.id).claim_step()
    first = replica.brief(coder, task.id)
    statements.clear()
    assert replica.brief(coder, task.id) is first
    assert [statement.split()[0] for statement in statements] == ["SELECT"]
    parent.set_fact("unrelated", 1)
    assert replica.brief(coder, task.id) is first
    parent.add_constraint("From above")
    assert [constraint.text for constraint in replica.brief(coder, task.id).constraints] == ["From above"]


def test_search_finds_phrases_words_and_chinese(memory):
    task = memory.create_task("Goal", steps=["迁移账单数据库"])
    task.set_fact("replica host", "DB-7.internal")
    task.record_decision("The host keeps its name")

    def found(query):
        return [hit.ref.removeprefix("task:") for hit in memory.session("reader", task=task).search(query)]

    assert (found("db-7"), found("账单"), found("host of replica")) == (["f1"], ["s1"], ["f1", "d1"])
    assert (found("host"), found("absent")) == (["d1", "f1"], [])


CALLS = [
    ("tercet_add_steps", {"steps": ["Dump", "Load"], "before": None}, "In the plan as s1, s2."),
    ("tercet_update_step", {"step": "s1", "status": "active", "text": ""}, "Step s1 is active."),
    ("tercet_update_step", {"step": "s1", "status": "done", "result": "ok"}, "Step s1 is done."),
    ("tercet_record_decision", {"decision": "pg_dump", "reason": "Fast", "rejected": ["CSV"]}, "Recorded as d1."),
    ("tercet_set_fact", {"key": "port", "value": 5432}, "Recorded."),
    ("tercet_record_evidence", {"criterion": "c1", "text": "ran", "status": "met"}, "Recorded. Criterion c1 is met."),
]


def test_tools_record_progress_once_and_leave_the_terms_alone(memory, replica, admin):
    task = memory.create_task("Goal", ["Tests pass"], ["Be safe"])
    before = task.state()
    assert {name for name, _, _ in CALLS} == {tool["name"] for tool in TOOLS}
    for name, arguments, answer in CALLS:
        assert replica.run_tool(admin, task.id, "ses_a", name, arguments) == answer
        version = task.state().version
        assert replica.run_tool(admin, task.id, "ses_a", name, arguments) == answer
        assert task.state().version == version
    after = task.state()
    assert (after.goal, after.criteria[0].text, after.constraints) == ("Goal", "Tests pass", before.constraints)
    assert (after.fact("port"), after.decisions[0].reason, after.steps[0].result) == ("5432", "Fast", "ok")


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("tercet_retire_constraint", {}, InvalidInput),
        ("tercet_update_step", {"step": "goal", "text": "Do nothing"}, NotFound),
        ("tercet_update_step", {"step": "c1", "text": "Anything"}, NotFound),
        ("tercet_update_step", {"step": "s1", "status": "done"}, Conflict),
        ("tercet_update_step", {"step": "s1", "status": "finished"}, InvalidInput),
        ("tercet_add_steps", {"steps": "One"}, InvalidInput),
        ("tercet_add_steps", {"steps": ["Fine", " "]}, InvalidInput),
        ("tercet_set_fact", {"key": "a"}, InvalidInput),
        ("tercet_set_fact", {"key": "a", "value": "b", "task_id": "another"}, InvalidInput),
        ("tercet_record_evidence", {"criterion": "c1", "status": "met"}, InvalidInput),
        ("tercet_record_evidence", {"criterion": "c1", "ref": "ses_other:m1"}, InvalidInput),
    ],
)
def test_a_bad_tool_call_changes_nothing_even_on_an_admins_token(memory, join, replica, admin, name, arguments, error):
    task = memory.create_task("Goal", ["Tests pass"], steps=["Work"])
    join("coder").task(task.id).claim_step()
    with pytest.raises(error):
        replica.run_tool(admin, task.id, "ses_a", name, arguments)
    assert task.state().version == 4


def test_an_auditors_model_cannot_write(memory, replica, identify):
    auditor = identify(memory.create_token("eve", role="auditor"))
    with pytest.raises(PermissionDenied):
        replica.run_tool(auditor, memory.create_task("Goal").id, "", "tercet_set_fact", {"key": "a", "value": "b"})
