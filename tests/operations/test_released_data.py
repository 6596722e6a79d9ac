"""What Tercet 0.1.0 stored opens whole, through every later migration. `released/make.py` wrote the files."""

import gzip
import json
import shutil
import tarfile
from pathlib import Path

import pytest

import rules
import talk
from servers import Server
from tercet_server.runtime import offline
from tercet_server.runtime.settings import Settings
from tercet_server.storage import migrate

RELEASED = Path(__file__).with_name("released")
EXPECTED = json.loads(gzip.decompress((RELEASED / "expected.json.gz").read_bytes()))


def quietly(*_):
    pass


def settings_of(server):
    return Settings(data=server.data, database=server.database_url if server.shared else None)


def check_and_carry_on(server):
    memory = server.client(EXPECTED["token"])
    check_replay_and_chains(memory)
    task = memory.task(EXPECTED["task"])
    assert [[event.kind, event.text, event.hash] for event in task.history()] == EXPECTED["task_events"]
    assert {note.id: note.text for note in memory.notes("team", include_ended=True)} == EXPECTED["notes"]
    assert memory.recall("Which PostgreSQL does billing run?", space="team")[0].text == "Billing runs PostgreSQL 15"
    [erasure] = memory.erasures()
    assert (erasure.id, erasure.sessions, erasure.tasks, erasure.notes) == (EXPECTED["erasure"]["id"], 1, 1, 1)

    task.set_fact("rows", {"invoices": 50000})
    for format, messages in EXPECTED["messages"].items():
        session = memory.session(format)
        assert session.messages() == messages
        assert "ORD-48213" in session.read(session.search("ORD-48213")[0].ref)
        contexts = talk.work(session, 12, start=100, words=250)
        assert "compaction" in [context.report.rewrite for context in contexts]
        for context in contexts:
            rules.check(format, context.request)
            assert rules.tokens(context.request) <= 2500
            assert "Never touch production" in context.request_json
            assert "Juniper" not in context.request_json
            assert memory.replay(context.id).request_json == context.request_json
        assert "Keep ORD-7." in contexts[-1].request_json  # the user's words outlast the old and the new compactions
    check_replay_and_chains(memory)


def check_replay_and_chains(memory):
    assert {id: memory.replay(id).request_json for id in EXPECTED["contexts"]} == EXPECTED["contexts"]
    assert {id: memory.verify(id, head=head).ok for id, head in EXPECTED["heads"].items()} == dict.fromkeys(
        EXPECTED["heads"], True
    )


@pytest.mark.setups("embedded")
def test_the_data_folder_opens(tmp_path):
    with tarfile.open(RELEASED / "data.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    with Server(tmp_path) as server:
        assert [token.agent for token in server.operator().tokens("acme")] == ["coder"]
        check_and_carry_on(server)


def test_the_backup_restores(tmp_path, storage_flags):
    server = Server(tmp_path, *storage_flags)
    offline.restore(settings_of(server), RELEASED / "backup.jsonl.gz", quietly)
    with server:
        check_and_carry_on(server)


def test_the_tenants_export_imports(tmp_path, storage_flags):
    server = Server(tmp_path, *storage_flags)
    assert offline.import_tenant(settings_of(server), RELEASED / "tenant.jsonl.gz", quietly)[0] == "acme"
    with server:
        check_and_carry_on(server)


def test_an_import_runs_the_later_migrations_on_the_exports_rows(tmp_path, storage_flags, monkeypatch):
    folder = shutil.copytree(migrate.FOLDER, tmp_path / "migrations")
    (folder / "versions" / "9999_later.py").write_text(f"""
from alembic import op
revision, down_revision = "9999", "{migrate.NEWEST}"
def upgrade():
    op.execute("ALTER TABLE sessions ADD COLUMN label TEXT")
    op.execute("UPDATE sessions SET label = format")
""")
    monkeypatch.setattr(migrate, "FOLDER", folder)
    monkeypatch.setattr(migrate, "REVISIONS", [*migrate.REVISIONS, "9999"])
    monkeypatch.setattr(migrate, "NEWEST", "9999")
    server = Server(tmp_path, *storage_flags)
    offline.import_tenant(settings_of(server), RELEASED / "tenant.jsonl.gz", quietly)
    assert {label for (label,) in server.rows("SELECT label FROM sessions")} == set(talk.FORMATS)
    assert not list(server.data.glob("import-*"))
