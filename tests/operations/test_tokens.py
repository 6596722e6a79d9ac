import json
from datetime import UTC, datetime, timedelta

import pytest

from tercet import Conflict, InvalidInput, NotFound, PermissionDenied
from tercet.v1 import admin_pb2 as pb


def test_a_secret_is_stored_nowhere(server, memory):
    secret = memory.create_token("coder")
    assert secret[4:] not in str([server.rows(f"SELECT * FROM {table}") for table in ("tokens", "retries")])
    assert secret[4:] not in server.log.read_text()


def test_a_retried_creation_gives_the_same_token(server, memory):
    request = pb.CreateTokenRequest(agent="coder", request_id="once")
    first, again = (memory._connection.call(request) for _ in range(2))
    assert first == again
    assert [token.agent for token in memory.tokens()] == ["admin", "coder"]
    with pytest.raises(Conflict):
        memory._connection.call(pb.CreateTokenRequest(agent="coder", role="admin", request_id="once"))
    assert server.client(server.new_tenant_token())._connection.call(request).secret != first.secret


def test_a_revocation_holds_at_once_on_another_replica_and_ends_streams(memory, replica):
    secret = memory.create_token("coder")
    coder = replica.client(secret)
    events = iter(coder.create_task("Watch me").watch())
    next(events)
    assert memory.revoke_token(memory.tokens()[-1]).state == "revoked"
    with pytest.raises(PermissionDenied, match="revoked"):
        coder.spaces()
    with pytest.raises(PermissionDenied, match="revoked"):
        next(events)
    assert memory.revoke_token(secret) == memory.tokens()[-1]


def test_a_token_expires(server, memory):
    coder = server.client(memory.create_token("coder", expires_at=datetime.now(UTC) + timedelta(hours=1)))
    assert coder.spaces() == []
    server.rows("UPDATE tokens SET expires_at = 1 WHERE id = :id", id=memory.tokens()[-1].id)
    with pytest.raises(PermissionDenied, match="expired"):
        coder.spaces()
    with pytest.raises(InvalidInput, match="past"):
        memory.create_token("coder", expires_at=datetime.now(UTC))


@pytest.mark.parametrize(("grant", "seen"), [(None, ["a", "b"]), (["a"], ["a"]), ("a", ["a"]), ([], [])])
def test_an_agent_has_the_spaces_granted(memory, join, grant, seen):
    for space in "ab":
        memory.remember("A note", space=space)
    assert [space.name for space in join("coder", spaces=grant).spaces()] == seen


def test_a_grant_that_would_not_bind_is_refused(memory):
    with pytest.raises(InvalidInput, match="agent only"):
        memory.create_token("boss", role="admin", spaces=["a"])


def test_an_admin_beside_the_operator_cannot_become_or_revoke_it(server):
    admin = server.client(server.operator().create_token("deputy", role="admin"))
    with pytest.raises(PermissionDenied, match="operator"):
        admin.create_token("eve", tenant="new")
    with pytest.raises(PermissionDenied, match="reset-operator"):
        admin.revoke_token(next(token for token in admin.tokens() if token.operator))
    with pytest.raises(NotFound):
        admin.revoke_token(server.new_tenant_token())


def test_metadata_named_like_an_owner_moves_nothing(server, memory):
    other = server.client(server.new_tenant_token())
    claims = {"tenant": other.tokens()[0].tenant, "author": "eve", "space": "theirs"}
    note = memory.note(memory.remember("Ours", space="team", metadata=claims))
    assert (note.author, note.space, note.metadata) == ("admin", "team", claims)
    assert other.spaces() == []


@pytest.mark.setups("embedded")
def test_the_token_commands(run):
    secret = run("tokens", "create", "coder", "--space", "team", "--expires", "30d").stdout.strip()
    listed = json.loads(run("tokens", "list", "--json").stdout)[-1]
    assert (listed["agent"], listed["spaces"], listed["state"]) == ("coder", ["team"], "live")
    assert (datetime.fromisoformat(listed["expires_at"]) - datetime.now(UTC)).days == 29
    assert "revoked" in run("tokens", "revoke", secret).stdout
