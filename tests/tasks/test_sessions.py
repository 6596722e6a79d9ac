import pytest

from tercet import NotFound

ASK = {"role": "user", "content": "Carry on."}


@pytest.fixture
def task(memory):
    return memory.create_task("Move billing", criteria=["Tests pass"], steps=["Dump", "Load"])


def test_evidence_opens_one_ref_for_that_task_only(memory, join, task):
    coder, reviewer = join("coder"), join("reviewer")
    session = coder.session("work", task=task)
    shown, private = session.append([{"role": "user", "content": text} for text in ("212 passed", "Private")])
    on_task, elsewhere = (
        reviewer.session("review", task=task),
        reviewer.session("other", task=memory.create_task("Else")),
    )
    ref = f"{session.id}:{shown}"
    with pytest.raises(NotFound):
        on_task.read(ref)
    session.run_tool("tercet_record_evidence", {"criterion": "c1", "ref": shown, "status": "met"})
    assert [evidence.ref for evidence in task.state().evidence] == [ref]
    assert on_task.read(ref) == on_task.read(f"{ref}.1") == "212 passed"
    for attempt in (lambda: elsewhere.read(ref), lambda: on_task.read(f"{session.id}:{private}")):
        with pytest.raises(NotFound):
            attempt()


def test_only_a_sessions_agent_or_an_admin_offers_its_refs(server, join, task):
    coder, stranger = join("coder"), server.client(server.new_tenant_token())
    session = coder.session("work")
    ref = f"{session.id}:{session.append([ASK])[0]}"
    for attempt in (
        lambda: join("reviewer").task(task.id).add_evidence("c1", ref=ref),
        lambda: stranger.create_task("Theirs", ["Done"]).add_evidence("c1", ref=ref),
        lambda: coder.task(task.id).add_evidence("c1", ref=f"{session.id}:m99"),
    ):
        with pytest.raises(NotFound):
            attempt()
    assert [coder.task(task.id).add_evidence("c1", ref=ref), task.add_evidence("c1", ref=f"{ref}.1")] == ["e1", "e2"]


def test_a_change_is_in_another_agents_very_next_context(memory, join, task):
    child = memory.create_task("Move invoices", parent=task, steps=["Copy rows"])
    session = join("coder").session("work", task=child)

    def context():
        return session.assemble([ASK], budget=4000).request_json

    context()
    rule = task.add_constraint("Keep the old schema")
    assert "Keep the old schema" in context()
    task.retire_constraint(rule)
    assert "Keep the old schema" not in context()
    child.claim_step()
    child.set_fact("port", 6543)
    latest = context()
    assert "Step s1 (active, owner admin): Copy rows" in latest
    assert "Fact port = 6543" in latest


def test_a_long_task_folds_within_the_budget_and_stays_searchable(memory, task):
    task.add_constraint("Never touch production")
    for number in range(200):
        task.set_fact(f"table {number}", f"has {1000 + number} rows, and an index on its customer column")
    session = memory.session("takeover", task=task)
    context = session.assemble([ASK], budget=2000)
    assert context.tokens <= 2000
    for text in ("Move billing", "Tests pass", "Never touch production", "Step s1 (pending)", "has 1199 rows"):
        assert text in context.request_json
    assert "has 1000 rows" not in context.request_json
    assert "table 0 =" in session.search("has 1000 rows")[0].text
