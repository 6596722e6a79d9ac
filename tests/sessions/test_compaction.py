import json

import pytest

import rules
import talk
from tercet import BudgetTooSmall, InvalidInput, Policy, mark

pytestmark = pytest.mark.setups("embedded")
every_format = pytest.mark.parametrize("format", talk.FORMATS)


def begin(memory, format="openai", budget=4000, **options):
    session = memory.session("worker", format=format, **options)
    session.assemble([talk.user("Reconcile the orders.")], budget=budget)
    return session


def summary_of(context):
    return next(text for text in rules.strings(context.messages) if text.startswith("<tercet-summary"))


def stages(context):
    return {cut.stage for cut in context.report.cuts}


@every_format
def test_parallel_calls_stay_or_go_together_at_every_budget(memory, format):
    log = [talk.user("Compare them.")]
    for n in range(3):
        log += talk.calls(format, (f"a{n}", "fetch", {"n": n}), (f"b{n}", "fetch", {"n": -n}))
        log += talk.results(format, (f"a{n}", talk.prose(60, n)), (f"b{n}", talk.prose(60, -n)))
    for budget in range(80, 640, 20):
        context = memory.session(f"at {budget}", format=format).assemble(log, budget=budget)
        rules.check(format, context.request)
        assert rules.tokens(context.request) <= budget


@every_format
def test_a_result_without_its_call_is_shown_as_text_and_stays_in_the_log(memory, format):
    session, orphan = begin(memory, format), talk.results(format, ("lost", "balance 4471"))
    context = session.assemble(orphan)
    rules.check(format, context.request)
    assert "balance 4471" in rules.text(context.messages)
    assert session.messages()[-1:] == orphan


@every_format
def test_a_result_that_arrives_after_a_compaction_is_shown(memory, format):
    session = begin(memory, format)
    session.assemble(talk.calls(format, ("slow", "approve", {"refund": 90})))
    assert any(context.report.rewrite == "compaction" for context in talk.work(session, 30))
    assert [call.id for call in session.open_calls()] == ["slow"]
    context = session.assemble(talk.results(format, ("slow", "Approved by finance")))
    rules.check(format, context.request)
    assert "Approved by finance" in rules.text(context.messages[-1])
    assert session.open_calls() == []


def test_hundreds_of_rounds_after_one_request_compact_in_large_steps(memory):
    contexts = talk.work(begin(memory), 300, words=150)
    assert max(context.tokens for context in contexts) <= 4000
    assert 10 < sum(bool(context.report.rewrite) for context in contexts) < 35
    assert contexts[-1].messages[0] == talk.user("Reconcile the orders.")


def test_a_budget_below_the_minimum_names_it(memory):
    session = memory.session("worker")
    with pytest.raises(BudgetTooSmall, match=r"need a budget of [\d,]+ tokens") as refusal:
        session.assemble([talk.system(talk.prose(900)), talk.user("Go.")], budget=500)
    assert 900 < refusal.value.minimum < 1100
    assert session.messages() == []


@every_format
def test_a_result_of_ten_budgets_is_stored_whole_and_shown_as_an_excerpt(memory, format):
    session, huge = begin(memory, format), talk.prose(40_000)
    context = session.assemble(talk.round(format, 1, huge))
    [cut] = context.report.cuts
    assert cut.stage == "offload"
    assert f"Whole at ref {cut.source}" in rules.text(context.messages[-1])
    assert session.read(cut.source) == huge


def test_a_newest_turn_under_a_third_is_whole_even_when_it_forces_a_compaction(memory):
    session = begin(memory)
    for n in range(12):
        assert talk.prose(1150, n) in rules.text(
            session.assemble(talk.round("openai", n, talk.prose(1150, n))).messages
        )


