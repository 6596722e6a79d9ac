from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tercet_server.storage.database import Database


@pytest.fixture
def story(memory, join):
    """A coder's five turns, during which a lead adds a rule and retires it again."""
    task = memory.create_task("Move billing to PostgreSQL", ["All tests pass"], ["Never touch production"])
    note = memory.remember("Billing runs PostgreSQL 15 on port 5433", space="team")
    coder, lead = join("coder"), join("lead", role="admin")
    session = coder.session("main", task=task, spaces=["team"], subject="ann")
    contexts, moments = [], []

    def turn(text, query=""):
        contexts.append(session.assemble([{"role": "user", "content": text}], budget=4000, query=query))
        session.append([{"role": "assistant", "content": f"Reply to {text}"}])
        moments.append(datetime.now(UTC))

    turn("one")
    turn("two", query="Which PostgreSQL does billing run?")
    rule = lead.task(task.id).add_constraint("Keep the old tables", reason="for a rollback")
    before_third = datetime.now(UTC)
    turn("three")
    turn("four")
    lead.task(task.id).retire_constraint(rule, reason="backed up")
    turn("five")
    names = {"task": task, "note": note, "rule": rule, "coder": coder, "session": session}
    return SimpleNamespace(
        **names, ids=[c.id for c in contexts], contexts=contexts, moments=moments, added=before_third
    )


@pytest.fixture
def tamper(server):
    """Runs a statement on the server's database, as someone with access to it could."""

    def run(statement):
        with closing(Database(server.database_url)) as database, database.write() as connection:
            assert connection.execute(statement).rowcount

    return run
