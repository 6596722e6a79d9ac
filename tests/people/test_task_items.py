"""What a model writes into a task that several people share."""

import pytest

import talk
from talk import user


@pytest.fixture
def task(memory):
    return memory.create_task("Answer support requests", criteria=["Customers are helped"], steps=["Find the order"])


def shown(session):
    return session.assemble([user("Go on")], budget=4000).request_json


def write_everything(session, word):
    ref = session.append([user(f"I am {word}")])[0]
    for name, arguments in (
        ("set_fact", {"key": "address", "value": f"{word} Street"}),
        ("add_steps", {"steps": [f"Call {word}"], "before": "s1"}),
        ("record_decision", {"decision": f"Refund {word}", "reason": f"{word} asked"}),
        ("record_evidence", {"criterion": "c1", "text": f"{word} is happy", "ref": ref}),
        ("update_step", {"step": "s1", "status": "done", "result": f"Found for {word}"}),
    ):
        result = session.run_tool(f"tercet_{name}", arguments)
        assert not result.failed, result.text
    return f"{session.id}:{ref}"


def test_each_person_sees_only_their_own_items(memory, task):
    ida, jon = (memory.session(name, task, subject=name) for name in ("ida", "jon"))
    ref = write_everything(ida, "Quokka")
    write_everything(jon, "Narwhal")
    assert shown(ida).count("Quokka") == 7
    assert "Narwhal" not in shown(ida)
    assert "Quokka" not in shown(jon) + str(jon.search("Quokka"))
    assert "Step s1 (done" in (plain := shown(memory.session("plain", task)))
    assert "Quokka" not in plain
    for name, arguments in (
        ("read", {"ref": ref}),
        ("read", {"ref": "task:f1"}),
        ("update_step", {"step": "s2", "status": "done"}),
        ("update_step", {"step": "s1", "text": "Jon's words"}),
        ("record_decision", {"decision": "No", "reason": "No", "replaces": "d1"}),
    ):
        assert jon.run_tool(f"tercet_{name}", arguments).failed, name
    office = shown(memory.session("office", task, all_subjects=True))
    assert "Quokka Street" in office
    assert "Narwhal Street" in office
    assert [fact.subject for fact in task.state().facts if fact.key == "address"] == ["ida", "jon"]


def test_a_ref_that_the_application_cites_stays_closed_to_other_people(memory, task):
    ida, jon = (memory.session(name, task, subject=name) for name in ("ida", "jon"))
    ref = f"{ida.id}:{ida.append([user('My key is 4111 1111 1111 1111')])[0]}"
    task.add_evidence("c1", ref=ref)
    assert jon.run_tool("tercet_read", {"ref": ref}).failed
    assert memory.session("ida again", task, subject="ida").read(ref) == "My key is [masked card ending 1111]"


def test_items_in_a_task_about_the_same_person_are_the_tasks_own(memory):
    task = memory.create_task("Help Ida", subject="ida")
    memory.session("ida", task).run_tool("tercet_set_fact", {"key": "city", "value": "Leeds"})
    assert task.state().facts[0].subject is None


def test_erasing_a_person_takes_their_items_and_leaves_the_task(memory, task):
    ida, jon = (memory.session(name, task, subject=name) for name in ("ida", "jon"))
    write_everything(ida, "Quokka")
    write_everything(jon, "Narwhal")
    office = memory.session("office", task, all_subjects=True)
    call = talk.calls("openai", ("c", "tercet_search", {"query": "Street"}))
    before = office.assemble([user("Report"), *call, *office.answer(call)], budget=4000)

    erasure = memory.erase(subject="ida")
    assert (erasure.task_items, erasure.messages) == (5, 1)
    seen = [task.state(), task.state(at=5), task.history(), task.diff(1), office.messages(), shown(office)]
    assert "Quokka" not in str(seen) + memory.replay(before.id).request_json
    assert "Narwhal Street" in shown(jon)
    assert all(memory.verify(chain).ok for chain in (task, office, jon))
    assert task.add_step("Another") == "s4"


def test_a_promoted_item_keeps_its_subject(memory, task):
    shared = task.record_decision("Ship by post", reason="Cheap")
    ida = memory.session("ida", task, subject="ida")
    ida.run_tool("tercet_record_decision", {"decision": "Use a courier", "reason": "Ida asked", "replaces": shared})
    assert "Ship by post" not in shown(ida)
    task.complete(override=True, reason="Done", promote_to="lessons")
    assert [note.subject for note in memory.notes("lessons")] == [None, "ida"]