@pytest.mark.parametrize(
    ("result", "kept"),
    [
        (
            json.dumps({"rows": [{"id": i, "price": 1.5} for i in range(5000)], "next": "page-2"}),
            ['"price":1.5', " more]", '"next":"page-2"'],
        ),
        (json.dumps({"text": json.dumps([{"sku": f"K-{i}"} for i in range(5000)])}), ['{"sku":"K-0"}']),
        (
            "id,region,total\n" + "".join(f"{i},north,{i}\n" for i in range(9000)),
            ["id,region,total\n0,north,0", "8999,north"],
        ),
        (
            f"{talk.prose(9000)}\nFATAL: disk quota exceeded\n{talk.prose(9000)}\nexit status 2",
            ["FATAL: disk quota exceeded", "exit status 2"],
        ),
    ],
    ids=["json", "json in json", "table", "log"],
)
def test_an_excerpt_follows_the_structure(memory, result, kept):
    shown = begin(memory).assemble(talk.round("openai", 1, result)).messages[-1]["content"]
    assert [text for text in kept if text not in shown] == []


@every_format
def test_huge_arguments_are_cut_and_stay_an_object(memory, format):
    arguments = {"path": "notes/plan.md", "content": talk.prose(9000)}
    context = begin(memory, format).assemble(talk.round(format, 1, "written", "write", arguments))
    rules.check(format, context.request)
    shown = json.loads(next(text for text in rules.strings(context.messages) if "notes/plan.md" in text))
    assert shown["path"] == "notes/plan.md"
    assert "the whole call is at m" in shown["content"]


def test_a_pasted_request_is_whole_where_it_fits_and_else_an_excerpt(memory):
    session = begin(memory)
    assert talk.prose(3000) in rules.text(
        session.assemble([talk.assistant("Paste it."), talk.user(talk.prose(3000))]).messages
    )
    context = session.assemble([talk.assistant("More?"), talk.user(talk.prose(9000, 1))])
    assert context.messages[-1]["content"].startswith("[Excerpt of")


def test_a_tool_can_have_a_limit_or_be_exempt(memory):
    session = begin(memory, policy=Policy(tool_limits={"noisy": 100}, exempt_tools=["skill"]))
    assert stages(session.assemble(talk.round("openai", 1, talk.prose(400), "noisy"))) == {"offload"}
    assert talk.prose(2000) in rules.text(session.assemble(talk.round("openai", 2, talk.prose(2000), "skill")).messages)


def test_the_same_call_made_again_replaces_its_old_result(memory):
    session = begin(memory, budget=8000)
    talk.work(session, 6, words=500)
    for n, state in enumerate(["queued", "shipped"]):
        session.assemble(talk.round("openai", 100 + n, f"status {state} {talk.prose(40)}", "track", {"order": 7}))
    talk.work(session, 2, start=10, words=30)
    shown = rules.text(session.assemble(compact="now", budget=6000).messages)
    assert "status shipped" in shown
    assert "status queued" not in shown
    assert "[Replaced by the newer result" in shown


def test_the_cheaper_stages_come_before_the_summary_of_whole_rounds(memory):
    session = begin(memory, budget=16_000)
    context = next(c for c in talk.work(session, 14, words=1300) if c.report.rewrite)
    assert "clear" in stages(context)
    assert "collapse" not in stages(context)
    assert "[Result of fetch cleared. It is at ref m" in rules.text(context.messages)


def test_the_summary_is_an_account_of_the_work(memory):
    session = begin(memory, budget=6000)
    session.assemble([talk.assistant("Ready."), talk.user("Never email the customers. 必须先备份数据库。")])
    order = '{"order_id": "ORD-48213", "full_name": "Li Wei"}'
    session.assemble(talk.round("openai", 200, order, "find_order", {"name": "Li"}))
    session.assemble(talk.round("openai", 201, "Error: permission denied.", "delete_order", {"id": "ORD-48213"}))
    session.assemble(talk.round("openai", 202, "Sent.", "send_mail", {"to": "li@example.com"}))
    session.assemble([talk.assistant("The totals differ because of rounding."), talk.user("Go on.")])
    context = talk.work(session, 120)[-1]
    for line in (
        '- m4: "Never email the customers. 必须先备份数据库。"',
        "Changed so far:\n- m13 send_mail(to: li@example.com) → Sent.",
        "- m7 find_order(name: Li) → order_id: ORD-48213, full_name: Li Wei",
        "- m10 delete_order(id: ORD-48213) FAILED → Error: permission denied.",
        "- m15 You: The totals differ because of rounding.",
    ):
        assert line in summary_of(context)
    assert (context.report.summariser, context.report.summariser_failed) == ("built-in", False)


