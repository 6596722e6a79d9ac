import asyncio
import contextlib
import gzip
import json
import sqlite3
import stat

import pytest

import talk
from rpcs import fill
from servers import Server, tercet
from swarm import Swarm
from tercet import AsyncClient, Conflict, InvalidInput, NotFound, PermissionDenied
from tercet_server.runtime import offline
from tercet_server.runtime.settings import Settings


def quietly(*_):
    pass


def picture(memory, held):
    return (
        memory.replay(held.context).request_json,
        memory.session("coder").messages(),
        memory.task(held.task).history(),
        memory.notes("team", include_ended=True),
        memory.recall("发布的名字", space="team")[0].id,
        memory.verify_all(),
        memory.erasures(),
        memory.tokens(),
    )


def test_a_backup_of_a_busy_server_restores_to_one_moment(tmp_path, storage_flags, request):
    file = tmp_path / "all.gz"
    with Server(tmp_path / "old", *storage_flags) as old:
        token = old.new_tenant_token()
        held = fill(old.client(token), "kestrel")
        before = picture(old.client(token), held)
        with Swarm(old) as swarm:
            swarm.work()
            earlier = {agent.session.id: len(agent.messages) for agent in swarm.agents}
            saved = tercet("backup", file, "--address", old.address, "--token", old.token_file.read_text(), "--json")
        auditor = swarm.token
    assert json.loads(saved.stdout)["bytes"] == file.stat().st_size
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    database = request.getfixturevalue("postgresql").new_database() if old.shared else None
    flags = ("--database", database) if database else ()
    new = Server(tmp_path / "new", *flags, *storage_flags[2:])
    settings = Settings(data=new.data, database=database)
    assert "Restored sessions 33" in tercet("restore", file, "--data", new.data, *flags).stdout
    with pytest.raises(Conflict, match="in use"):
        offline.restore(settings, file, quietly)
    with new:
        assert picture(new.client(token), held) == before
        memory = new.client(auditor)
        assert {chain.ok for chain in memory.verify_all()} == {True}
        for session, count in earlier.items():
            assert sum(entry.kind == "message" for entry in memory.transcript(session)) >= count

        restored = new.operator()
        offline.reset_operator(settings)
        with pytest.raises(PermissionDenied, match="revoked"):
            restored.tokens()
        assert [token.state for token in new.operator().tokens()] == ["revoked", "revoked", "live"]


def test_a_tenant_moves_from_sqlite_to_a_running_postgresql(embedded_server, shared_server, tmp_path):
    token, file = embedded_server.new_tenant_token(), tmp_path / "tenant.gz"
    source, target = embedded_server.client(token), shared_server.client(token)
    held = fill(source, "kestrel")
    source.session("coder").append([talk.user("A NUL \0 and a lone \ud800")], key="sent-before")
    source.erase(session=source.session("gone"))
    fill(embedded_server.client(embedded_server.new_tenant_token()), "strangers")

    assert tercet("tenant", "export", file, "--address", embedded_server.address, "--token", token).returncode == 0
    assert b"strangers" not in gzip.decompress(file.read_bytes())
    command = "tenant", "import", file, "--data", tmp_path, "--database", shared_server.database_url
    neighbour = shared_server.client(shared_server.new_tenant_token())
    neighbour.remember("Embedded with the default model", space="team")
    foreign = tmp_path / "foreign.gz"
    foreign.write_bytes(edited(file.read_bytes(), "spaces", model="another"))
    with pytest.raises(Conflict, match="reindex"):
        offline.import_tenant(Settings(data=tmp_path, database=shared_server.database_url), foreign, quietly)
    assert json.loads(tercet(*command, "--json").stdout)["rows"]["sessions"] == 2

    assert picture(target, held) == picture(source, held)
    session = target.session("coder")
    session.append([talk.user("A NUL \0 and a lone \ud800")], key="sent-before")
    assert len(session.messages()) == 2
    assert session.assemble([talk.user("Go on")]).report.rewrite == ""
    assert "already holds" in tercet(*command).stderr


def test_the_grant_of_all_spaces_is_loaded_as_sql_null(memory, tmp_path):
    memory.export_tenant(tmp_path / "tenant.gz")
    offline.import_tenant(Settings(data=tmp_path / "data"), tmp_path / "tenant.gz", quietly)
    with contextlib.closing(sqlite3.connect(next((tmp_path / "data").glob("*.db")))) as database:
        assert database.execute("select spaces from tokens").fetchall() == [(None,)]


def edited(content, table, **columns):
    lines = [json.loads(line) for line in gzip.decompress(content).splitlines()]
    next(line.get("row", line) for line in lines if line.get("table") == table).update(columns)
    return gzip.compress("\n".join(map(json.dumps, lines)).encode())


@pytest.mark.setups("embedded")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-5], "cut short"),
        (lambda content: content[:-6] + bytes([content[-6] ^ 1]) + content[-5:], "damaged"),
        (lambda content: b"", "not one that"),
        (lambda content: b"id,name\n", "not one that"),
        (lambda content: edited(content, None, schema="9999"), "newer Tercet"),
        (lambda content: edited(content, None, kind="backup"), "tercet restore"),
        (lambda content: edited(content, None, kind="subject"), "for reading"),
        (lambda content: edited(content, "tokens", operator=True), "damaged"),
        (lambda content: edited(content, "texts", tenant="default"), "damaged"),
        (lambda content: edited(content, "spaces", collection="../elsewhere"), "damaged"),
    ],
)
def test_a_spoilt_file_stores_nothing(memory, tmp_path, spoil, message):
    held, file, settings = fill(memory, "kestrel"), tmp_path / "tenant.gz", Settings(data=tmp_path / "data")
    memory.export_tenant(file)
    sound = file.read_bytes()
    file.write_bytes(spoil(sound))
    with pytest.raises((InvalidInput, Conflict), match=message):
        offline.import_tenant(settings, file, quietly)
    file.write_bytes(sound)
    assert offline.import_tenant(settings, file, quietly)[0] == held.tenant


@pytest.mark.setups("embedded")
def test_a_failed_export_leaves_the_old_file(server, token, tmp_path):
    async def export():
        async with AsyncClient(server.address, token=token) as memory:
            return await memory.export_tenant(file)

    file = tmp_path / "tenant.gz"
    size = asyncio.run(export())
    with pytest.raises(NotFound):
        server.operator().export_tenant(file, "misspelt")
    assert [(path, path.stat().st_size) for path in tmp_path.iterdir()] == [(file, size)]
    with pytest.raises(InvalidInput, match="cannot be written"):
        server.operator().export_tenant(tmp_path / "missing" / "tenant.gz")
