"""The notes that a context gets by itself."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import handbook
from tercet import Policy
from tercet.notes import Draft

pytestmark = pytest.mark.setups("embedded")

PADDING = "Good evening, I hope you had a nice holiday. Sorry to bother you. {} Take your time, and thanks in advance!"
ALLERGY = "The patient's record was reviewed at the clinic on admission, and it confirms that she is allergic to {}."


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def tool_round(id, result, name="shell", **arguments):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": id, "content": result}]


def recall_tool(session, **arguments):
    return session.run_tool("tercet_recall", arguments).text


@pytest.fixture(scope="module")
def shop(server):
    """A client, and a function that gives the names of the handbook's notes in a new session's last context."""
    with server.client(server.new_tenant_token()) as client:
        names = dict(zip(client.remember_many(list(handbook.NOTES.values()), space="s"), handbook.NOTES, strict=True))
        count = iter(range(10**6))

        def shown(*turns, **options):
            session = client.session(f"chat-{next(count)}", spaces=["s"], **options)
            contexts = [
                session.assemble(turn if isinstance(turn, list) else [user(turn)], budget=4000) for turn in turns
            ]
            return {names[id] for id in contexts[-1].report.notes}

        shown.client = client
        yield shown


@pytest.mark.parametrize("form", ["{}", PADDING, "hi there, {}, thanks a lot"], ids=["bare", "padded", "one sentence"])
def test_natural_questions_get_their_note_with_or_without_small_talk(shop, form):
    def asked(question):
        return form.format(question if question.endswith("?") or form != PADDING else f"{question}.")

    missed = [question for question, name in handbook.QUESTIONS.items() if name not in shop(asked(question))]
    assert len(missed) <= 2, missed
    assert not {"Do you take Amex?", "I can't log in"} & set(missed)


def test_a_question_in_the_middle_of_a_long_message_is_found(shop):
    story = " ".join(f"On day {n} of the trip we walked along the coast and had a picnic." for n in range(200))
    assert "cards" in shop(f"{story} Do you take Amex? {story}")


@pytest.mark.parametrize("message", [*handbook.OFF_TOPIC, "ok", "thanks", "Cheers!", "Merci beaucoup", "谢谢", "👍"])
def test_small_talk_and_other_topics_bring_nothing(shop, message):
    assert shop(message) == set()


def test_thanks_under_a_wordy_goal_brings_nothing_and_the_goal_is_recalled_when_work_starts(shop):
    task = shop.client.create_task("Answer customers' questions on refunds, returns, shipping and the warranty")
    assert shop("ok", [assistant("Anything else?"), user("thanks")], task=task) == set()
    assert shop("ok", tool_round("c1", "done"), task=task) & {"refund", "returns", "shipping", "warranty"}


def test_a_follow_up_is_read_with_what_came_before(memory):
    session = memory.session("chat", spaces=["s"])
    session.assemble([user("I want my money back for order 17")], budget=4000)
    refund = memory.remember(handbook.NOTES["refund"], space="s")
    memory.remember(handbook.NOTES["parking"], space="s")
    assert session.assemble([assistant("Of course."), user("And how long does that take?")]).report.notes == [refund]


def test_a_policy_sets_the_floor(shop):
    assert shop("Do you take Amex?", policy=Policy(min_relevance=0.9)) == set()
    assert len(shop("Do you take Amex?", policy=Policy(min_relevance=0, recall_limit=3))) == 3


def test_tool_rounds_recall_only_for_a_new_error(memory):
    session = memory.session("coder", spaces=["s"])
    session.assemble([user("Fix the build")], budget=4000)
    note = memory.remember("ModuleNotFoundError for yaml is fixed by installing pyyaml", space="s")
    assert session.assemble(tool_round("c1", "import yaml  # pyyaml, or ModuleNotFoundError")).report.notes == []
    failure = "Traceback (most recent call last):\nModuleNotFoundError: No module named 'yaml'"
    assert session.assemble(tool_round("c2", failure)).report.notes == [note]
    memory.remember("No module named 'yaml' also shows when the virtual environment is not active", space="s")
    assert session.assemble(tool_round("c3", failure)).report.notes == [note]
    assert session.assemble(compact="now").report.notes == [note]


def test_notes_keep_to_their_cap_and_the_newest_question_still_gets_its_note(shop):
    session = shop.client.session("long", spaces=["s"])
    for question, name in list(handbook.QUESTIONS.items())[:7]:
        context = session.assemble([assistant("I see."), user(question)], budget=1500)
        assert handbook.NOTES[name] in json.dumps(context.messages)
        assert context.report.by_zone["knowledge"] <= 1500 / 4


def test_notes_that_differ_in_one_word_are_all_shown_and_a_true_repeat_is_named(memory):
    ids = memory.remember_many([ALLERGY.format(cause) for cause in ("penicillin", "latex", "peanuts")], space="s")
    copy = memory.remember(ALLERGY.format("latex").replace(" ", "  "), space="s")
    session = memory.session("chat", spaces=["s"])
    report = session.assemble([user("What is she allergic to?")], budget=4000).report
    [cut] = report.cuts
    [original] = {ids[1], copy} - {cut.source}
    assert (set(report.notes), cut.reason) == ({ids[0], original, ids[2]}, f"It repeats {original}.")
    assert all(cause in recall_tool(session, query="allergies") for cause in ("penicillin", "latex", "peanuts"))


@pytest.mark.parametrize(("budget", "whole"), [(4000, True), (800, False)])
def test_a_long_passage_is_shown_whole_where_there_is_room_and_else_its_best_part(memory, budget, whole):
    filler = " ".join(f"Rule {n} of the depot asks staff to keep the aisles clear." for n in range(16))
    id = memory.remember(f"{filler} The depot's alarm code is 4411. {filler}", space="s")
    context = memory.session("chat", spaces=["s"]).assemble([user("What is the depot's alarm code?")], budget=budget)
    assert "alarm code is 4411" in str(context.messages)
    assert [(cut.source, cut.stage) for cut in context.report.cuts] == ([] if whole else [(id, "offload")])


def test_a_date_in_the_question_counts(memory):
    now = datetime.now(UTC)
    times = [now - timedelta(days=10 * n) for n in range(1, 34)]
    memory.remember_many([Draft(f"Ordered {n} boxes of tea", time=time) for n, time in enumerate(times)], space="s")
    session = memory.session("chat", spaces=["s"])
    for time in (times[8], times[25]):
        question = f"What did I order last {time:%B}?"
        assert memory.recall(question, space="s")[0].time.month == time.month
        shown = memory.session(question, spaces=["s"]).assemble([user(question)], budget=4000).report.notes
        assert memory.note(shown[0]).time.month == time.month
    day = f"{times[4]:%Y-%m-%d}"
    assert recall_tool(session, query="orders", since=day, until=day).count("boxes") == 1
    assert "not a date" in recall_tool(session, query="orders", since="whenever")


def test_a_space_that_does_not_exist_is_named(memory, run):
    memory.remember("Cats purr", space="s")
    assert memory.recall("cats", space=["s", "typo"]).missing_spaces == ["typo"]
    assert memory.session("chat", spaces=["s", "typo"]).assemble([user("Hi")], budget=999).report.missing_spaces == [
        "typo"
    ]
    assert "no space 'typo'" in run("notes", "search", "cats", "--space=typo").stderr


def test_pinned_notes_are_in_every_context_of_their_subject(memory):
    first = memory.remember("Is vegetarian", space="s", subject="ann", key="diet", pinned=True)
    memory.remember("Is vegan", space="s", subject="bob", pinned=True)
    session = memory.session("chat", spaces=["s"], subject="ann")
    assert session.assemble([user("Hi")], budget=4000).report.notes == [first]
    second = memory.remember("Lives in Leeds", space="s", subject="ann", pinned=True)
    context = session.assemble([assistant("Hello"), user("ok")])
    assert (context.report.notes, context.report.rewrite) == ([first, second], "")
    third = memory.remember("Eats fish", space="s", subject="ann", key="diet", pinned=True)
    context = session.assemble(compact="now")
    assert (set(context.report.notes), "vegetarian" in str(context.messages)) == ({second, third}, False)


def test_pinned_notes_that_have_no_room_are_named(memory):
    ids = memory.remember_many([Draft(f"Fact number {n} of many", pinned=True) for n in range(30)], space="s")
    session = memory.session("chat", spaces=["s"])
    for turn in ([user("Hi")], [assistant("Hello"), user("ok")]):
        report = session.assemble(turn, budget=800).report
        assert ids[-1] in report.notes
        assert sorted([*report.notes, *(cut.source for cut in report.cuts)]) == sorted(ids)
    newest = memory.remember("The newest fact of them all, and a long one", space="s", pinned=True)
    assert newest in session.assemble([assistant("Yes?"), user("ok")]).report.notes


@pytest.mark.parametrize(
    "message", [" " * 500_000 + "Amex?", "?" * 9000, "a, " * 9000, "\ud800 Amex?", "\n"], ids=range(5)
)
def test_an_odd_message_is_read_without_an_error(shop, message):
    session = shop.client.session(f"odd-{len(message)}", spaces=["s"])
    assert session.assemble([user("Hi"), assistant("Yes?"), user(message)], budget=4000).tokens <= 4000


def test_notes_that_contradict_each_other_are_both_shown(memory):
    rule = "According to the house rules that all tenants signed last spring, dogs are {} in the shared garden."
    ids = memory.remember_many([rule.format("allowed"), rule.format("forbidden")], space="s")
    context = memory.session("chat", spaces=["s"]).assemble([user("May my dog use the garden?")], budget=4000)
    assert set(context.report.notes) == set(ids)
