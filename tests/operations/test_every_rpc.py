"""Walks every RPC in the protos. A new one fails here until it has a row in `requests`."""

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from rpcs import METHODS, Holdings, batch, call, fill

SECRET = "zanzibar"
ALL, WRITERS, AUDITORS, ADMINS = "admin agent auditor", "admin agent", "admin auditor", "admin"
NOT_FOUND, DENIED = "NOT_FOUND", "PERMISSION_DENIED"
OWN = "OK"  # it names nothing but by filter or name, so it answers from the caller's own tenant


def requests(held):
    """For each RPC: the roles that may call it, what a stranger gets, and a sound request about `held`."""
    session, task, note = {"session_id": held.session}, {"task_id": held.task}, {"id": held.note}
    tenant, space, context = {"tenant": held.tenant}, {"space": "team"}, {"context_id": held.context}
    reply = {"messages_json": '[{"role": "assistant", "content": "Done"}]'}
    return {
        "OpenSession": (WRITERS, NOT_FOUND, {"name": "other", **task}),
        "ForkSession": (WRITERS, NOT_FOUND, {**session, "name": "fork"}),
        "AssembleContext": (WRITERS, NOT_FOUND, {**session, "batch": batch("More"), "budget_tokens": 4000}),
        "AppendMessages": (WRITERS, NOT_FOUND, {**session, "batch": batch("More")}),
        "ReportOutcome": (WRITERS, NOT_FOUND, {**session, "batch": reply}),
        "ReplayContext": (ALL, NOT_FOUND, context),
        "ListMessages": (ALL, NOT_FOUND, session),
        "ListOpenCalls": (ALL, NOT_FOUND, session),
        "ReadRef": (ALL, NOT_FOUND, {**session, "ref": "m1"}),
        "SearchSession": (ALL, NOT_FOUND, {**session, "query": "release"}),
        "ListTools": (ALL, NOT_FOUND, session),
        "AnswerCalls": (WRITERS, NOT_FOUND, {**session, **reply}),
        "RequestSummary": (WRITERS, NOT_FOUND, session),
        "SubmitSummary": (WRITERS, NOT_FOUND, context),
        "RunTool": (WRITERS, NOT_FOUND, {**session, "name": "tercet_read", "arguments_json": '{"ref": "m1"}'}),
        "CreateTask": (WRITERS, NOT_FOUND, {"goal": "Help", "parent_id": held.task}),
        "ChangeTask": (WRITERS, NOT_FOUND, {**task, "changes": [{"add_step": {"text": "More"}}]}),
        "GetTask": (ALL, NOT_FOUND, task),
        "DiffTask": (ALL, NOT_FOUND, {**task, "start": {"version": 1}}),
        "ListTasks": (ALL, OWN, {"subject": "ann"}),
        "ListTaskEvents": (ALL, NOT_FOUND, task),
        "WatchTask": (ALL, NOT_FOUND, task),
        "CompleteTask": (WRITERS, NOT_FOUND, {**task, "override": True, "reason": "Enough"}),
        "Remember": (WRITERS, OWN, {**space, "notes": [{"text": "Another note"}]}),
        "Recall": (ALL, OWN, {"spaces": ["team"], "query": "release"}),
        "GetNote": (ALL, NOT_FOUND, note),
        "ListNotes": (ALL, OWN, {**space, "filter": {"ids": [held.note]}}),
        "ListNoteVersions": (ALL, NOT_FOUND, note),
        "CountNotes": (ALL, OWN, space),
        "UpdateNote": (WRITERS, NOT_FOUND, {**note, "change": {"source": "wiki"}}),
        "UpdateNotes": (WRITERS, OWN, {**space, "filter": {"subject": "ann"}, "change": {"source": "chat"}}),
        "Forget": (WRITERS, NOT_FOUND, note),
        "ListSpaces": (ALL, OWN, {}),
        "ListSessions": (ALL, OWN, {"subject": "ann"}),
        "ListContexts": (ALL, NOT_FOUND, session),
        "ListTranscript": (ALL, NOT_FOUND, session),
        "SearchMessages": (ALL, OWN, {"query": "release"}),
        "ExplainContext": (ALL, NOT_FOUND, context),
        "ListHoldings": (AUDITORS, NOT_FOUND, {"source": held.constraint}),
        "GetTold": (ALL, NOT_FOUND, {"agent": "admin", **session}),
        "GetOverview": (ALL, NOT_FOUND, session),
        "VerifyChain": (ALL, NOT_FOUND, {"id": held.session}),
        "VerifyChains": (AUDITORS, OWN, {"subject": "ann"}),
        "CreateToken": (ADMINS, DENIED, {"agent": "eve", **tenant}),
        "ListTokens": (AUDITORS, DENIED, tenant),
        "RevokeToken": (ADMINS, NOT_FOUND, {"token": held.token}),
        "ListErasures": (AUDITORS, DENIED, tenant),
        "ExportTenant": (AUDITORS, DENIED, tenant),
        "ExportSubject": (AUDITORS, NOT_FOUND, {"subject": "ann"}),
        "CreateBackup": (ADMINS, DENIED, {}),
        "Erase": (ADMINS, NOT_FOUND, {"session": held.session}),
    }


