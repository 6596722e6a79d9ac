import asyncio
import contextlib
import uuid

import pytest
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    SessionSettings,
    SQLiteSession,
    function_tool,
    handoff,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.memory import Session
from hypothesis import given
from hypothesis import strategies as st
from openai import AsyncOpenAI
from openai.types.responses import Response, ResponseCompletedEvent

import rules
import talk
from provider import Say
from tercet.integrations.agents import TercetSession

ITEMS = st.sampled_from(
    [
        {"role": "user", "content": "你好 \0"},
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": ""},
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "function_call", "call_id": "c1", "name": "fetch", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "ok"},
    ]
)
CALLS = st.one_of(
    st.tuples(st.just("add_items"), st.lists(ITEMS, max_size=4)),
    st.tuples(st.just("get_items"), st.none() | st.integers(-1, 4)),
    st.sampled_from([("pop_item",), ("clear_session",)]),
)


@function_tool
def fetch(number: int) -> str:
    """Fetches a page."""
    return f"page-{number} {talk.prose(300, number)}"


def rounds(count):
    return [Say(calls=[("fetch", {"number": n})]) for n in range(count)]


async def run(agent, text, session, store=True):
    filtering = getattr(session, "input_filter", None)
    config = RunConfig(call_model_input_filter=filtering, tracing_disabled=True)
    return await Runner.run(agent, text, session=session if store else None, run_config=config, max_turns=99)


@pytest.fixture(scope="module")
def shared(server):
    return server.client(server.new_tenant_token())


@given(st.lists(st.tuples(st.booleans(), CALLS), max_size=12))
def test_it_behaves_as_the_sdks_own_session_from_two_workers(shared, calls):
    async def compare():
        name, theirs = uuid.uuid4().hex, SQLiteSession("theirs")
        ours = TercetSession(shared, name), TercetSession(shared, name)
        for worker, (method, *arguments) in calls:
            assert await getattr(ours[worker], method)(*arguments) == await getattr(theirs, method)(*arguments)
        assert await TercetSession(shared, name).get_items() == await theirs.get_items()
        theirs.close()

    asyncio.run(compare())


def test_limits_copies_and_parallel_writers(memory):
    async def main():
        sessions = [TercetSession(memory, "s", session_settings=SessionSettings(limit=2)) for _ in range(3)]
        assert isinstance(sessions[0], Session)
        await asyncio.gather(*(sessions[n % 3].add_items([talk.user(str(n))]) for n in range(9)))
        assert sorted(item["content"] for item in await sessions[0].get_items(100)) == [*"012345678"]
        await sessions[1].add_items([talk.user("a"), talk.user("b")])
        (await sessions[0].get_items())[0]["content"] = "changed"
        assert await sessions[0].get_items() == [talk.user("a"), talk.user("b")]

    asyncio.run(main())


@pytest.mark.parametrize("chat", [False, True])
def test_a_run_stores_what_the_sdks_session_stores_and_every_call_fits(memory, scripted, chat):
    def items_after_two_runs(session):
        provider = scripted([*rounds(15), Say("Done."), *rounds(3), Say("Again.")])
        for text in ("Go", "Once more"):
            model = OpenAIChatCompletionsModel("gpt-4o", AsyncOpenAI()) if chat else "gpt-4o"
            asyncio.run(run(Agent("a", instructions="Be brief.", model=model, tools=[fetch]), text, session))
        return asyncio.run(session.get_items()), provider.requests

    ours, requests = items_after_two_runs(TercetSession(memory, "s", budget=2000))
    with contextlib.closing(SQLiteSession("s")) as their_session:
        theirs, unfiltered = items_after_two_runs(their_session)
    assert ours == theirs == memory.session("s").messages()
    assert max(map(rules.tokens, requests)) <= 2000 < max(map(rules.tokens, unfiltered))
    assert all("Be brief." in rules.text(request) for request in requests)
    assert [session.name for session in memory.find_sessions()] == ["s"]  # nothing was stored twice


class Streaming(OpenAIResponsesModel):
    """The scripted provider does not stream, so its whole reply becomes the stream's one event."""

    async def stream_response(self, *arguments, **options):
        reply = await self.get_response(*arguments, **options)
        response = Response.construct(id=reply.response_id, output=reply.output, status="completed")
        yield ResponseCompletedEvent(type="response.completed", sequence_number=0, response=response)


