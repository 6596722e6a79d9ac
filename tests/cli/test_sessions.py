import json

import pytest

import talk

pytestmark = pytest.mark.usefixtures("connected")


def test_an_admin_finds_and_reads_an_agents_session(run, join):
    session = join("coder").session("billing")
    messages = [talk.user("Go \x1b[2J"), *talk.round("openai", 1, "line one\nINV-42 is late\n" + talk.prose(500))]
    messages += talk.round("openai", 2, "never arrived")[:-1]
    context = session.assemble(messages, budget=2000)

    assert [found["id"] for found in json.loads(run("sessions", "list", "--json"))] == [session.id]
    assert session.id not in run("sessions", "list", "--agent", "other")
    assert json.loads(run("sessions", "show", "billing", "--json")) == messages
    shown = run("sessions", "show", session.id)
    assert [line.split()[0] for line in shown.splitlines()] == ["ref", "m1", "m2", "m3", "m4"]
    assert "Go \\x1b[2J" in shown
    assert len(run("sessions", "show", "billing", "--last", 1).splitlines()) == 2
    assert run("sessions", "read", "billing", "m3") == messages[2]["content"] + "\n"
    assert run("sessions", "read", "billing", "m3", "--phrase", "inv-42") == "2: INV-42 is late\n"
    assert json.loads(run("sessions", "search", "billing", "INV-42", "--json"))[0]["ref"] == "m3"
    assert [call["ref"] for call in json.loads(run("sessions", "open-calls", "billing", "--json"))] == ["m4"]
    assert context.id in run("sessions", "contexts", "billing")


def test_a_wrong_or_ambiguous_name_fails_and_creates_nothing(run, memory, join):
    ids = [join(agent).session("shared").id for agent in ("ana", "bo")]
    assert all(id in run("sessions", "show", "shared", code=1) for id in ids)
    assert "no session named" in run("sessions", "show", "typo", code=1)
    run("sessions", "show", "ses_unknown", code=1)
    run("sessions", "contexts", "ses_unknown", code=1)
    assert "no session named" in run("sessions", "show", "", code=1)
    run("sessions", "show", ids[0], "--token", memory.create_token("bo"), code=1)
    assert len(memory.find_sessions()) == 2


def test_an_id_is_never_taken_for_another_sessions_name(run, memory, join):
    real = memory.session("ses_sion")
    real.append([talk.user("The real one")])
    join("other").session(real.id).append([talk.user("A namesake")])
    for given in (real.id, real.name):
        assert "The real one" in run("sessions", "show", given)
        assert "The real one" in run("audit", "transcript", given)


@pytest.mark.parametrize("group", ["sessions", "tasks"])
def test_an_empty_filter_does_not_list_everything(run, group):
    assert "agent is empty" in run(group, "list", "--agent", "", code=2)