def test_a_pinned_message_is_never_compressed_and_its_mark_is_not_sent(memory):
    session, contract = begin(memory), talk.prose(400, 77)
    session.assemble([mark(talk.assistant(contract), pinned=True)])
    assert talk.assistant(contract) in talk.work(session, 40)[-1].messages


def test_the_newest_plan_outlasts_the_rounds_around_it(memory):
    session = begin(memory)
    for plan in ("Plan A: guess.", "Plan B: measure."):
        assert session.assemble([mark(talk.assistant(plan), category="plan")]).report.by_zone["plan"] > 0
    shown = talk.work(session, 40)[-1].messages
    assert talk.assistant("Plan B: measure.") in shown
    assert talk.assistant("Plan A: guess.") not in shown


def test_the_end_of_a_stage_collapses_all_but_the_last_turns(memory):
    session = begin(memory, budget=16_000)
    before = talk.work(session, 10)[-1]
    after = session.assemble(compact="stage")
    assert after.messages[-4:] == before.messages[-4:]
    assert len(after.messages) == 6
    assert "fetch(page: 7)" in summary_of(after)


@pytest.mark.parametrize("eager", [True, False])
def test_heavy_traffic_starts_a_compaction_only_by_policy(memory, eager):
    session = begin(memory, budget=12_000, policy=Policy(compact_when_heavy=eager))
    session.assemble(talk.round("openai", 100, talk.prose(3200)))
    contexts = talk.work(session, 6, words=50)
    assert [context.report.rewrite for context in contexts].count("compaction") == eager
    assert (talk.prose(3200) in rules.text(contexts[-1].messages)) != eager


def test_a_long_task_folds_facts_first_then_low_constraints_then_medium(memory):
    constraints = [(f"Medium rule {i}: {talk.prose(20, i)}", "medium") for i in range(3)]
    constraints += [(f"Low rule {i}: {talk.prose(20, i)}", "low") for i in range(3)]
    task = memory.create_task("Ship it", constraints=["Never force-push", *constraints])
    for i in range(60):
        task.set_fact(f"fact-{i}", talk.prose(15, i))
    seen = []
    for budget in (20_000, 3000, 1500, 900, 100):
        context = memory.session(f"at {budget}", task=task).assemble([talk.user("Go.")], budget=budget)
        shown = rules.text(context.messages)
        assert "Never force-push" in shown
        assert context.report.folded == 60 - shown.count("fact-")
        seen.append((shown.count("fact-"), shown.count("Low rule"), shown.count("Medium rule")))
        assert sum(cut.stage == "omit" for cut in context.report.cuts) == 6 - sum(seen[-1][1:])
    assert seen[0] == (60, 3, 3)
    assert seen[-1] == (0, 0, 0)
    assert all((not facts or low == 3) and (not low or medium == 3) for facts, low, medium in seen)
    assert "fact-0" in memory.session("at 100").search("fact-0")[0].text


@pytest.mark.parametrize(
    "policy",
    [
        Policy(trigger=2),
        Policy(shares={"vibes": 0.1}),
        Policy(shares={"plan": -1}),
        Policy(tool_limits={"a": 1}),
        Policy(template="x"),
    ],
)
def test_a_bad_policy_is_refused(memory, policy):
    with pytest.raises(InvalidInput, match="policy"):
        memory.session("worker", policy=policy)


def test_the_last_two_turns_are_whole_up_to_a_fifth_however_many_blocks_they_have(memory):
    session = begin(memory, "anthropic", budget=8000)
    talk.work(session, 20)
    for turn in "ab":
        results = [(f"{turn}{n}", [{"type": "text", "text": talk.prose(24, n)}]) for n in range(28)]
        wanted = [(id, "fetch", {}) for id, _ in results]
        session.append(talk.calls("anthropic", *wanted, text=f"Turn {turn}.") + talk.results("anthropic", *results))
    assert "Turn a." in session.assemble(compact="stage").request_json
