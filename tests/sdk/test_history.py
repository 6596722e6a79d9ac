"""Keep your list: `history=`."""

import asyncio
import uuid

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import provider
import rules
import talk
from talk import assistant, system, user
from tercet import AsyncClient, Client, Conflict, InvalidInput

REPLY_TYPES = {
    "openai": openai.types.chat.ChatCompletion,
    "responses": openai.types.responses.Response,
    "anthropic": anthropic.types.Message,
}


def reply(format, text):
    return REPLY_TYPES[format].construct(**provider.reply(format, provider.Say(text), {"messages": []}, 1, 10))


def numbers(session):
    return [entry.number for entry in session.log()]


def test_only_the_new_part_travels_also_after_a_restart(relay, token):
    memory, history = Client(relay.address, token=token), [system("Be brief."), user(talk.prose(20_000))]
    memory.session("s").append(history=history)
    session, before = memory.session("s"), relay.sent_bytes
    for n in range(3):
        history += [assistant(f"Answer {n}"), user(f"Question {n}")]
        session.assemble(history=history, budget=2000)
    assert relay.sent_bytes - before < 5000
    assert session.messages() == history


def test_an_edit_in_place_is_noticed_and_the_old_text_stays_on_record(memory):
    session, history = memory.session("s"), [user("Start"), assistant("Yes"), user([{"type": "text", "text": "red"}])]
    session.assemble(history=history, budget=1000)
    history[2]["content"][0]["text"] = "blue"
    context = session.assemble(history=history)
    assert (context.messages, context.report.rewrite) == (history, "rewind")
    assert [hit.rewound for hit in session.search("red")] == [True]


def test_a_changed_system_prompt_is_no_edit_of_the_rest(memory):
    session, rest = memory.session("s"), [user("Start"), assistant("Yes"), user("Go")]
    session.assemble(history=[system("Old"), *rest], budget=1000)
    before = numbers(session)
    context = session.assemble(history=[system("New"), *rest])
    assert context.messages == [system("New"), *rest]
    assert memory.session("s").assemble(history=[system("New"), *rest]).report.rewrite == ""
    assert numbers(session)[:-1] == before


@pytest.mark.parametrize("format", REPLY_TYPES)
def test_whole_replies_are_recognised_after_a_restart(memory, format):
    history = [user("One"), reply(format, "First"), user("Two"), reply(format, "Second")]
    session = memory.session("s", format=format)
    session.append(history=history)
    before, session = numbers(session), memory.session("s")
    assert session.append(history=history) == []
    session.append(history=[*history[:2], user("Other")])
    assert numbers(session)[:-1] == before[: len(before) // 2]


@pytest.mark.parametrize("form", [lambda m: m, lambda m: m.model_dump(), lambda m: m.model_dump(exclude_none=True)])
def test_a_reply_that_call_has_stored_is_not_stored_again(memory, form):
    session, history = memory.session("s"), [user("One")]
    done = session.call(lambda **_: reply("openai", "First"), history=history, budget=1000)
    context = session.assemble(history=[*history, form(done.reply.choices[0].message), user("Two")])
    assert context.report.rewrite == ""
    assert len(session.search("First")) == 1


def test_after_a_crash_the_open_calls_are_listed(memory):
    history = [user("Go"), *talk.round("openai", 1, "Result")]
    memory.session("s").append(history=history[:-1])
    session = memory.session("s")
    assert [(call.id, call.name) for call in session.open_calls()] == [(history[-1]["tool_call_id"], "fetch")]
    session.assemble(history=[*session.messages(), history[-1]], budget=1000)
    assert (session.open_calls(), session.messages()) == ([], history)


@pytest.mark.parametrize("cancelled", [[user("a"), user("b"), user("c")], [user("x")]])
def test_a_write_that_lands_after_its_call_was_cancelled_is_not_doubled(relay, token, memory, cancelled):
    async def main():
        async with AsyncClient(relay.address, token=token) as client:
            session = await client.session("s")
            await session.append(history=[user("a"), user("b")])
            relay.hold = True
            write = asyncio.create_task(session.append(history=cancelled))
            while not relay.lost:
                await asyncio.sleep(0.01)
            write.cancel()
            relay.cut()
            await asyncio.wait([write])
            await session.append(history=[user("a"), user("b"), user("c"), user("d")])

    asyncio.run(main())
    assert memory.session("s").messages() == [user(text) for text in "abcd"]


def test_a_key_may_be_repeated(memory):
    for _ in range(2):
        memory.session("s").append(history=[user("a")], key="turn-1")
    assert memory.session("s").messages() == [user("a")]


def test_bad_input_and_a_stale_writer_change_nothing(memory):
    session, history = memory.session("s"), [user("a"), assistant("b")]
    session.append(history=history)
    for bad in ([user("a"), object()], [user("a"), {"role": "nobody"}], "text", user("a"), iter(history)):
        with pytest.raises(InvalidInput):
            session.append(history=bad)
    assert session.append(history=history) == []
    memory.session("s").append([user("other")])
    with pytest.raises(Conflict):
        session.append(history=[*history, user("mine")])
    assert session.messages() == [*history, user("other")]


@pytest.fixture(scope="module")
def shared(server):
    return server.client(server.new_tenant_token())


MOVES = st.tuples(
    st.sampled_from(["add", "add", "repeat", "late", "edit", "rewind", "prompt", "restart", "direct"]),
    st.integers(0, 9),
    st.booleans(),
)


@given(st.lists(MOVES, max_size=15))
def test_nothing_is_doubled_or_lost(shared, moves):
    name, prompt, rest, written = uuid.uuid4().hex, [], [user("Start")], []
    session = shared.session(name)
    for turn, (move, n, assembles) in enumerate([("restart", 0, False), *moves]):
        before = [entry.number for entry in session.log() if not entry.category], list(rest)
        text = f"text{turn}x"
        if move in ("add", "direct", "late"):
            rest.append((system if move == "late" else assistant if n % 2 else user)(text))
            if move == "direct":
                session.append(rest[-1])
        elif move == "repeat":
            rest.append(rest[-1])
        elif move == "edit":
            rest[n % len(rest)] = user(text)
        elif move == "rewind":
            del rest[n + 1 :]
        elif move == "prompt":
            prompt = [system(text)] * (1 + n % 2)
        else:
            session = shared.session(name)
        written += [text] if text in rules.text(prompt + rest) else []
        if assembles:
            shown = rules.text(session.assemble(history=prompt + rest, budget=5000).messages)
            assert [shown.count(old) for old in written] == [rules.text(prompt + rest).count(old) for old in written]
        else:
            session.append(history=prompt + rest)
        log = [entry for entry in session.log() if not entry.category]
        assert [entry.message for entry in log] == rest
        if rest[: len(before[1])] == before[1]:
            assert [entry.number for entry in log][: len(before[0])] == before[0]
    assert all(session.search(text) for text in written)
