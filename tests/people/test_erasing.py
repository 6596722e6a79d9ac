"""Erasing one message, redacting before storing, names of spaces, and retention by space."""

import json

import pytest

import rules
import talk
from servers import tercet
from talk import assistant, system, user
from tercet import InvalidInput, NotFound, Policy

CARD = "4111 1111 1111 1111"


@pytest.fixture
def run(server, token):
    return lambda *arguments: tercet(*arguments, "--address", server.address, "--token", token)


@pytest.mark.parametrize("format", talk.FORMATS)
def test_one_message_is_erased_and_the_session_goes_on(memory, format):
    session = memory.session("chat", format=format, subject="ann", capture="people")
    contexts = [session.assemble([system("Be kind."), user("Hello"), assistant("Hi")], budget=3000)]
    [ref] = session.append([user("My diagnosis is QUOKKA-7731.")])
    for i, (name, arguments) in enumerate((("read", {"ref": ref}), ("search", {"query": "diagnosis"}))):
        call = talk.calls(format, (f"own{i}", f"tercet_{name}", arguments), text="Looking")
        contexts.append(session.assemble([*call, *session.answer(call)]))
    contexts += talk.work(session, 12)
    other = memory.session("later", subject="ann", capture="people")
    contexts.append(other.assemble([user("What is my diagnosis?")], budget=3000))
    assert "QUOKKA" in contexts[-1].request_json

    erasure = memory.erase(session=session, message=ref)
    assert (erasure.kind, erasure.target, erasure.messages) == ("message", f"{session.id}:{ref}", 3)
    contexts += [session.assemble([user("Go on")]), other.assemble([user("Go on")])]
    rules.check(format, contexts[-2].request)
    assert "Be kind." in contexts[-2].request_json
    seen = [session.messages(), session.search("diagnosis"), memory.transcript(session), memory.notes("people")]
    assert "QUOKKA" not in str([*seen, *(memory.replay(context.id).request_json for context in contexts)])
    assert session.read(ref) == "[erased]"
    assert memory.replay(contexts[0].id) == contexts[0]
    assert memory.verify(session).ok
    assert memory.verify(other).ok


@pytest.mark.parametrize("format", talk.FORMATS)
def test_any_kind_of_message_can_be_erased(memory, format):
    session = memory.session("chat", format=format)
    log = [system("QUOKKA"), user("QUOKKA"), *talk.round(format, 1, "QUOKKA", arguments={"q": "QUOKKA"}, text="QUOKKA")]
    session.assemble([*log, assistant("Fine"), user("More")], budget=3000)
    for entry in session.log()[: len(log)][::-1]:
        memory.erase(session=session, message=f"m{entry.number}")
        rules.check(format, (context := session.assemble()).request)
    assert "QUOKKA" not in context.request_json
    assert memory.verify(session).ok


@pytest.mark.parametrize(
    ("sent", "logged"),
    [
        ("secret reply next", "[erased] reply next"),
        ("[erased] reply next", "[erased] reply next"),
        ("next", "next"),
        ("next answer more", "next answer more"),
    ],
)
def test_a_callers_list_neither_restores_an_erased_message_nor_loses_one(memory, sent, logged):
    def history(words):
        return [(user, assistant)[i % 2](word) for i, word in enumerate(words.split())]

    memory.session("chat").append(history=history("secret reply"))
    memory.erase(session="chat", message="m1")
    session = memory.session("chat")
    session.append(history=history(sent))
    assert session.messages() == history(logged)


def test_a_wrong_ref_is_refused(memory):
    memory.session("chat").assemble([user("Hello")], budget=1000)
    with pytest.raises(NotFound, match="no message m2"):
        memory.erase(session="chat", message="m2")
    for wrong in ({"session": "chat", "message": "m1.2"}, {"message": "m1"}):
        with pytest.raises(InvalidInput, match="whole message"):
            memory.erase(**wrong)


@pytest.mark.parametrize("format", talk.FORMATS)
def test_a_policy_redacts_before_storing(memory, format):
    session = memory.session("chat", format=format, policy=Policy(redact=True, redact_patterns=[r"NHS-\d+"]))
    photo = user([talk.image(format)])
    login = talk.round(format, 1, "DB_PASSWORD=swordfish", arguments={"password": "hunter two"}, text="Wait")
    history = [user(f"Card {CARD}, number NHS-4471"), photo, *login]
    context = session.assemble(history=history, budget=4000)
    stored = json.dumps(session.messages())
    assert not [secret for secret in (CARD, "4471", "swordfish", "hunter") if secret in stored + context.request_json]
    assert session.messages()[1] == photo
    assert memory.session("chat").append(history=history) == []


@pytest.mark.parametrize("pattern", ["(", r"(?<=a)b", "a*"])
def test_a_bad_pattern_is_refused_when_the_session_opens(memory, pattern):
    with pytest.raises(InvalidInput, match=r"redact_patterns\[0\]"):
        memory.session("chat", policy=Policy(redact_patterns=[pattern]))


def test_a_space_named_after_an_erased_person_leaves_grants_and_sessions(memory):
    memory.create_token("clerk", spaces=["customer-ann", "ann-drafts", "people", "planning"])
    for space in ("customer-ann", "people"):
        memory.remember("Likes tea", space=space, subject="Ann")
    office = memory.session("office", spaces=["customer-ann", "people"])
    assert memory.erase(subject="Ann").tokens == 1
    assert memory.tokens()[-1].spaces == ["people", "planning"]
    assert memory.session(office.name).spaces == ["people"]


@pytest.mark.setups("embedded")
def test_a_mistyped_subject_fails_and_leaves_no_record(memory, run):
    memory.remember("Likes tea", space="people", subject="ann")
    done = run("erase", "--subject", "anne", "--yes")
    assert (done.returncode, "Nothing matched" in done.stderr) == (1, True)
    assert memory.erasures() == []


def test_retention_goes_by_space_and_has_a_dry_run(memory, server, run):
    ids = {space: memory.remember("Old", space=space) for space in ("handbook", "people", "scratch", "other")}
    for id in ids.values():
        server.rows("UPDATE notes SET stored_at = stored_at - 864000000000 WHERE id = :id", id=id)  # ten days
    assert memory.erase(retention={"notes:people": 5}, dry_run=True).notes == 1
    flags = [f"--retention={rule}" for rule in ("notes=5", "notes:handbook=never", "notes:people=30")]
    assert run("erase", *flags, "--dry-run").stdout == "Would erase 2 notes.\n"
    assert memory.erase(retention={"notes": 5, "notes:handbook": float("inf"), "notes:people": 30}).notes == 2
    assert [space for space in ids if memory.notes(space)] == ["handbook", "people"]
    with pytest.raises(InvalidInput, match="notes:SPACE"):
        memory.erase(retention={"logs": 5})
