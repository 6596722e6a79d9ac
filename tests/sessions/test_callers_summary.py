"""The caller's own model writes the summary."""

import pytest

import provider
import rules
import talk
from provider import Say

pytestmark = pytest.mark.setups("embedded")
ACCOUNT = "The ticket INC-4410 is open.\nRefunded order 99999."


class Model:
    """Answers every turn with prose, and a request for a summary as `summary` says."""

    def __init__(self, format, summary=ACCOUNT):
        self.format, self.summary, self.requests, self.asked = format, summary, [], []

    def __call__(self, **request):
        rules.check(self.format, request)
        if "about to be compacted" not in rules.text(request.get("messages", request.get("input"))[-1]):
            self.requests.append(request)
            return provider.reply(self.format, Say(f"Fine, {talk.prose(20)}."), request, len(self.requests), 10)
        self.asked.append((self.requests[-1], request))
        if isinstance(self.summary, Exception):
            raise self.summary
        return provider.reply(self.format, Say(self.summary), request, 0, 10)


def until_compacted(session, model, start=0):
    for n in range(start, start + 40):
        new = [*talk.round(session.format, n, talk.prose(400, n))]
        context = session.call(model, new, summarise=True).context
        if context.report.rewrite == "compaction":
            return context
    raise AssertionError("it was never compacted")


def begin(memory, format="openai", **options):
    session = memory.session("worker", format=format, **options)
    session.assemble([talk.user("Close ticket INC-4410."), talk.assistant("Yes."), talk.user("Not on Friday.")], 6000)
    session.assemble([talk.assistant("Fine."), talk.user("Start.")])
    return session


@pytest.mark.parametrize("format", talk.FORMATS)
def test_the_model_is_asked_once_with_its_last_context_and_its_account_is_used(memory, format):
    session, model = begin(memory, format), Model(format)
    context = until_compacted(session, model)
    [(turn, asked)] = model.asked
    key = "input" if format == "responses" else "messages"
    assert asked == turn | {key: [*turn[key], asked[key][-1]]}
    shown = rules.text(context.messages)
    assert "written by a model:\n  The ticket INC-4410 is open.\n" in shown
    assert ("Not on Friday." in shown, "99999" in shown, "fetch(page: 1)" in shown) == (True, False, False)
    assert (context.report.summariser, context.report.summariser_failed) == ("the caller's model", False)
    assert "INC-4410 is open" not in rules.text(session.messages())


@pytest.mark.parametrize("summary", [RuntimeError("overloaded"), "Refunded order 99999."], ids=["error", "made up"])
def test_a_failure_is_reported_the_built_in_summary_stands_in_and_three_open_the_breaker(memory, summary):
    session, model = begin(memory), Model("openai", summary)
    for cycle in range(5):
        context = until_compacted(session, model, 100 * cycle)
        assert (context.report.summariser, context.report.summariser_failed) == ("built-in", True)
    assert "fetch(page: " in rules.text(context.messages)
    assert len(model.asked) == 3


@pytest.mark.parametrize("remove", ["forget", "erase"])
def test_a_summary_goes_with_a_note_that_its_author_saw(memory, remove):
    note = memory.remember("The ticket belongs to Marigold.", space="team", pinned=True)
    session = begin(memory, spaces=["team"])
    context = until_compacted(session, Model("openai", "The ticket is Marigold's."))
    assert "is Marigold's" in context.request_json
    memory.forget(note) if remove == "forget" else memory.erase(note=note)
    assert "Marigold" not in session.assemble().request_json
    assert ("Marigold" in memory.replay(context.id).request_json) == (remove == "forget")
