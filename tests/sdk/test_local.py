import asyncio
import shutil
import subprocess
import sys

import pytest

import tercet
from talk import user


def test_clients_share_a_server_that_stops_with_the_last_and_keeps_its_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERCET_TLS", "1")  # meant for another server
    memory = tercet.local("data")
    memory.remember("Billing runs PostgreSQL 15", space="team")
    memory = tercet.local(tmp_path / "data")  # a notebook cell, run again
    with tercet.local("data") as other:
        assert other.address == memory.address
        assert asyncio.run(other.asynchronous().count_notes("team")) == 1
    with pytest.raises(tercet.Conflict, match="other settings"):
        tercet.local("data", windows={"mine": 8000})
    memory.session("s").append([user("Hi")])
    memory.close()
    memory.close()
    with pytest.raises(tercet.Unavailable):
        tercet.Client(memory.address, token="x", tls=False, timeout_seconds=0.2).spaces()

    again = tercet.local("data", windows={"mine": 8000})
    assert again.recall("database", space="team")[0].text == "Billing runs PostgreSQL 15"
    assert again.session("s").assemble(model="mine").messages == [user("Hi")]
    shutil.rmtree("data")
    with tercet.local("data", windows={"mine": 8000}) as fresh:
        assert fresh.spaces() == []


def test_a_script_that_never_closes_ends_quietly(tmp_path):
    script = """
import tercet
memory = tercet.local("data")
task = memory.create_task("Goal")
memory.remember_many([f"Note {n}" for n in range(300)], space="team")
events = iter(task.watch())
next(events)
print(len(memory.session("s", task=task, spaces=["team"]).assemble(budget=1000).id) > 0)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=40)
    assert (result.returncode, result.stdout, result.stderr) == (0, "True\n", "")


def test_bad_settings_are_named(tmp_path):
    with pytest.raises(tercet.InvalidInput, match="modle"):
        tercet.local(tmp_path, modle="x")
    (tmp_path / "file").touch()
    with pytest.raises(tercet.InvalidInput, match="cannot be used"):
        tercet.local(tmp_path / "file")
