"""The schema, and what both databases must do alike."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

import talk
import tercet_server.transport.grpc.server  # noqa: F401  (declares every table)
from servers import Server, tercet
from tercet import Conflict
from tercet.v1 import sessions_pb2 as pb
from tercet_server.access.tokens import Tokens
from tercet_server.runtime.settings import Settings
from tercet_server.storage import compression, migrate
from tercet_server.storage.database import Database
from tercet_server.storage.schema import metadata


@pytest.fixture
def unstarted(tmp_path, storage_flags):
    server = Server(tmp_path, *storage_flags)
    server.data.mkdir()
    return server


def opened(url):
    return contextlib.closing(Database(url))


def test_the_migrations_build_the_models(server):
    with opened(server.database_url) as database, database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_each_migration_is_named_after_its_revision():
    revisions = ScriptDirectory(str(migrate.FOLDER)).walk_revisions()
    assert [script.revision for script in revisions][::-1] == migrate.REVISIONS


def test_replicas_that_start_together_migrate_once_and_make_one_operator(unstarted, tmp_path):
    def start(n):
        with opened(unstarted.database_url) as database:
            migrate.migrate(database)
            Tokens(database).ensure_operator(tmp_path / f"{n}.token")

    with opened(unstarted.database_url) as database, database.read():
        pass  # SQLite has one server, which turns on its log alone
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))
    assert len(list(tmp_path.glob("*.token"))) == 1


def test_a_newer_database_is_refused_untouched(unstarted):
    with opened(unstarted.database_url) as database:
        migrate.migrate(database)
    unstarted.rows("UPDATE alembic_version SET version_num = '9999'")
    before = [path.read_bytes() for path in unstarted.data.glob("tercet.db*")]
    refusal = tercet("serve", "--data", unstarted.data, "--port", unstarted.port, *unstarted.flags)
    assert (refusal.returncode, refusal.stderr.count("\n")) == (1, 1)
    assert "newer Tercet" in refusal.stderr
    assert [path.read_bytes() for path in unstarted.data.glob("tercet.db*")] == before
    assert unstarted.rows("SELECT * FROM alembic_version") + unstarted.rows("SELECT * FROM tokens") == [("9999",)]


def test_another_programs_database_is_refused(unstarted):
    unstarted.rows("CREATE TABLE invoices (id INTEGER)")
    with opened(unstarted.database_url) as database, pytest.raises(Conflict, match="not Tercet's"):
        migrate.migrate(database)


def test_a_folder_may_have_any_name(tmp_path):
    settings = Settings(data=tmp_path / "50%20 off? #1 数据")
    settings.data.mkdir()
    with opened(settings.database_url) as database:
        migrate.migrate(database)
    assert (settings.data / "tercet.db").exists()


def test_readers_and_writers_run_at_once(memory):
    def work(n):
        session = memory.session(f"worker-{n}", task=task)
        for turn in range(10):
            session.append([talk.user(f"Turn {turn}")])
            task.set_fact(f"{n}-{turn}", turn)
            assert len(session.messages()) == turn + 1

    task = memory.create_task("Share")
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert len(task.state().facts) == 160


def test_messages_of_one_instant_keep_their_order(memory):
    messages, session = [talk.user(str(n)) for n in range(200)], memory.session("quick")
    session.append(messages)
    assert len({entry.time for entry in session.log()}) == 1
    assert session.messages() == messages


def test_the_stale_of_two_workers_stores_nothing(server, replica, token):
    first, second = (each.client(token).session("shared") for each in (server, replica))
    first.append([talk.user("A"), talk.assistant("B")])
    with pytest.raises(Conflict):
        second.append([talk.user("C"), talk.assistant("D")])
    assert second.messages() == [talk.user("A"), talk.assistant("B")]


def test_a_write_retried_on_any_replica_happens_once(server, replica, token):
    session = server.client(token).session("coder")
    batch = {"messages_json": '[{"role": "user", "content": "Once"}]'}
    request = pb.AssembleContextRequest(session_id=session.id, batch=batch, budget_tokens=4000, request_id="lost")
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda each: each.client(token)._connection.call(request), [server, replica] * 2))
    assert replies == replies[:1] * 4
    assert session.messages() == [talk.user("Once")]


def test_turns_on_alternating_replicas_match_turns_on_one(server, replica, token):
    def turns(name, servers):
        for n in range(12):
            session = servers[n % len(servers)].client(token).session(name, task=task)
            context = session.assemble(
                talk.round("openai", n, talk.prose(200, n)) if n else [talk.user("Go")], budget=1500
            )
            yield context.tokens, context.report.rewrite, context.messages[-1]

    task = server.client(token).create_task("Stay the same")
    assert list(turns("alternating", [server, replica])) == list(turns("one", [server]))


def test_no_flipped_bit_in_a_compressed_text_gives_another_error_than_damage():
    stored, refused = compression.pack(talk.prose(400).encode()), 0
    for bit in range(8 * 32):
        damaged = bytearray(stored)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            compression.unpack(bytes(damaged))
        except ValueError:
            refused += 1
    assert refused
