import csv
import json
from datetime import date, datetime, time, timedelta

import pytest
from click.testing import CliRunner

from tercet.cli import main
from tercet.cli.times import TIME
from tercet_server.sessions.tables import entries

pytestmark = pytest.mark.setups("embedded")


@pytest.fixture
def audit(server, token):
    def run(*arguments, status=0):
        environment = {"TERCET_ADDRESS": server.address, "TERCET_TOKEN": token}
        result = CliRunner().invoke(main, ["audit", *map(str, arguments)], env=environment, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout if "--json" in arguments else result.output

    return run


def test_each_list_is_a_table_json_and_two_kinds_of_file(story, audit, tmp_path):
    task = story.task.id
    lists = {
        ("tasks", "billing", "--status", "OPEN", "--since", "1h"): (1, task),
        ("events", "--author", "lead", "--until", "2999/1/1"): (2, "for a rollback"),
        ("diff", task, 3, "v4"): (1, "Keep the old tables"),
        ("sessions", "--subject", "ann"): (1, story.session.id),
        ("contexts", "--session", "main"): (5, story.ids[4]),
        ("contexts", "--task", task, "--subject", "bob"): (0, "tokens"),
        ("transcript", story.session.id): (15, "Reply to five"),
        ("transcript", "--subject", "ann"): (15, story.ids[0]),
        ("holdings", story.rule, "--held"): (2, story.ids[3]),
        ("holdings", story.note): (2, "False"),
    }
    for command, (count, shown) in lists.items():
        assert shown in audit(*command), command
        records = json.loads(audit(*command, "--json"))
        audit(*command, "--export", tmp_path / "out.jsonl")
        audit(*command, "--export", tmp_path / "out.CSV")
        assert [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()] == records
        with (tmp_path / "out.CSV").open(encoding="utf-8-sig", newline="") as file:
            assert len(list(csv.DictReader(file))) == len(records) == count, command
    assert "There are more" in audit("transcript", "main", "--limit", 14)
    assert "There are more" not in audit("transcript", "main", "--limit", 15)
    assert "Keep the old tables" in audit("show", task, "--at", 4)


def test_text_stays_text_in_a_spreadsheet_and_a_terminal(memory, audit, tmp_path):
    said = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1", "'quoted", 'a,"b"\r\n账单', "\x1b[2Jgone"]
    context = memory.session("s").assemble([{"role": "user", "content": text} for text in said], budget=1000)
    audit("transcript", "s", "--export", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [row["text"] for row in csv.DictReader(file)][:-1]
    assert cells == [f"'{text}" for text in said[:9]] + said[9:]
    assert (tmp_path / "out.csv").stat().st_mode & 0o077 == 0
    for command in (("transcript", "s"), ("explain", context.id), ("replay", context.id), ("told", "admin")):
        assert "[2Jgone" in audit(*command)
        assert "\x1b" not in audit(*command)
    assert audit("replay", context.id, "--json") == context.request_json


def test_told_answers_the_auditors_question(story, audit):
    answer = audit("told", "coder", "--at", story.moments[2].isoformat(), "--rule", "old tables")
    for expected in (story.ids[2], f"{story.rule} was in the context", "written by admin, lead", "  | three"):
        assert expected in answer
    assert "was NOT in" in audit("told", "coder", "--session", "main", "--rule", story.rule)
    assert json.loads(audit("told", "coder", "--json"))["context"]["id"] == story.ids[4]
    assert "no context by then" in audit("told", "coder", "--at", "2001-01-01", status=1)
    assert "year first" in audit("told", "coder", "--at", "03/04/2027", status=2)


def test_the_overview_is_tables_or_json(story, memory, audit):
    sent = sum(context.tokens for context in story.contexts)
    shown = audit("overview")
    assert f"They held {sent:,} tokens" in shown
    assert [line.split()[:2] for line in shown.splitlines() if line.startswith("coder")] == [["coder", "5"]]
    assert json.loads(audit("overview", "--subject", "ann", "--json"))["total"] == vars(memory.overview().total)
    assert "No context matches" in audit("overview", "--until", "2001-01-01")
    assert "ends before it starts" in audit("overview", "--since", "1h", "--until", "2h", status=1)


def test_verify_exits_by_what_it_finds(story, audit, tamper, tmp_path):
    kept = tmp_path / "heads.json"
    kept.write_text(audit("verify", "--json"), encoding="utf-16")  # as PowerShell saves it
    assert "Chains checked: 2. Broken: 0." in audit("verify", "--against", kept)
    assert story.task.state().head in audit("verify", story.task.id, "--head", story.task.history()[0].hash)
    assert "not in the chain" in audit("verify", "main", "--head", "wrong", status=3)
    tamper(entries.delete().filter_by(session_id=story.session.id, number=7))
    assert "Entry 7 is missing." in audit("verify", status=3)
    assert json.loads(audit("verify", story.session.id, "--json", status=3))[0]["broken_at"] == 7
    kept.write_text("id,head")
    assert "is not what" in audit("verify", "--against", kept, status=1)
    audit("verify", "main", "--head", "", status=2)
    audit("verify", "ses_unknown", status=1)


def test_a_failed_export_leaves_the_old_file(audit, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    audit("transcript", "ses_unknown", "--export", tmp_path / "out.csv", status=1)
    assert "is empty" in audit("events", "--subject", "", "--export", tmp_path / "out.csv", status=2)
    assert ".jsonl or .csv" in audit("sessions", "--export", tmp_path / "out.xlsx", status=2)
    assert "cannot be written" in audit("sessions", "--export", tmp_path / "missing" / "out.csv", status=1)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]


def test_times_are_read_as_people_type_them():
    today, now = date.today(), datetime.now()
    expected = {
        "9:05": datetime.combine(today, time(9, 5)),
        "Yesterday  14:05": datetime.combine(today - timedelta(1), time(14, 5)),
        "today": datetime.combine(today, time()),
        "2027/1/31 9:05:07": datetime(2027, 1, 31, 9, 5, 7),
        "now": now,
        "2 hours ago": now.astimezone() - timedelta(hours=2),
    }
    for typed, meant in expected.items():
        assert TIME.convert(typed, None, None).timestamp() == pytest.approx(meant.timestamp(), abs=30, rel=0), typed
