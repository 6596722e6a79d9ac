"""What a lead sees of its workers' subtasks, and what their refs open."""

import re

import pytest

import rules
import talk
from talk import user
from tercet import NotFound

FULL_REF = r"ses_\w+:m\d+"


@pytest.fixture
def task(memory):
    return memory.create_task("Audit the ledger")


@pytest.fixture
def lead(memory, task):
    session = memory.session("lead", task=task)
    session.assemble([user("The lead's own first message.")], budget=4000)
    return session


def worker_on(join, task, name="worker", **options):
    session = join(name).session("work", task=task, **options)
    session.append([user(f"What {name} was told first."), user(f"A private aside of {name}.")])
    return session


def test_a_parents_context_shows_each_subtasks_state_and_then_its_result(memory, join, task, lead):
    part = memory.create_task("Check March", parent=task, criteria=["Every total agrees"], steps=["Add up"])
    other = memory.create_task("Check April", parent=task)
    assert f"Subtask {part.id} (open): Check March" in rules.text(lead.assemble().messages)

    worker = worker_on(join, part)
    worker.run_tool("tercet_update_step", {"step": "s1", "status": "done", "result": "Off by 12.40"})
    worker.run_tool("tercet_record_evidence", {"criterion": "c1", "text": "Recounted", "ref": "m1", "status": "met"})
    before = lead.assemble()
    assert "12.40" not in before.request_json
    part.complete(reason="March is 12.40 short")
    other.set_status("blocked", reason="No access")

    after = lead.assemble()
    assert (after.report.rewrite, after.messages[: len(before.messages)]) == ("", before.messages)
    assert lead.assemble().messages == after.messages
    talk.work(lead, 15)
    for shown in (rules.text(after.messages[-1]), rules.text(lead.assemble(compact="now").messages)):
        for line in ("(completed)", "Result: March is 12.40 short", "Off by 12.40", "Recounted", "Reason: No access"):
            assert line in shown
        assert lead.read(re.search(FULL_REF, shown)[0]) == "What worker was told first."
    with pytest.raises(NotFound):
        lead.read(f"{worker.id}:m2")


def test_an_erased_subtask_leaves_its_parents_contexts(memory, task, lead):
    part = memory.create_task("Check QUOKKA's refund", parent=task)
    call = talk.calls(
        "openai", ("a", "tercet_search", {"query": "refund"}), ("b", "tercet_read", {"ref": f"task:{part.id}"})
    )
    results = lead.answer(call)
    assert all("QUOKKA" in result["content"] for result in results)
    contexts = [lead.assemble(), lead.assemble([*call, *results]), lead.assemble(compact="now")]
    memory.erase(task=part)
    contexts.append(lead.assemble())
    assert "QUOKKA" not in str([lead.messages(), *(memory.replay(context.id).request_json for context in contexts)])
    assert memory.verify(lead).ok


def test_a_subtask_about_one_person_is_not_shown_to_another(memory, task, lead):
    memory.create_task("Refund QUOKKA", parent=task, subject="ann")
    shown = {
        subject: "QUOKKA" in memory.session(subject, task=task, subject=subject).assemble(budget=999).request_json
        for subject in ("ann", "bob")
    }
    assert (shown, "QUOKKA" in lead.assemble().request_json) == ({"ann": True, "bob": False}, False)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("set_fact", {"key": "cause", "value": "It is in m1."}),
        ("set_fact", {"key": "cause", "value": {"refs": ["m1"]}}),
        ("add_steps", {"steps": ["Reread (m1)"]}),
        ("record_decision", {"decision": "Refund", "reason": "见m1。"}),
    ],
)
def test_a_ref_that_a_worker_writes_opens_the_workers_message(join, task, lead, tool, arguments):
    worker = worker_on(join, task)
    assert not worker.run_tool(f"tercet_{tool}", arguments).failed
    [ref] = re.findall(FULL_REF, rules.text(lead.assemble().messages))
    assert "What worker was told first." in lead.run_tool("tercet_read", {"ref": ref}).text
    assert not lead.run_tool("tercet_set_fact", {"key": "seen", "value": ref}).failed


def test_what_only_looks_like_a_ref_stays_as_it_is(join, task):
    value = "An m1.large in /srv/m2, app-m1, 50 m2, m99"
    worker_on(join, task).run_tool("tercet_set_fact", {"key": "m1", "value": value})
    assert task.state().fact("m1") == value


def test_writing_another_sessions_ref_does_not_open_it(memory, join, task, lead):
    worker = worker_on(join, task)
    task.add_step(f"See {worker.id}:m2")
    worker.run_tool("tercet_update_step", {"step": "s1", "status": "active"})  # now the worker is its last author
    with pytest.raises(NotFound):
        lead.read(f"{worker.id}:m2")
    elsewhere = memory.session("elsewhere")
    elsewhere.append([user("Of the lead's agent, but not of this task.")])
    assert lead.run_tool("tercet_set_fact", {"key": "k", "value": f"{elsewhere.id}:m1"}).failed
