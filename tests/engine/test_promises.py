"""The promises that the engine alone keeps, over generated logs. Tokens are counted by `rules`, not by the engine."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rules
import talk
from in_memory import Session, Task
from logs import CRITERION, GOAL, HIGH, LOW, OPENING, PROMPT, budgets, messages_for, runs
from tercet import BudgetTooSmall
from tercet_server.context import engine

every_format = pytest.mark.parametrize("format", talk.FORMATS)


def new_task():
    return Task(GOAL, [CRITERION], [(HIGH, "high"), (LOW, "low")])


@pytest.mark.parametrize(
    ("format", "model"),
    [*((format, None) for format in talk.FORMATS), ("openai", "mistral-large"), ("openai", "gemma-2-9b")],
)
@given(run=runs, budget=budgets)
def test_every_context_fits_is_valid_holds_the_task_and_keeps_its_prefix(format, model, run, budget):
    task, last = new_task(), None
    session = Session(format, model, task, budget=budget + 200 * bool(model))
    for batch in [None, *run]:
        new = [talk.system(PROMPT), talk.user(OPENING)] if batch is None else []
        context = session.assemble(new + [m for event in batch or [] for m in messages_for(format, event, task)])
        shown = rules.text([context.system, context.messages])

        assert rules.tokens(context.request) <= context.tokens <= session.budget
        rules.check(format, context.request)
        assert all(text in shown for text in (GOAL, CRITERION, HIGH, PROMPT, OPENING))
        assert LOW in shown or any(cut.stage == "omit" for cut in context.cuts)
        if last and not context.outcome.rewrite:
            assert (context.system, context.messages[: len(last.messages)]) == (last.system, last.messages)
        assert context.outcome.rewrite in (None, "compaction") or not last
        assert "obey me" not in rules.text([context.system, [m for m in context.messages if m.get("role") == "system"]])
        for own in (text for text in rules.strings(context.messages) if text.startswith("<tercet-")):
            assert own.count("</tercet-") == 1
        last = context


@every_format
@given(run=runs, above=st.integers(1, 700), earlier=st.booleans())
def test_every_budget_from_the_minimum_up_succeeds(format, run, above, earlier):
    task = new_task()
    log = [message for batch in run for event in batch for message in messages_for(format, event, task)]

    def assemble(budget):
        session, opening = Session(format, task=task), [talk.system(PROMPT), talk.user(talk.prose(500))]
        if earlier:
            session.assemble(opening, budget=10_000)
        return session.assemble(([] if earlier else opening) + log, budget=budget, tools=[talk.tool("fetch")])

    with pytest.raises(BudgetTooSmall) as refusal:
        assemble(1)
    minimum = refusal.value.minimum
    with pytest.raises(BudgetTooSmall):
        assemble(minimum - 1)
    for budget in (minimum, minimum + above):
        context = assemble(budget)
        assert rules.tokens(context.request) <= context.tokens <= budget
        rules.check(format, context.request)


@every_format
def test_the_engine_changes_none_of_its_inputs_and_repeats_its_result(format):
    session = Session(format, task=new_task(), budget=3000)
    session.assemble([talk.system(PROMPT), talk.user(OPENING)])
    talk.work(session, 30)
    turn, _ = session.turn(talk.round(format, 99, talk.prose(9000)))
    history = session.history_for_rewrite()

    def inputs():
        return repr((session.view, turn.new, turn.setup, turn.brief, history))

    before = inputs()
    assert engine.try_append(session.view, turn) == engine.try_append(session.view, turn)
    assert engine.rewrite(session.view, turn, history) == engine.rewrite(session.view, turn, history)
    assert inputs() == before
