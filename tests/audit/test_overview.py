from datetime import UTC, datetime

import pytest

import talk
from tercet import NotFound, PermissionDenied, Policy
from tercet_server.formats.cache_prices import input_cost

pytestmark = pytest.mark.setups("embedded")


def converse(memory, session, budget):
    """Has an excerpt, compactions, a new system prompt, and two kinds of rewind."""
    contexts = [session.assemble([talk.system("Be brief."), talk.user("Check the orders.")], budget=budget)]
    contexts += talk.work(session, 1, words=3000) + talk.work(session, 12, start=1)
    for number in (13, 14):
        contexts.append(session.assemble([talk.system(f"Be brief, {number}."), talk.user("Go on.")]))
        last = max(entry.number for entry in memory.transcript(session) if entry.kind == "message")
        contexts += talk.work(session, 2 if number == 13 else 5, start=10 * number)
        session.rewind(f"m{last}")
    return contexts + talk.work(session, 8, start=200)


@pytest.mark.parametrize("format", talk.FORMATS)
def test_the_estimate_is_near_what_a_session_with_room_for_everything_sends(memory, format):
    tight = memory.session("tight", format=format)
    roomy = memory.session("roomy", format=format, policy=Policy(exempt_tools=["fetch"]))
    sent, whole = converse(memory, tight, 2500), converse(memory, roomy, 100_000)
    assert not any(context.report.cuts for context in whole)
    total, unchanged = (memory.overview(session=session).total for session in (tight, roomy))
    assert (total.contexts, total.tokens) == (len(sent), sum(context.tokens for context in sent))
    assert total.reused_tokens == sum(context.report.reused_tokens for context in sent)
    assert total.compactions == sum(context.report.rewrite == "compaction" for context in sent) > 1
    assert total.whole_tokens == pytest.approx(unchanged.tokens, rel=0.03)
    cost, whole_cost = (input_cost(usage.tokens, usage.reused_tokens) for usage in (total, unchanged))
    assert total.saving == pytest.approx(1 - cost / whole_cost, abs=0.03)
    assert (unchanged.whole_tokens, unchanged.saving) == (unchanged.tokens, 0)


def test_no_more_than_the_window_would_have_been_sent(memory):
    contexts = talk.work(memory.session("s"), 12, words=1500, model="gpt-4", budget=3000)
    assert memory.overview().total.tokens < memory.overview().total.whole_tokens <= 8192 * len(contexts)


@pytest.mark.setups("embedded", "shared")
def test_it_is_split_by_day_agent_and_model_and_shows_what_the_token_may_read(story, memory, join):
    between = datetime.now(UTC)
    own = memory.session("s").assemble([talk.user("Hello")], model="gpt-4o")
    overview = memory.overview()
    coders = sum(context.tokens for context in story.contexts)
    assert [(row.name, row.tokens) for row in overview.by_agent] == [("coder", coders), ("admin", own.tokens)]
    assert [(row.name, row.contexts) for row in overview.by_model] == [("", 5), ("gpt-4o", 1)]
    times = [context.time for agent in ("coder", "admin") for context in memory.find_contexts(agent=agent)]
    assert [row.name for row in overview.by_day] == sorted({str(time.astimezone().date()) for time in times})
    assert memory.overview(since=between).total.tokens == own.tokens
    for filters in ({"until": between}, {"agent": "coder"}, {"subject": "ann"}, {"task": story.task}):
        assert memory.overview(**filters).total == story.coder.overview().total
    assert join("rival").overview().total.contexts == 0
    with pytest.raises(PermissionDenied):
        story.coder.overview(agent="admin")
    with pytest.raises(NotFound):
        join("rival").overview(session=story.session)
    memory.erase(subject="ann")
    assert memory.overview() == overview
