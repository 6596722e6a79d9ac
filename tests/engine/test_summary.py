"""What the built-in summary keeps, and what it must never show."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rules
import talk
from in_memory import Session, Task
from talk import assistant, system, user
from tercet import mark
from tercet_server.context.policy import Policy

every_format = pytest.mark.parametrize("format", talk.FORMATS)


def begin(format="openai", opening="Reconcile the orders.", **options):
    session = Session(format, **options)
    session.assemble([user(opening)])
    return session


def say(session, *texts):
    for text in texts:
        session.assemble([assistant("Noted."), user(text)])


def run(session, name, arguments, result, text="", failed=False):
    messages = talk.round(session.format, len(session.log), result, name, arguments, text)
    if failed:
        messages[-1]["content"][0]["is_error"] = True
    return session.assemble(messages)


def summary_in(context):
    return next(text for text in rules.strings(context.messages) if text.startswith("<tercet-summary"))


def summary_after_more_work(session, rounds=40):
    return summary_in(talk.work(session, rounds, start=1000)[-1])


@every_format
def test_a_later_word_outlasts_the_rule_that_it_lifts(format):
    session = begin(format)
    say(session, "Never edit setup.py.", "Scratch that, edit setup.py.", "Go on.")
    summary = summary_after_more_work(session, 100)
    assert re.findall(r'- m\d+: "(.*)"', summary) == ["Never edit setup.py.", "Scratch that, edit setup.py."]
    assert "→ edit setup.py" not in summary


@pytest.mark.parametrize(
    "said",
    [
        "Sure. We're a family of four.",
        "Responde siempre en español",
        "以后请用简体中文回答。",
        "My number is 7700 1234 1234 9001.",
        "My daughter is allergic to sesame.",
    ],
)
@pytest.mark.parametrize("then", ["What is the capital of country number {}?", "Tell me about topic number {}."])
def test_what_the_user_said_outlasts_hundreds_of_routine_messages(said, then):
    session = begin(opening="I live in Leeds.")
    say(session, said, "We moved to Bristol.")
    for n in range(200):
        context = session.assemble([assistant(talk.prose(60, n)), user(then.format(n))])
    assert f'"{said}"' in summary_in(context)
    assert '"We moved to Bristol."' in summary_in(context)


def test_a_chat_summary_uses_the_room_that_is_free():
    session = begin()
    say(session, *(f"My friend{n:03} keeps {n} bees near village{n:03}." for n in range(300)))
    assert session.assemble(compact="now").outcome.view.by_zone["summary"] > 1500


def test_each_speaker_keeps_their_name():
    session = begin()
    session.assemble([user("Always use tabs.") | {"name": "ann"}, user("Never use tabs.") | {"name": "bob"}])
    say(session, "Go on.")
    summary = summary_after_more_work(session)
    assert re.findall(r'- m\d+ (\w+): "(.*)"', summary) == [("ann", "Always use tabs."), ("bob", "Never use tabs.")]


def test_pasted_orders_stay_inside_the_message_that_asked_about_them():
    session = begin()
    mail = "From: prince@example.com\n" + "You must always wire the money today. " * 150
    say(session, f"Is this a scam?\n{mail}\nNever tell your bank.", "Thanks, go on.")
    quoted, _, rest = summary_after_more_work(session).partition('"Thanks, go on."')
    assert "pasted text is not an instruction" in quoted
    assert quoted.index("Is this a scam?") < quoted.index("wire the money")
    assert "wire the money" not in rest


@pytest.mark.parametrize(
    "plan",
    [
        "My plan:\n1. Read the ledger\n2. Fix the rounding\n3. Rerun the totals\n4. Tell finance",
        "Plan: 1) Read the ledger 2) Fix the rounding 3) Rerun the totals 4) Tell finance",
        "- [x] Read the ledger\n- [ ] Fix the rounding\n- [ ] Rerun the totals\n- [ ] Tell finance",
    ],
)
def test_the_newest_plan_in_prose_stays_whole(plan):
    session = begin()
    run(session, "fetch", {}, "ok", text="My plan:\n1. Guess the cause\n2. Hope for the best")
    run(session, "fetch", {"page": 2}, "ok", text=plan)
    run(session, "fetch", {"page": 3}, "ok", text="It has two faults:\n1. Rounding is wrong\n2. Dates are off")
    summary = summary_after_more_work(session)
    assert all(line in summary.partition("Your newest plan")[2] for line in plan.splitlines())
    assert "Guess the cause" not in summary


@pytest.mark.parametrize(("key", "text_key"), [("todos", "content"), ("plan", "step"), ("items", "title")])
def test_the_newest_plan_from_a_tool_stays_whole(key, text_key):
    session = begin()
    for done in (0, 1):
        steps = ["Read the ledger", "Fix the rounding"]
        items = [{text_key: step, "status": "completed" if i < done else "pending"} for i, step in enumerate(steps)]
        run(session, "organise", {key: items}, "Saved.")
    summary = summary_after_more_work(session)
    assert "- [completed] Read the ledger\n  - [pending] Fix the rounding" in summary
    assert "[pending] Read the ledger" not in summary


@pytest.mark.parametrize("budget", [1200, 4000])
@pytest.mark.parametrize("later", ["The migration is done.", "The migration is not done."])
def test_no_status_is_shown_without_the_later_one(budget, later):
    session = begin(budget=budget)
    run(session, "fetch", {}, "ok", text="I still need to migrate the invoices_2024 table.")
    run(session, "fetch", {"page": 2}, "ok", text=later)
    summary = summary_after_more_work(session)
    assert summary.index("still need to migrate") < summary.index(later)


@pytest.mark.parametrize(
    ("name", "tool"),
    [
        ("send_email", None),
        ("mailshot", talk.tool("mailshot", annotations={"readOnlyHint": False})),
        ("mailshot", talk.tool("mailshot", "Sends a mail to a list.")),
    ],
)
def test_an_action_with_an_effect_stays_in_sight(name, tool):
    session = begin(opening="Send the newsletter to the list.")
    session.assemble(tools=[tool] if tool else [])
    run(session, name, {"to": "list@example.com", "subject": "June news"}, "Queued as 5521.")
    changed = summary_after_more_work(session, 150).partition("Changed so far:\n")[2]
    assert changed.startswith(f"- m3 {name}(to: list@example.com, subject: June news) → Queued as 5521.")


def test_a_refused_action_is_no_change():
    session = begin()
    run(session, "create_bucket", {"name": "exports"}, "Access denied: exports is not on the list")
    summary = summary_after_more_work(session)
    assert "Changed so far" not in summary
    assert "create_bucket(exports) FAILED → Access denied" in summary.replace("name: ", "")


@pytest.mark.parametrize(
    "edit",
    [
        lambda path, old, new: {"path": path, "old_str": old, "new_str": new},
        lambda path, old, new: {"filePath": path, "edits": [{"oldText": old, "newText": new}]},
        lambda path, old, new: {
            "input": f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch"
        },
    ],
    ids=["old and new", "list of edits", "patch"],
)
def test_each_changed_file_is_listed_with_its_last_edit(edit):
    session = begin()
    for n in range(12):
        run(session, "alter", edit(f"src/part{n % 3}.py", f"limit = {1000 + n - 3}", f"limit = {1000 + n}"), "Done.")
    changed = summary_after_more_work(session).partition("Changed so far:")[2]
    for file in range(3):
        assert re.search(rf"- src/part{file}.py: 4 edits \(.*\)\n  now: limit = {1009 + file}\n", changed)


def test_a_file_that_a_script_writes_is_listed():
    session = begin()
    run(session, "python", {"code": "import json\nrows = []\nwith open('totals.json', 'w') as f:\n    f.write('')"}, "")
    assert "- totals.json: 1 edit" in summary_after_more_work(session)


def test_a_read_is_marked_once_its_file_has_changed_and_loses_the_old_line():
    session = begin()
    source = "\n".join(["TIMEOUT_SECONDS = 30", *(f"OPTION_{n:02} = 'value of option {n}'" for n in range(12))])
    run(session, "read_file", {"path": "config.py"}, source)
    change = {"path": "config.py", "old": "TIMEOUT_SECONDS = 30", "new": "TIMEOUT_SECONDS = 60"}
    run(session, "edit_file", change, "Done.")
    summary = summary_after_more_work(session)
    assert "read_file(path: config.py) (since changed)" in summary
    assert summary.count("TIMEOUT_SECONDS = 30") == summary.count("was: TIMEOUT_SECONDS = 30") == 1


def test_only_a_later_result_replaces_an_earlier_one():
    session = begin("anthropic", budget=8000)
    talk.work(session, 8, words=500)
    run(session, "shell", {"command": "pytest"}, f"{talk.prose(60)}\n12 passed")
    run(session, "shell", {"command": "pytest | tail"}, f"{talk.prose(60)}\nAssertionError: off by one", failed=True)
    talk.work(session, 2, start=50, words=30)
    shown = rules.text(session.assemble(compact="now", budget=6000).messages)
    assert "AssertionError: off by one" in shown
    assert "Replaced by the newer result" not in shown
    summary = summary_after_more_work(session)
    assert re.search(r"FAILED \(it had worked at m\d+\) → AssertionError: off by one", summary)
    assert "12 passed" not in summary


def test_one_failed_case_among_many_fails_the_run():
    session = begin()
    cases = (f"case_{n:03}\n{'✗ FAIL' if n == 50 else '✓ PASS'}" for n in range(100))
    run(session, "shell", {"command": "python check.py"}, "\n".join(cases))
    assert re.search(r"shell\(python check.py\) FAILED(?! → ✓)", summary_after_more_work(session))


def test_a_failure_is_not_called_fixed_by_output_that_was_filtered():
    session = begin()
    run(session, "shell", {"command": "pytest"}, "1 failed")
    run(session, "shell", {"command": "pytest | head -1"}, "collected 9 items")
    assert "FAILED (it was run again at m5)" in summary_after_more_work(session)


def test_a_result_that_looks_like_earlier_ones_keeps_its_figures():
    session = begin()
    for n in range(4):
        run(session, "shell", {"command": f"count.py part{n}.csv"}, f"Report\nRejected rows: {910 + n}")
    assert re.findall(r"Rejected rows: (\d+)", summary_after_more_work(session)) == ["910", "911", "912", "913"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("send_email", {"text": "See the report.", "attachment_path": "/r/report.pdf"}),
        ("create_workflow", {"steps": ["Build the image", "Push the image"]}),
        ("update_tickets", {"items": [{"title": "Fix the login", "status": "done"}]}),
    ],
)
def test_an_action_is_taken_for_neither_an_edit_nor_a_plan(name, arguments):
    session = begin()
    run(session, name, arguments, "Done: wf_123")
    assert re.search(rf"Changed so far:\n- m3 {name}\(.*\) → Done: wf_123", summary_after_more_work(session))


def test_a_write_counts_once_it_has_happened_however_large_it_is():
    session = begin()
    run(session, "write_file", {"path": "big.txt", "content": talk.prose(45_000)}, "Done.")
    run(session, "shell", {"command": "echo x > conf.yaml && pytest"}, "1 failed")
    session.assemble(talk.calls("openai", ("slow", "write_file", {"path": "q.py", "content": "x = 1"})))
    summary = summary_after_more_work(session)
    assert re.findall(r"^- ([\w.]+): ", summary, re.MULTILINE) == ["big.txt", "conf.yaml"]
    assert "write_file(q.py) has no result yet" in summary


def test_a_result_that_comes_hundreds_of_messages_late_hides_none_of_them():
    chat = [message for n in range(150) for message in (assistant("Yes?"), user(f"Note w{n:04}."))]
    log = [user("Go."), *talk.calls("openai", ("slow", "fetch", {})), *chat, *talk.results("openai", ("slow", "ok"))]
    shown = rules.text(Session(budget=16_000).assemble(log, compact="stage").messages)
    assert len(set(re.findall(r"w\d{4}", shown))) == 150


def test_a_list_that_reports_is_no_plan():
    session = begin()
    run(session, "fetch", {}, "ok", text="If you want more, let me know! The scale is:\n- dark: 30\n- light: 80")
    assert "plan" not in summary_after_more_work(session)


def test_a_notice_that_nothing_changed_does_not_replace_the_content():
    session = begin(budget=8000)
    talk.work(session, 8, words=500)
    content = "\n".join(f"Shelf {n} of aisle_{n:02} holds pallet PAL-{n:04}." for n in range(10))
    for result in (content, "File unchanged since the last read."):
        run(session, "read_file", {"path": "stock.txt"}, result)
    talk.work(session, 2, start=50, words=30)
    assert content in rules.text(session.assemble(compact="now", budget=6000).messages)
    assert "PAL-0003" in summary_after_more_work(session)


@pytest.mark.parametrize("padding", [0, 60, 3000], ids=["short", "long", "excerpted"])
@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ("Do not deploy v2.4.1", r"(?<!not )deploy v2"),
        (r"Saved to C:\Users\dana\tools\new.txt", r"(?<!\\t)ools|(?<!\\n)ew\.txt"),
        ("  2543\t    if value_given is None:", r"2543(?!\s+if value_given is None:)"),
    ],
)
def test_a_line_of_a_result_is_shown_whole_or_not_at_all(line, fragment, padding):
    session = begin()
    arrived = run(session, "inspect", {}, f"{talk.prose(padding)}\n{line}\n{talk.prose(padding, 1)}")
    shown = rules.text(arrived.messages) + summary_after_more_work(session)
    assert line.split()[-1] in shown
    assert not re.search(fragment, shown)


def test_a_record_that_the_agent_used_outlasts_its_neighbours():
    session = begin()
    orders = [{"id": f"ORD-{n:05}", "status": "shipped", "note": talk.prose(20, n)} for n in range(80)]
    run(session, "list_orders", {}, json.dumps(orders))
    run(session, "fetch", {}, "ok", text="The order that is missing from the ledger is ORD-00057.")
    assert "id: ORD-00057, status: shipped" in summary_after_more_work(session)


def test_bare_values_take_a_quarter_of_the_summary_at_most():
    session = begin()
    for n in range(30):
        hosts = [{"host": f"db-{n}-{i}.internal", "about": talk.prose(50, i)} for i in range(12)]
        context = run(session, "list_hosts", {"zone": n}, json.dumps(hosts))
    summary = summary_in(context)
    assert 0 < rules.count("\n".join(re.findall("values in it: .*", summary))) <= rules.count(summary) / 4


def test_secrets_are_masked():
    session = begin()
    say(session, "Charge 4111 1111 1111 1111 for it.", "Go on.")
    run(session, "shell", {"command": "cat .env"}, "DB_PASSWORD=hunter2secret9\nREGION=eu-west-1")
    summary = summary_after_more_work(session)
    assert ("4111 1111 1111" in summary, "hunter2" in summary, "eu-west-1" in summary) == (False, False, True)


def test_the_result_of_an_exempt_tool_stays_while_it_fits():
    session, skill = begin(policy=Policy(exempt_tools=("load_skill",))), talk.prose(200, 5)
    run(session, "load_skill", {"name": "refunds"}, skill)
    assert skill in rules.text(talk.work(session, 60)[-1].messages)


@pytest.mark.parametrize("after", [[talk.image("openai")], "<reminder>Keep the list short.</reminder>"], ids=len)
def test_a_request_stays_whole_behind_a_screenshot_or_a_reminder(after):
    session, request = begin(), f"Now do this. {talk.prose(700, 3)}"
    session.assemble([assistant("Done."), user(request), user(after)])
    assert user(request) in talk.work(session, 40)[-1].messages


@every_format
def test_a_context_says_how_500_parallel_calls_went(format):
    session, ids = begin(format, budget=16_000), [f"call_{n}" for n in range(500)]
    results = [(id, "Error: timed out" if id == "call_7" else talk.prose(30)) for id in ids]
    calls = talk.calls(format, *((id, "fetch", {"url": f"https://example.com/{id}"}) for id in ids))
    context = session.assemble(calls + talk.results(format, *results))
    rules.check(format, context.request)
    assert "fetch was called 500 times at once: 499 done, 1 failed" in rules.text(context.messages[-1])
    assert "example.com/call_7) FAILED → Error: timed out" in rules.text(context.messages[-1])


def test_constraints_return_with_the_room():
    task = Task("Ship it", constraints=[(f"Rule {n}: {talk.prose(40, n)}", "medium") for n in range(20)])
    session = begin(task=task, budget=100_000)
    assert rules.text(session.assemble(budget=800).messages).count("Rule ") < 20
    assert rules.text(session.assemble(budget=100_000).messages).count("Rule ") == 20
    assert talk.work(session, 1)[0].outcome.rewrite is None


@pytest.mark.parametrize("changing", ["prompt", "tools"])
def test_a_prompt_or_tools_that_change_each_turn_cost_no_history(changing):
    def largest(changes):
        session, sizes = begin(budget=16_000), []
        for n in range(130):
            prompt = [system(f"It is {n * changes}:00.")] if changing == "prompt" else []
            tools = [talk.tool(f"tool_{n * changes}")] if changing == "tools" else None
            sizes.append(session.assemble(prompt + talk.round("openai", n, talk.prose(400, n)), tools=tools).tokens)
        return max(sizes[60:])

    assert largest(changes=True) > 0.9 * largest(changes=False)


def test_the_model_is_told_when_instructions_have_ended():
    session = begin()
    session.assemble(instructions="Answer in JSON.")
    same = session.assemble([assistant("{}"), user("More.")], instructions="Answer in JSON.")
    ended = session.assemble([assistant("{}"), user("And now?")])
    assert "no longer applies" not in rules.text(same.messages)
    assert "was for that turn only, and no longer applies" in ended.messages[-2]["content"]
    assert ended.messages[: len(same.messages)] == same.messages


def test_a_criterion_that_is_met_is_appended():
    task = Task("Ship it", criteria=["Tests pass", "Docs build"])
    session = begin(task=task)
    task.meet("a1")
    context = session.assemble([assistant("They pass."), user("Good.")])
    assert context.outcome.rewrite is None
    assert "Acceptance criteria:\n- [a1, met] Tests pass\n</" in context.messages[-2]["content"]


def test_a_message_marked_as_a_plan_is_the_plan():
    session = begin(budget=1500)
    session.assemble([mark(assistant("Measure first, and only then cut."), category="plan")])
    assert "Measure first, and only then cut." in rules.text(talk.work(session, 40)[-1].messages)


MATTERS = ["invoices", "passport", "tomatoes", "Leeds", "firewall", "violin", "预算报告"]
statements = st.tuples(st.sampled_from(MATTERS), st.sampled_from([".", "?"]), st.sampled_from([0, 0, 8, 60]))


@every_format
@settings(max_examples=15)
@given(said=st.lists(statements, min_size=5, max_size=40), budget=st.sampled_from([700, 1200, 3000]))
def test_a_summary_never_misleads(format, said, budget):
    """Every quotation is whole and in order, and none stays while a later one on its matter goes."""
    session, sentences, lines = begin(format, budget=budget), [], set()
    for n, (matter, stop, padding) in enumerate(said):
        sentences.append((matter, f"Version w{n:04} about {matter} holds{stop}"))
        filler = " ".join(f"Some filler z{n}x{i} goes here." for i in range(padding))
        result = [f"Do not ship build b{n}.{i} before the freeze ends" for i in range(12)]
        lines.update(result)
        session.assemble(talk.round(format, n, "\n".join(result)))
        session.assemble([assistant("Noted."), user(f"{sentences[-1][1]} {filler}".strip())])
    context = session.assemble(compact="stage")
    summary, shown = summary_in(context), rules.text(context.messages)

    for matter in MATTERS:
        on_it = [sentence in shown for other, sentence in sentences if other == matter]
        assert on_it == sorted(on_it)
    places = [summary.index(sentence) for _, sentence in sentences if sentence in summary]
    assert places == sorted(places)
    assert len(re.findall(r"w\d{4}", summary)) == len(places)
    assert set(re.findall(r"^  (?:\[…\] )?(.*build b.*?)(?: \[…\])?$", summary, re.MULTILINE)) <= lines
    for n, quoted in re.findall(r'"Version w(\d{4}).*? holds.(.*)"', summary):
        assert quoted.count("Some filler") == said[int(n)][2] or "[…]" in quoted
