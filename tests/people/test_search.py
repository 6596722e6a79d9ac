"""Search across sessions."""

import json
from datetime import UTC, datetime

import pytest

import talk
from servers import tercet
from talk import assistant, system, user
from tercet import InvalidInput, PermissionDenied


def places(hits):
    return [(hit.session_name, hit.ref) for hit in hits]


@pytest.mark.parametrize("format", talk.FORMATS)
def test_it_finds_what_was_said_and_what_tools_returned(memory, format):
    session = memory.session("chat", format=format)
    result = f"{talk.prose(3000)}\nThe deliveries to Zürich failed with E4711.\n{talk.prose(3000)}"
    session.append(
        [system("You deliver parcels."), user("我的包裹在哪里"), *talk.round(format, 1, result, text="Wait")]
    )
    [hit] = memory.search("delivery zurich")
    assert (hit.session_id, hit.role) == (session.id, "tool")
    assert "failed with E4711" in hit.text
    assert len(hit.text) < 450
    assert session.read(hit.ref) == result
    assert places(memory.search("包裹")) == [("chat", "m2")]
    assert memory.search("parcels") == []


def test_the_whole_phrase_comes_first(memory):
    memory.session("a").append([user("A refund, and an order that is late"), user("This is a late refund order")])
    assert places(memory.search("late refund")) == [("a", "m2"), ("a", "m1")]


def test_filters_and_tokens_narrow_it(memory, join):
    task, clerk = memory.create_task("Ship"), join("clerk")
    memory.session("ann", subject="ann").append([user("parcel")])
    moment = datetime.now(UTC)
    clerk.session("bob", task, subject="bob").append([user("parcel")])
    plain = memory.session("plain")
    plain.append([user("parcel")])
    memory.session("office", all_subjects=True).append([user("parcel")])

    def found(client=memory, **filters):
        return sorted(hit.session_name for hit in client.search("parcel", **filters))

    assert found() == found(for_session=memory.session("office")) == ["ann", "bob", "office", "plain"]
    assert found(clerk) == found(agent="clerk") == found(task=task) == found(subject="bob") == ["bob"]
    assert found(until=moment) == found(for_session=memory.session("ann")) == ["ann"]
    assert found(since=moment) == ["bob", "office", "plain"]
    assert found(for_session=plain) == ["plain"]
    assert found(for_session=plain, subject="ann") == []
    with pytest.raises(PermissionDenied):
        found(clerk, agent="admin")
    with pytest.raises(InvalidInput):
        found(subject="")


def test_it_follows_the_log_on_every_replica(server, memory, token, tmp_path):
    def check(reader):
        session = memory.session("chat", subject="ann")
        session.append([user("quokka one"), assistant("quokka two"), user("quokka 4111 1111 1111 1111")])
        assert len(reader.search("quokka")) == 3
        assert reader.search("4111") == []
        session.rewind("m2")
        session.append([user("quokka three")])
        assert sorted(hit.text for hit in reader.search("quokka", 3)) == ["quokka one", "quokka three", "quokka two"]
        memory.erase(session=session, message="m1")
        assert len(reader.search("quokka")) == 2
        memory.erase(subject="ann")
        assert reader.search("quokka") == []

    if server.shared:
        with server.replica(tmp_path) as replica:
            check(replica.client(token))
    else:
        check(memory)


@pytest.mark.setups("embedded")
def test_the_command(server, memory, token):
    memory.session("chat", subject="ann").append([user("Where is\nmy parcel?")])
    flags = "--address", server.address, "--token", token
    assert "user  Where is my parcel?" in tercet("search", "parcel", "--subject", "ann", "--since", "1h", *flags).stdout
    assert json.loads(tercet("search", "parcel", "--subject", "bob", "--json", *flags).stdout) == []
