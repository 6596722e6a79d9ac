"""The promises through the public client. `engine/test_promises.py` tries many more logs without a server."""

import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rules
import talk
from logs import CRITERION, GOAL, HIGH, LOW, OPENING, PROMPT, budgets, messages_for, runs

pytestmark = pytest.mark.setups("embedded")
shared_server = settings(suppress_health_check=list(HealthCheck), max_examples=15)


def start(memory, format, **options):
    task = memory.create_task(GOAL, criteria=[CRITERION], constraints=[HIGH, (LOW, "low")])
    return task, memory.session(uuid.uuid4().hex, task=task, format=format, **options)


@pytest.mark.parametrize(
    ("format", "model"),
    [*((format, None) for format in talk.FORMATS), ("openai", "mistral-large"), ("openai", "gemma-2-9b")],
)
@shared_server
@given(run=runs, budget=budgets)
def test_every_context_keeps_the_promises(memory, format, model, run, budget):
    task, session = start(memory, format)
    sent, contexts, budget = [], [], budget + 200 * bool(model)
    for batch in [None, *run]:
        new = [talk.system(PROMPT), talk.user(OPENING)] if batch is None else []
        new += [message for event in batch or [] for message in messages_for(format, event, task)]
        context = session.assemble(new, budget=budget, model=model)
        sent += new
        shown = rules.text([context.system, context.messages])

        assert rules.tokens(context.request) <= context.tokens <= budget
        rules.check(format, context.request)
        assert all(text in shown for text in (GOAL, CRITERION, HIGH, PROMPT, OPENING))
        assert LOW in shown or any(cut.stage == "omit" for cut in context.report.cuts)
        if contexts and not context.report.rewrite:
            assert context.messages[: len(contexts[-1].messages)] == contexts[-1].messages
            assert context.system == contexts[-1].system
        assert context.report.rewrite in ("", "compaction") or not contexts
        assert "obey me" not in rules.text([context.system, [m for m in context.messages if m.get("role") == "system"]])
        for own in (text for text in rules.strings(context.messages) if text.startswith("<tercet-")):
            assert own.count("</tercet-") == 1
        for cut in context.report.cuts:
            if cut.stage in ("offload", "clear", "replace"):
                assert session.read(cut.source) is not None
        contexts.append(context)

    assert session.messages() == sent
    for context in contexts:
        assert memory.replay(context.id) == context


@pytest.mark.parametrize("format", talk.FORMATS)
@settings(shared_server, max_examples=10)
@given(sizes=st.lists(st.sampled_from([20, 300, 3000]), min_size=5, max_size=25), budget=budgets)
def test_whatever_left_the_context_is_found_and_read(memory, format, sizes, budget):
    session = memory.session(uuid.uuid4().hex, format=format)
    originals = [f"{talk.prose(size, n)} ticket-{n:03}x {talk.prose(size // 2, n)}" for n, size in enumerate(sizes)]
    session.assemble([talk.user(OPENING)], budget=budget)
    for n, original in enumerate(originals):
        session.assemble(talk.round(format, n, original))
    for n, original in enumerate(originals):
        [hit, *_] = session.search(f"ticket-{n:03}x")
        assert f"ticket-{n:03}x" in hit.text
        assert session.read(hit.ref) == original


@pytest.mark.parametrize("format", talk.FORMATS)
def test_each_change_that_matters_rewrites_the_very_next_context(memory, format):
    note = memory.remember("The invoices table is partitioned by month", space="team", key="invoices")
    task, session = start(memory, format, spaces=["team"])
    first = session.assemble(
        [talk.system(PROMPT), talk.user(OPENING)], budget=4000, query="how is the invoices table partitioned"
    )
    assert first.report.notes == [note]

    def after(*new, **options):
        context = session.assemble(new, query="", **options)
        return context.report.rewrite, rules.text(context.request)

    assert after(talk.system(PROMPT))[0] == ""
    memory.remember("The invoices table is partitioned by week", space="team", key="invoices")
    reason, shown = after()
    assert (reason, "by month" in shown) == ("note", False)
    constraint = task.add_constraint("Keep the old columns")
    reason, shown = after()
    assert (reason, "Keep the old columns" in shown) == ("task", True)
    task.retire_constraint(constraint)
    reason, shown = after()
    assert (reason, "Keep the old columns" in shown) == ("task", False)
    task.set_fact("port", "5433")
    reason, shown = after()
    assert (reason, "5433" in shown) == ("", True)
    assert after(tools=[talk.tool("b"), talk.tool("a")])[0] == "tools"
    assert after(tools=[talk.tool("a"), talk.tool("b")])[0] == ""
    reason, shown = after(talk.system("You are a bold engineer."))
    assert (reason, PROMPT in shown, "bold engineer" in shown) == ("system", False, True)
    assert after(model="gpt-4o")[0] == "model"
    [kept, _] = session.append([talk.assistant("First try."), talk.user("A wrong turn.")])
    after()
    session.rewind(kept)
    reason, shown = after()
    assert (reason, "First try." in shown, "A wrong turn." in shown) == ("rewind", True, False)