def test_a_streamed_run_fits_and_is_stored_once(memory, scripted):
    provider = scripted([*rounds(12), Say("Done.")])

    async def main():
        session = TercetSession(memory, "s", budget=2000)
        agent = Agent("a", model=Streaming("gpt-4o", AsyncOpenAI()), tools=[fetch])
        config = RunConfig(call_model_input_filter=session.input_filter, tracing_disabled=True)
        for text in ("Go", "Go", talk.prose(5000)):
            result = Runner.run_streamed(agent, text, session=session, run_config=config, max_turns=99)
            async for _ in result.stream_events():
                pass
            assert await session.get_items() == result.to_input_list()
        assert memory.session("s").messages()[-3] == talk.user(text)

    asyncio.run(main())
    assert max(map(rules.tokens, provider.requests)) <= 2000
    assert [session.name for session in memory.find_sessions()] == ["s"]


def test_a_handoffs_filter_changes_the_models_input_but_not_the_session(memory, scripted):
    provider = scripted([*rounds(2), Say(calls=[("transfer_to_b", {})]), *rounds(12)[2:], Say("Done.")])
    second = Agent("b", instructions="You are B.", model="gpt-4o", tools=[fetch])
    first = Agent("a", model="gpt-4o", tools=[fetch], handoffs=[handoff(second, input_filter=remove_all_tools)])
    session = TercetSession(memory, "s", budget=2000, task=memory.create_task("Read", constraints=["Never write"]))
    asyncio.run(run(first, "Go", session))
    assert "page-0 " not in rules.text(provider.requests[3])
    assert "You are B." in rules.text(provider.requests[3])
    assert all(rules.tokens(r) <= 2000 and "Never write" in rules.text(r) for r in provider.requests)
    stored = rules.text(asyncio.run(session.get_items()))
    assert [stored.count(f"page-{n} ") for n in range(12)] == [1] * 12


@pytest.mark.parametrize("store", [True, False])
def test_the_tools_find_what_was_cut_with_or_without_the_session(memory, scripted, store):
    provider = scripted([*rounds(12), Say(calls=[("tercet_search", {"query": "page-1 "})]), Say("Done.")])

    async def main():
        session = TercetSession(memory, "s", budget=2000)
        await run(Agent("a", model="gpt-4o", tools=[fetch, *await session.tools()]), "Go", session, store)

    asyncio.run(main())
    assert f"page-1 {talk.prose(300, 1)[:40]}" in provider.requests[-1]["input"][-1]["output"]


@pytest.mark.parametrize("store", [True, False])
def test_it_starts_afresh_after_an_erasure(memory, scripted, store):
    provider = scripted([Say("Noted."), Say(calls=[("tercet_search", {"query": "secret"})]), Say("Done.")])

    async def main():
        session = TercetSession(memory, "s", budget=2000, subject="ann")
        agent = Agent("a", model="gpt-4o", tools=await session.tools())
        await run(agent, "My secret", session, store)
        memory.erase(subject="ann")
        await run(agent, "Hello", session, store)

    asyncio.run(main())
    assert "My secret" not in rules.text(provider.requests[1:])


def test_a_picture_read_by_its_ref_reaches_the_model(memory, scripted):
    provider, picture = scripted([Say(calls=[("tercet_read", {"ref": "m1"})]), Say("Done.")]), talk.image("responses")

    async def main():
        session = TercetSession(memory, "s", budget=4000)
        agent = Agent("a", model="gpt-4o", tools=await session.tools())
        await run(agent, [{"role": "user", "content": [picture]}], session)

    asyncio.run(main())
    assert provider.requests[-1]["input"][-1]["output"][-1]["image_url"] == picture["image_url"]


@pytest.mark.parametrize("wrapped", [False, True])
def test_one_agents_tools_act_for_the_person_of_each_run(memory, scripted, wrapped):
    def script(request, _):
        name = "Ann" if "I am Ann" in rules.text(request) else "Bob"
        done = request["input"][-1].get("type") == "function_call_output"
        return Say("Noted.") if done else Say(calls=[("tercet_remember", {"text": f"Is called {name}"})])

    scripted(script)

    async def serve(agent, name):
        session = TercetSession(memory, name, subject=name.lower(), capture="people", budget=4000)
        input_filter = (lambda data: session.input_filter(data)) if wrapped else session.input_filter
        config = RunConfig(call_model_input_filter=input_filter)
        await Runner.run(agent, f"I am {name}", session=session, run_config=config)

    async def main():
        tools = await TercetSession(memory, "tools", subject="nobody", capture="people").tools()
        agent = Agent("Clerk", model=OpenAIResponsesModel("gpt-4o", openai), tools=tools)
        await asyncio.gather(serve(agent, "Ann"), serve(agent, "Bob"))
        await openai.close()

    openai = AsyncOpenAI()
    asyncio.run(main())
    profile = {note.subject: note.text for note in memory.notes("people", pinned=True)}
    assert profile == {"ann": "Is called Ann", "bob": "Is called Bob"}