@pytest.fixture
def held(memory):
    return fill(memory, SECRET)


@pytest.fixture
def send(server):
    def send(name, fields, token):
        method = METHODS[name]
        return call(channel, method, GetMessageClass(method.input_type)(**fields).SerializeToString(), token)

    with grpc.insecure_channel(server.address) as channel:
        yield send


def stored(server, tenant):
    tables = ("texts", "sessions", "entries", "tasks", "task_events", "notes", "spaces", "tokens", "erasures")
    return [sorted(map(str, server.rows(f"SELECT * FROM {table} WHERE tenant = :t", t=tenant))) for table in tables]


def test_no_rpc_is_forgotten():
    assert requests(Holdings(*"0123456")).keys() == METHODS.keys()


def test_each_request_is_sound_for_its_owner(send, held, token):
    statuses = {name: send(name, fields, token)[0] for name, (_, _, fields) in requests(held).items()}
    assert {name for name, status in statuses.items() if status != "OK"} == {"CreateBackup"}  # the operator's


def test_each_rpc_refuses_a_missing_unknown_or_revoked_token(send, held, memory):
    revoked = memory.create_token("former", role="admin")
    memory.revoke_token(revoked)
    for name, (_, _, fields) in requests(held).items():
        assert {send(name, fields, token)[0] for token in (None, "tct_unknown", revoked)} == {"UNAUTHENTICATED"}, name


@pytest.mark.parametrize("role", ["agent", "auditor"])
def test_each_rpc_refuses_the_wrong_role(send, held, memory, role):
    token = memory.create_token("admin", role=role)  # under the name of the session's owner, so only the role differs
    refused = {name for name, (_, _, fields) in requests(held).items() if send(name, fields, token)[0] == DENIED}
    assert refused == {name for name, (roles, _, _) in requests(held).items() if role not in roles}


def test_an_auditor_writes_nothing(send, held, memory, server):
    token = memory.create_token("admin", role="auditor")
    before = stored(server, held.tenant)
    for name, (_, _, fields) in requests(held).items():
        send(name, fields, token)
    assert stored(server, held.tenant) == before


def test_each_rpc_keeps_another_tenant_out(send, held, server):
    stranger, before = server.new_tenant_token(), stored(server, held.tenant)
    for name, (_, expected, fields) in requests(held).items():
        status, reply = send(name, fields, stranger)
        assert status == expected, name
        assert SECRET.encode() not in reply, name
        assert status != "OK" or not any(id.encode() in reply for id in (held.task, held.session, held.note)), name
    for scope in ({"note": held.note}, {"task": held.task}, {"tenant": held.tenant}):
        assert send("Erase", scope, stranger)[0] in (NOT_FOUND, DENIED)
    assert send("Erase", {"subject": "ann"}, stranger)[0] == send("Erase", {"space": "team"}, stranger)[0] == "OK"
    assert stored(server, held.tenant) == before


def test_an_agent_reaches_no_other_agents_session_and_no_other_space(send, held, memory):
    token = memory.create_token("neighbour", spaces=["own"])
    for name, (_, _, fields) in requests(held).items():
        status, reply = send(name, fields, token)
        if {held.session, held.context, held.note, "team"} & set(map(str, fields.values())) or "spaces" in fields:
            assert status in (NOT_FOUND, DENIED), name
        assert status != "OK" or not any(id.encode() in reply for id in (held.session, held.note)), name
