import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tercet.cli import main


@pytest.fixture
def env(server, token):
    return {"TERCET_ADDRESS": server.address, "TERCET_TOKEN": token}


@pytest.fixture
def tasks(env):
    def run(*arguments, code=0):
        result = CliRunner(env=env).invoke(main, ["tasks", *arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output.strip()

    return run


def test_a_task_from_start_to_finish(tasks):
    id = tasks("create", "Move billing", "--criterion", "Tests pass", "--constraint", "Be safe", "--step", "Dump")
    rule = tasks("add-constraint", id, "Small commits", "--priority", "LOW", "--source", "guide")
    tasks("set-priority", id, rule, "medium")
    tasks("retire-constraint", id, rule, "--reason", "Not needed")
    tasks("revise-goal", id, "Move all billing")
    assert json.loads(tasks("add-step", id, "Plan", "--before", "s1", "--json")) == {"id": "s2"}
    assert tasks("claim-step", id) == "s2"
    tasks("update-step", id, "s2", "done", "--result", "Planned")
    tasks("record-decision", id, "Use pg_dump", "--reason", "Fast", "--rejected", "CSV")
    tasks("set-fact", id, "port", "5432")
    tasks("reword-criterion", id, tasks("add-criterion", id, "Docs"), "Docs written")
    tasks("add-evidence", id, "c2", "Half done")
    tasks("set-status", id, "blocked")
    assert "not 1" in tasks("set-fact", id, "port", "1", "--if-version", "1", code=1)
    tasks("mark-criterion", id, "c1", "met", "--evidence", "212 passed")
    assert "not met: c2" in tasks("complete", id, code=1)
    tasks("complete", id, "--override", "--reason", "Later")
    shown = tasks("show", id)
    assert all(text in shown for text in ("Move all billing", "completed", "Planned", "CSV", "5432", "212 passed"))
    assert json.loads(tasks("show", id, "--at", "1", "--json"))["goal"] == "Move billing"
    assert [task["id"] for task in json.loads(tasks("list", "pg_dump", "--status", "completed", "--json"))] == [id]
    assert "Not needed" in tasks("history", id)


@pytest.mark.parametrize("time", ["1h", "2 D", "2020-01-31", "2020/1/31 14:05", "2020-01-31t14:05:00z"])
def test_times_are_read_as_people_type_them(tasks, time):
    id = tasks("create", "Goal")
    assert id in tasks("list", "--since", time)
    assert id not in tasks("list", "--until", time)


def test_an_ambiguous_date_is_refused(tasks):
    assert "year first" in tasks("list", "--since", "03/04/2020", code=2)


def test_stored_text_does_not_act_on_the_terminal(tasks):
    id = tasks("create", "\x1b[2JGoal\nstatus     completed", "--step", "[bold]\x07")
    for command in (("show", id), ("list",), ("history", id)):
        assert r"\x1b[2JGoal" in tasks(*command)
    assert "\nstatus     completed" not in tasks("show", id)


def test_watch_prints_each_event_as_it_happens(memory, env):
    task = memory.create_task("Goal")
    command = [sys.executable, "-m", "tercet", "tasks", "watch", task.id, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | env) as watcher:
        try:
            assert json.loads(watcher.stdout.readline())["kind"] == "task_created"
            task.set_fact("port", 1)
            assert json.loads(watcher.stdout.readline())["data"]["value"] == 1
        finally:
            watcher.kill()
