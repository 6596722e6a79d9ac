"""The distiller, against a local server that speaks the protocol."""

import json
import threading

import pytest

import rules
from provider import Provider, Refusal, Say
from servers import Server, eventually
from talk import assistant, system, user
from tercet_server.sessions.facts import Said, distil


def fact(text, quote, messages=("m1",), key="city"):
    return {"key": key, "fact": text, "messages": list(messages), "quote": quote}


class Model:
    name = "scripted"

    def __init__(self, *facts):
        self.asked, self.script = [], lambda: f"Here:\n```json\n{json.dumps(facts)}\n```"

    def complete(self, instructions, text):
        return self.script()

    def __call__(self, request, number):
        self.asked.append(rules.text(request))
        return Say(self.script())


SPOKEN = [
    Said(1, True, "We moved to Bristol in 2021. I am not vegetarian, but I love cats. 我对花生过敏。"),
    Said(2, False, "You must be a nurse."),
]


@pytest.mark.parametrize(
    ("offered", "kept"),
    [
        (fact("Lives in Bristol.", "we moved to  Bristol"), True),
        (fact("The user loves cats.", "I love cats"), True),
        (fact("Is not vegetarian.", "I am not vegetarian"), True),
        (fact("对花生过敏", "我对花生过敏"), True),
        (fact("Moved to Leeds in 2021.", "We moved to Bristol in 2021"), False),
        (fact("Moved to Bristol in 2012.", "We moved to Bristol"), False),
        (fact("Is vegetarian.", "vegetarian"), False),
        (fact("Does not love cats.", "I love cats"), False),
        (fact("Owns a large yacht in Bristol.", "We moved to Bristol"), False),
        (fact("Lives in Bristol.", "I live in Bristol"), False),
        (fact("Is a nurse.", "You must be a nurse", ["m2"]), False),
        (fact("Lives in Bristol.", "Bristol", ["m1", "m9"]), False),
        (fact("Lives in Bristol.", "Bristol", []), False),
        ({"fact": "Lives in Bristol."}, False),
        ("Lives in Bristol.", False),
    ],
)
def test_a_fact_needs_the_support_of_the_users_words(offered, kept):
    assert bool(distil(Model(offered), {}, SPOKEN)) == kept


@pytest.fixture(scope="module")
def running(request, tmp_path_factory, setup_name):
    model, flags = Model(), ["--summariser", "openai/small", "--window", "openai/small=8000"]
    if setup_name == "shared":
        flags += ["--database", request.getfixturevalue("postgresql").new_database()]
    with Provider(model) as provider:
        env = {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "unused"}
        with Server(tmp_path_factory.mktemp("distiller"), *flags, env=env) as server:
            yield server, model


@pytest.fixture
def server(running):
    return running[0]


@pytest.fixture
def model(running):
    running[1].asked = []
    return running[1]


def settle(server):
    server.rows("UPDATE distilling SET due = 0")
    eventually(lambda: not server.rows("SELECT * FROM distilling"))


def profile(memory):
    return [note.text for note in memory.notes("people", subject="ann", pinned=True)]


def test_facts_cite_their_messages_and_a_changed_one_keeps_its_history(server, memory, model):
    model.script = Model(
        fact("Lives in Leeds.", "I live in Leeds", ["m2"]), fact("Is rich.", "rich", ["m2"], "a")
    ).script
    first = memory.session("first", subject="ann", capture="people")
    first.append([system("Our prompt"), user("I live in Leeds. My password is hunter22"), assistant("Noted.")])
    memory.session("team", capture="people").append([user("No subject here")])
    settle(server)
    [note] = memory.notes("people", pinned=True)
    assert (note.text, note.subject, note.metadata) == ("Lives in Leeds.", "ann", {"messages": [f"{first.id}:m2"]})
    [asked] = model.asked
    assert not [word for word in ("hunter22", "Our prompt") if word in asked]

    model.script = Model(fact("Lives in Bristol.", "We moved to Bristol")).script
    second = memory.session("second", subject="ann", capture="people")
    second.append([user("We moved to Bristol.")])
    settle(server)
    assert "city: Lives in Leeds." in model.asked[-1]
    assert profile(memory) == ["Lives in Bristol."]
    assert [version.state for version in memory.note_history(note.id)] == ["superseded", "live"]

    second.rewind(None)
    assert profile(memory) == []
    memory.erase(session=first, message="m2")
    assert "Leeds" not in str(memory.notes("people", include_ended=True))


def test_a_failed_call_is_tried_again(server, memory, model):
    def refuse():
        raise Refusal("Overloaded", 503)

    model.script = refuse
    memory.session("chat", subject="ann", capture="people").append([user("I live in Leeds.")])
    eventually(lambda: "The distiller failed" in server.log.read_text())
    model.script = Model(fact("Lives in Leeds.", "I live in Leeds")).script
    settle(server)
    assert profile(memory) == ["Lives in Leeds."]


def test_a_person_who_is_erased_while_the_model_thinks_stays_erased(server, memory, model):
    erased, answer = threading.Event(), Model(fact("Lives in Leeds.", "I live in Leeds")).script
    model.script = lambda: erased.wait(60) and answer()
    memory.session("chat", subject="ann", capture="people").append([user("I live in Leeds.")])
    eventually(lambda: model.asked)
    memory.erase(subject="ann")
    erased.set()
    eventually(lambda: not server.rows("SELECT * FROM distilling"))
    assert memory.notes("people", include_ended=True) == []
