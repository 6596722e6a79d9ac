"""Each example runs for 50 tool rounds, and the docs show the examples as they are."""

import itertools
import re
import runpy
from pathlib import Path

import pytest

import rules
from provider import Say

ROOT = Path(__file__).parents[2]
BUDGETS = {"keep_your_list": 4000, "async_loop": 6000, "langchain_agent": 4000, "openai_agents": 4000}


@pytest.mark.parametrize(("example", "budget"), BUDGETS.items())
def test_fifty_rounds_stay_valid_within_budget_and_constrained(
    example, budget, scripted, server, token, monkeypatch, capsys
):
    monkeypatch.setenv("TERCET_ADDRESS", server.address)
    monkeypatch.setenv("TERCET_TOKEN", token)
    monkeypatch.syspath_prepend(ROOT / "examples")
    provider = scripted([*(Say(calls=[("read_page", {"number": n})]) for n in range(1, 51)), Say("Seven failed.")])

    runpy.run_path(str(ROOT / "examples" / f"{example}.py"), run_name="__main__")

    assert capsys.readouterr().out == "Seven failed.\n"
    assert len(provider.requests) == 51
    for page, request in enumerate(provider.requests):
        assert rules.tokens(request) <= budget
        assert "Never restart a host" in rules.text(request)
        assert "Read pages 1 to 50" in rules.text(request)
        assert not page or f"job {page * 30 + 29} on" in rules.text(request)
    lists = [request.get("messages") or request["input"] for request in provider.requests]
    rewrites = sum(after[: len(before)] != before for before, after in itertools.pairwise(lists))
    assert 3 <= rewrites <= 25  # between compactions the prefix holds still


def test_the_assistant_for_many_people_remembers_each_one(scripted, server, token, monkeypatch):
    monkeypatch.setenv("TERCET_ADDRESS", server.address)
    monkeypatch.setenv("TERCET_TOKEN", token)
    provider = scripted([Say(calls=[("tercet_remember", {"text": "Mia has a sesame allergy."})]), Say("Noted.")])

    runpy.run_path(str(ROOT / "examples" / "many_people.py"), run_name="__main__")

    for_bob, for_ann = map(rules.text, provider.requests[2:])
    assert "sesame" not in for_bob
    assert "Mia has a sesame allergy." in for_ann
    assert "my daughter Mia is allergic to sesame" in for_ann


def test_a_lead_checks_its_two_workers_evidence(scripted, server, token, monkeypatch, capsys):
    monkeypatch.setenv("TERCET_ADDRESS", server.address)
    monkeypatch.setenv("TERCET_TOKEN", token)
    monkeypatch.syspath_prepend(ROOT / "examples")

    def script(request, number):
        if number == 6:  # the lead opens the refs that its context shows
            refs = re.findall(r"ses_\w+:m\d+", rules.text(request["messages"]))
            return Say(calls=[("tercet_read", {"ref": ref}) for ref in refs])
        evidence = {"criterion": "c1", "text": "One job failed", "ref": "m4", "status": "met"}
        steps = [Say(calls=[("read_page", {"number": 7 if number < 3 else 14})])]
        steps += [Say(calls=[("tercet_record_evidence", evidence)]), Say(f"Worker {number // 3} found one.")]
        return steps[number % 3] if number < 6 else Say("Hosts 7 and 14 failed.")

    provider = scripted(script)
    runpy.run_path(str(ROOT / "examples" / "team.py"), run_name="__main__")

    assert capsys.readouterr().out == "Hosts 7 and 14 failed.\n"
    for seen in ("Worker 0 found one.", "Worker 1 found one.", "job 211 on host-7 failed", "job 422 on host-14 failed"):
        assert seen in rules.text(provider.requests[-1])


def test_the_docs_show_the_examples():
    shown = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/integrations.md").read_text(), re.DOTALL | re.MULTILINE)
    assert len(shown) == len(BUDGETS)
    for block, example in zip(shown, BUDGETS, strict=True):
        assert block in (ROOT / "examples" / f"{example}.py").read_text()
