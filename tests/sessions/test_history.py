"""Earlier messages come back by themselves, and are found by search."""

import pytest

import rules
import talk
from servers import Server, eventually
from talk import assistant, user

pytestmark = pytest.mark.setups("embedded", "shared")
BUDGET = 2000


def chat(*early, filler=120):
    """So much is said after the early messages that not even the summary has them."""
    messages = [user("Hello.")]
    for text in early:
        messages += [assistant("Go on."), user(text)]
    for n in range(filler):
        messages += [
            assistant(f"Item a{n:04} is filed."),
            user(f"Crate c{n:04} went from d{n:04} to e{n:04} via f{n:04}."),
        ]
    return messages


def after(memory, *early, format="openai", **options):
    session = memory.session("chat", format=format)
    context = session.assemble(chat(*early, **options), budget=BUDGET)
    assert not any(text in rules.text(context.messages) for text in early)
    return session


def earlier_in(context):
    return "\n".join(text for text in rules.strings(context.messages[-2:]) if text.startswith("<tercet-earlier"))


def ask(session, question, **options):
    return session.assemble([assistant("Yes?"), user(question)], **options)


@pytest.mark.parametrize("format", talk.FORMATS)
def test_a_question_brings_back_the_message_with_its_date_speaker_and_neighbours(memory, format):
    session = after(memory, "My daughter is allergic to sesame.", format=format)
    context = ask(session, "What are my daughter's allergies?")
    date = f"{session.log()[0].time:%Y-%m-%d}"
    quoted = (
        f"On {date}:\n- m2 you: Go on.\n- m3 user: My daughter is allergic to sesame.\n- m4 you: Item a0000 is filed."
    )
    assert quoted in earlier_in(context)
    rules.check(format, context.request)
    assert rules.tokens(context.request) <= BUDGET
    assert memory.replay(context.id) == context
    assert "m3" in next(part.sources for part in memory.explain(context.id).parts if part.kind == "earlier")


def test_a_message_comes_with_its_later_correction(memory):
    session = after(memory, "The wedding is in Leeds.", "Buy milk.", "Water plants.", "Sorry, wedding moved: Bristol.")
    shown = earlier_in(ask(session, "Is the wedding in Leeds?"))
    assert shown.index("is in Leeds") < shown.index("Bristol")


@pytest.mark.parametrize("said", ["Thanks!", "How tall is Everest?"])
def test_a_message_that_bears_on_nothing_brings_nothing(memory, said):
    assert earlier_in(ask(after(memory, "My daughter is allergic to sesame."), said)) == ""


def test_an_empty_query_brings_nothing(memory):
    assert earlier_in(ask(after(memory, "My daughter is allergic to sesame."), "Sesame?", query="")) == ""


def test_a_history_that_arrives_with_its_question_is_searched_too(memory):
    history = [*chat("My daughter is allergic to sesame."), assistant("Yes?"), user("Is my daughter allergic?")]
    assert "sesame" in earlier_in(memory.session("chat").assemble(history, budget=BUDGET))


def test_a_passage_of_a_result_comes_back_without_its_secrets(memory):
    session = memory.session("chat")
    result = f"{talk.prose(900)}\nThe warehouse gate opens at dawn. DB_PASSWORD=hunter2secret9\n{talk.prose(900, 1)}"
    session.assemble([user("Go."), *talk.round("openai", 1, result), *chat()], budget=8000)
    session.assemble(compact="stage")
    shown = earlier_in(ask(session, "When does the warehouse gate open?"))
    assert ("a tool's result: […]" in shown, "opens at dawn" in shown, "hunter2" in shown) == (True, True, False)
    assert "hunter2" not in session.search("warehouse gate")[0].text


def test_what_was_rewound_or_erased_does_not_come_back(memory):
    session = after(memory, "The vault code is zebra.", "The boat is called Marigold.")
    assert "zebra" in earlier_in(ask(session, "What is the vault code?"))
    memory.erase(message=f"{session.id}:m3")
    session = memory.session("chat")
    assert "zebra" not in ask(session, "What is the vault code?").request_json
    assert session.search("zebra") == []
    session.rewind("m4")
    session.assemble(chat()[1:])
    assert "Marigold" not in ask(session, "What is the boat called?").request_json


def test_a_request_that_is_edited_does_not_bring_back_its_first_form(memory):
    session, history = memory.session("chat"), [*chat(), assistant("Yes?")]
    session.assemble(history=[*history, user("Book the Marigold hotel in Leeds?")], budget=BUDGET)
    session.assemble(
        history=[*history, user("Book the Marigold hotel in Leeds?"), assistant("Booked."), user("Thanks.")]
    )
    assert "Leeds" not in session.assemble(history=[*history, user("Book the Marigold hotel in York?")]).request_json


def test_a_question_in_other_words_finds_the_message_once_it_is_embedded(memory):
    session = after(memory, "Our dog is a beagle named Biscuit.", filler=80)
    eventually(lambda: session.search("which pet do we own"), 120)
    assert session.search("which pet do we own")[0].ref == "m3"
    assert "Biscuit" in earlier_in(ask(session, "Which pet do we own?"))


def test_search_finds_other_forms_parts_of_words_and_the_end_of_a_huge_result(memory):
    session = memory.session("chat")
    huge = f"{talk.prose(40_000)} needle-4471"
    refs = session.append([user("Two deliveries failed for ORD48213."), *talk.round("openai", 1, huge), user("to be")])
    found = {query: session.search(query)[0].ref for query in ("delivery failure", "D4821", "needle-4471", "to be")}
    assert list(found.values()) == [refs[0], refs[0], refs[2], refs[3]]


def test_the_index_is_stored_survives_a_restart_and_goes_with_its_session(tmp_path, storage_flags):
    messages = [user(f"{talk.prose(500, n)} marker{n:03}") for n in range(150)]
    with Server(tmp_path, "--lazy-model", *storage_flags) as server:
        session = server.operator().session("chat")
        session.append(messages)
        assert session.search("marker007")[0].ref == "m8"
        server.stop()
        server.start()
        memory = server.operator()
        assert [memory.session("chat").search(f"marker{n:03}")[0].ref for n in (7, 149)] == ["m8", "m150"]
        assert server.rows("SELECT first FROM history_index ORDER BY first")[0] == (1,)
        memory.erase(session=session.id)
        assert server.rows("SELECT first FROM history_index") == []
