"""Work that is done ahead of a compaction, or left out of a rewrite, changes nothing that the model is told."""

import dataclasses
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import talk
from in_memory import Session, Task
from logs import OPENING, PROMPT, messages_for, runs
from tercet_server.context import engine
from tercet_server.context.summary import batches


def prepare(session, steps=None):
    turn, _ = session.turn([])
    for prepared in itertools.islice(engine.prepare(session.view, turn, session.history_for_rewrite()), steps):
        session.history = dataclasses.replace(session.history, prepared=prepared)


@pytest.mark.parametrize("format", talk.FORMATS)
@given(run=runs, budget=st.sampled_from([2000, 6000]), steps=st.lists(st.integers(0, 4), min_size=1))
def test_a_context_is_the_same_however_much_was_prepared(format, run, budget, steps):
    task = Task("Survey the records")
    plain, prepared = (Session(format, task=task, budget=budget) for _ in range(2))
    turns = [[talk.system(PROMPT), talk.user(OPENING)]]
    turns += [[message for event in batch for message in messages_for(format, event, task)] for batch in run]
    for i, (messages, count) in enumerate(zip([*turns, []], itertools.cycle(steps))):
        options = {"compact": "stage"} if i == len(turns) else {}
        assert prepared.assemble(messages, **options).outcome == plain.assemble(messages, **options).outcome
        prepare(prepared, count)


@pytest.fixture
def absorbed(monkeypatch):
    """The rounds that the summary takes in."""
    rounds, absorb = [], batches.absorb
    monkeypatch.setattr(batches, "absorb", lambda state, new, *rest: rounds.extend(new) or absorb(state, new, *rest))
    return rounds


def test_a_prepared_compaction_takes_in_only_the_newest_rounds(absorbed):
    counts = []
    for is_prepared in (False, True):
        session = Session(budget=16_000)
        session.assemble([talk.user(OPENING)])
        talk.work(session, 24, words=500)
        prepare(session, None if is_prepared else 0)
        absorbed.clear()
        assert session.assemble(talk.round("openai", 99, talk.prose(4000))).outcome.rewrite == "compaction"
        counts.append(len(absorbed))
    assert counts[0] == 26
    assert counts[1] <= 4


def test_what_was_prepared_from_another_reading_of_the_stored_state_is_used(absorbed):
    """After a restart, the background job and the turn each read the state from SQL."""
    session = Session(budget=16_000)
    session.assemble([talk.user(OPENING)])
    talk.work(session, 44, words=500)
    prepare(session)
    summary = session.history.summary
    assert summary.upto
    session.history = dataclasses.replace(session.history, summary=summary.read(summary.written()))
    absorbed.clear()
    assert session.assemble(talk.round("openai", 99, "Done"), compact="now").outcome.summary
    assert len(absorbed) <= 4


def test_a_result_that_arrives_after_its_call_was_prepared_is_not_missed():
    sessions = [Session(budget=8000) for _ in range(2)]
    for session in sessions:
        session.assemble([talk.user(OPENING), *talk.calls("openai", ("slow", "run_tests", {}))])
        talk.work(session, 8, words=600)
    prepare(sessions[0])
    assert sessions[0].history.prepared.batches
    result = talk.results("openai", ("slow", "3 failed, 8 passed"))
    prepared, plain = (session.assemble(result, compact="stage") for session in sessions)
    assert prepared.outcome == plain.outcome


def test_a_new_prompt_keeps_the_summary_until_more_has_to_leave(absorbed):
    def summary(context):
        return next(m["content"] for m in context.messages if str(m["content"]).startswith("<tercet-summary"))

    session = Session(budget=8000)
    session.assemble([talk.system("It is 10:00."), talk.user(OPENING)])
    first = next(context for n in range(99) if (context := talk.work(session, 1, n)[0]).outcome.summary)
    absorbed.clear()
    later = []
    while not absorbed:
        n = 100 + len(later)
        later.append(session.assemble([talk.system(f"It is 11:{n}."), *talk.round("openai", n, talk.prose(300, n))]))
    assert len(later) > 5
    assert {summary(context) for context in later[:-1]} == {summary(first)} != {summary(later[-1])}
    assert all(f'"call_{n}"' in str(later[-2].request).replace("'", '"') for n in range(100, 99 + len(later)))
