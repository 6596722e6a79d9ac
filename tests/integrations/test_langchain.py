import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, Field

import rules
import talk
from provider import Refusal, Say
from tercet import Conflict, InvalidInput
from tercet.integrations.langchain import TercetMiddleware
from tercet.integrations.langchain_messages import Transcript, to_logged


def fetch(number: int) -> str:
    """Fetches a page."""
    return f"page-{number} {talk.prose(300, number)}"


def thread(id):
    return {"configurable": {"thread_id": id}}


def rounds(count):
    return [*(Say(calls=[("fetch", {"number": n})]) for n in range(count)), Say("Done.")]


def agent_on(memory, tools=(fetch,), model=None, options=None, **more):
    middleware = TercetMiddleware(memory, **({"budget": 3000} if options is None else options))
    return create_agent(model or ChatOpenAI(model="gpt-4o"), tools, middleware=[middleware], **more)


def texts(memory, name):
    return [message["content"] for message in memory.session(name).messages()]


@pytest.mark.parametrize("responses_api", [False, True])
def test_an_async_run_fits_while_the_state_keeps_everything(memory, scripted, responses_api):
    provider = scripted(rounds(50))
    task = memory.create_task("Read", constraints=["Never write"])
    model = ChatOpenAI(model="gpt-5", use_responses_api=responses_api)
    agent = agent_on(memory, model=model, options={"budget": 3000, "task": task}, system_prompt="Be brief.")

    state = asyncio.run(agent.ainvoke({"messages": ["Go"]}, thread("t")))["messages"]

    for request in provider.requests:
        assert rules.tokens(request) <= 3000
        assert "Never write" in rules.text(request)
        assert "Be brief." in rules.text(request)
    results = [message for message in state if isinstance(message, ToolMessage)]
    assert [(m.tool_call_id, m.content) for m in results] == [(f"call_{n + 1}_0", fetch(n)) for n in range(50)]
    used = [message.usage_metadata["input_tokens"] for message in state if isinstance(message, AIMessage)]
    assert used == [rules.tokens(request) for request in provider.requests]
    log = memory.session("t").log()
    assert len(log) == 1 + len(state)
    assert not any(hit.rewound for hit in memory.session("t").search("fetch page", limit=100))


def test_claude_is_asked_to_cache_unless_the_caller_has(memory, scripted):
    provider, hour = scripted([*rounds(2), Say("Again.")]), {"type": "ephemeral", "ttl": "1h"}
    claude = ChatAnthropic(model="claude-fable-5-1", max_tokens=1000)
    agent_on(memory, model=claude).invoke({"messages": ["Go"]})
    assert [request["cache_control"] for request in provider.requests] == [{"type": "ephemeral"}] * 3

    marked = HumanMessage([{"type": "text", "text": "Go", "cache_control": hour}])
    agent_on(memory, model=claude).invoke({"messages": [marked]})
    assert "cache_control" not in provider.requests[-1]
    theirs, ours = AnthropicPromptCachingMiddleware(ttl="1h"), TercetMiddleware(memory, budget=3000)
    for order in ([theirs, ours], [ours, theirs]):
        create_agent(claude, [fetch], middleware=order).invoke({"messages": ["Go"]})
        assert provider.requests[-1]["cache_control"] == hour
    agent_on(memory).invoke({"messages": ["Go"]})
    assert "cache_control" not in provider.requests[-1]


def test_each_thread_has_a_session_that_outlives_the_process(memory, scripted):
    scripted([Say("One."), Say("Two."), Say("Three."), Say("Four.")])
    saver = InMemorySaver()
    first, second = agent_on(memory, checkpointer=saver), agent_on(memory, checkpointer=saver)
    first.invoke({"messages": ["a"]}, thread("x"))
    first.invoke({"messages": ["b"]}, thread("y"))
    second.invoke({"messages": ["c"]}, thread("x"))
    first.invoke({"messages": ["d"]}, thread("x"))
    asyncio.run(first.ainvoke({"messages": ["e"]}, thread("x")))
    assert texts(memory, "x") == ["a", "One.", "c", "Three.", "d", "Four.", "e", "Four."]
    assert texts(memory, "y") == ["b", "Two."]
    assert len(memory.session("x").search("One.")) == 1


def test_a_thread_starts_afresh_after_an_erasure(memory, scripted):
    provider, agent = scripted([Say("Noted.")]), agent_on(memory)
    agent.invoke({"messages": ["My secret"]}, thread("t"))
    memory.erase(session="t")
    agent.invoke({"messages": ["Hello"]}, thread("t"))
    assert texts(memory, "t") == ["Hello", "Noted."]
    assert "My secret" not in rules.text(provider.requests[-1])


def test_runs_without_a_thread_id_share_nothing(memory, scripted):
    provider, agent = scripted([Say("Noted.")]), agent_on(memory)
    first = agent.invoke({"messages": [HumanMessage("My secret", id="1")]})["messages"]
    agent.invoke({"messages": [HumanMessage("Hello", id="1")]})
    agent.invoke({"messages": [*first, "More"]})
    agent.invoke({"messages": [*first, "Other"]})
    assert "My secret" not in rules.text(provider.requests[1])
    assert [texts(memory, session.name) for session in reversed(memory.find_sessions())] == [
        ["My secret", "Noted.", "More", "Noted."],
        ["Hello", "Noted."],
        ["My secret", "Noted.", "Other", "Noted."],
    ]


def test_one_agent_serves_many_people(memory, scripted):
    remember = Say(calls=[("tercet_remember", {"text": "Lives in Leeds"})])
    provider = scripted([remember, Say("Noted.")])
    options = {"budget": 3000, "capture": "people", "subject": lambda runtime: runtime.context["user"]}
    agent = agent_on(memory, options=options)
    agent.invoke({"messages": ["My parcel goes to 12 Quokka Street"]}, context={"user": "ann"})
    for user in ("bob", "ann"):
        agent.invoke({"messages": ["Where does my parcel go?"]}, thread(user), context={"user": user})
    assert ["Quokka" in rules.text(request) for request in provider.requests[-2:]] == [False, True]
    assert [note.subject for note in memory.notes("people", pinned=True)] == ["ann"]
    assert len(memory.find_sessions()) == 3
    with pytest.raises(Conflict, match="another subject"):
        agent.invoke({"messages": ["Hello"]}, thread("ann"), context={"user": "bob"})
    with pytest.raises(InvalidInput, match="no subject"):
        agent.invoke({"messages": ["Hello"]}, context={"user": None})


def test_an_agent_called_as_a_tool_leaves_the_threads_log_alone(memory, scripted):
    scripted([Say(calls=[("ask", {})]), Say("Inner answer."), Say("Outer answer.")])
    inner = agent_on(memory)

    def ask() -> str:
        """Asks a colleague."""
        return inner.invoke({"messages": ["Inner question"]})["messages"][-1].text

    agent_on(memory, [ask]).invoke({"messages": ["Outer question"]}, thread("t"))
    assert texts(memory, "t") == ["Outer question", "", "Inner answer.", "Outer answer."]
    assert not any("Inner question" in hit.text for hit in memory.session("t").search("Inner question"))


def test_an_edit_of_the_state_is_a_rewind(memory, scripted):
    provider, agent = scripted([Say("Noted.")]), agent_on(memory, checkpointer=InMemorySaver())
    question, answer = agent.invoke({"messages": ["Use red"]}, thread("t"))["messages"]
    agent.invoke({"messages": [HumanMessage("Use blue", id=question.id), RemoveMessage(answer.id)]}, thread("t"))
    assert texts(memory, "t") == ["Use blue", "Noted."]
    assert "Use red" not in rules.text(provider.requests[-1])


def test_a_call_that_waits_for_approval_is_open_and_its_edit_is_logged(memory, scripted):
    provider = scripted(rounds(1))
    middleware = [HumanInTheLoopMiddleware({"fetch": True}), TercetMiddleware(memory, budget=3000)]
    agent = create_agent(ChatOpenAI(model="gpt-4o"), [fetch], middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke({"messages": ["Go"]}, thread("t"))
    assert [call.name for call in memory.session("t").open_calls()] == ["fetch"]
    edit = {"type": "edit", "edited_action": {"name": "fetch", "args": {"number": 7}}}
    state = agent.invoke(Command(resume={"decisions": [edit]}), thread("t"))["messages"]
    assert "page-7 " in rules.text(provider.requests[-1])
    assert memory.session("t").messages() == [to_logged(message) for message in state]


def test_a_message_edited_in_place_is_noticed():
    messages = [HumanMessage("Go"), AIMessage("", tool_calls=[{"name": "fetch", "args": {"n": 1}, "id": "c1"}])]
    transcript = Transcript()
    transcript.follow(messages)
    messages[1].tool_calls[0]["args"]["n"] = 2
    transcript.follow(messages)
    assert transcript.logged[1]["tool_calls"][0]["function"]["arguments"] == '{"n": 2}'


def test_thinking_that_is_bound_to_its_prefix_goes_at_a_compaction(memory):
    session, transcript, messages, thoughts = memory.session("s"), Transcript(), [HumanMessage("Go")], {}
    for n in range(15):
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": f"sealed-{n}"}
        messages += [
            AIMessage([thinking], tool_calls=[{"name": "fetch", "args": {}, "id": f"c{n}"}]),
            ToolMessage(fetch(n), tool_call_id=f"c{n}"),
        ]
        transcript.follow(messages)
        context = session.assemble(history=transcript.logged, model="claude-fable-5-1", budget=4000)
        shown = transcript.restore(context.messages)
        thoughts[context.report.rewrite] = sum("sealed" in str(message.content) for message in shown)
    assert thoughts["compaction"] == 0 < thoughts[""]


@pytest.mark.parametrize("awaited", [False, True])
def test_the_model_can_use_the_ready_made_tools(memory, scripted, awaited):
    calls = [("tercet_set_fact", {"key": "db", "value": "15"}), ("tercet_read", {"ref": "m999"})]
    provider, task = scripted([Say(calls=calls), Say("Done.")]), memory.create_task("Migrate")
    memory.remember("Billing runs PostgreSQL 15", space="team")
    agent = agent_on(memory, [], options={"budget": 4000, "task": task, "spaces": ["team"]})
    given = {"messages": ["Which PostgreSQL does billing run?"]}
    state = (asyncio.run(agent.ainvoke(given)) if awaited else agent.invoke(given))["messages"]
    assert [message.status for message in state[2:4]] == ["success", "error"]
    assert [fact.value for fact in task.state().facts] == ["15"]
    assert "Billing runs PostgreSQL 15" in rules.text(provider.requests[0])


def test_usage_calibrates_the_count(memory, scripted):
    provider = scripted(rounds(20), factor=1.7)
    agent_on(memory).invoke({"messages": ["Go"]})
    assert max(rules.tokens(request) for request in provider.requests) * 1.7 <= 3000 * 1.02  # an estimate


def test_an_overflow_is_recovered_from_and_other_errors_pass(memory, scripted):
    scripted(rounds(20), window=4000)
    assert agent_on(memory, options={}).invoke({"messages": ["Go"]})["messages"][-1].text == "Done."

    def refuse(*_):
        raise Refusal("No credit", status=402)

    scripted(refuse)
    with pytest.raises(Exception, match="No credit"):
        agent_on(memory).invoke({"messages": ["Go"]})


def test_the_response_format_is_counted(memory, scripted):
    class Verdict(BaseModel):
        host: str = Field(description=talk.prose(800))

    provider = scripted([*rounds(12)[:-1], Say(calls=[("Verdict", {"host": "h1"})])])
    result = agent_on(memory, response_format=ToolStrategy(Verdict)).invoke({"messages": ["Go"]}, thread("t"))
    assert result["structured_response"] == Verdict(host="h1")
    assert max(rules.tokens(request) for request in provider.requests) <= 3000
    assert memory.session("t").open_calls() == []


def test_content_blocks_reach_the_model_untouched(memory):
    picture = {"type": "image", "base64": talk.image("anthropic")["source"]["data"], "mime_type": "image/png"}
    call = {"name": "fetch", "args": {"number": 1}, "id": "toolu_1"}
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "sealed"},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "toolu_1", "name": "fetch", "input": {"number": 1}},
    ]
    messages = [
        HumanMessage(["See", picture, {"type": "file", "url": "report.pdf"}, {"type": "video", "url": "a.mp4"}]),
        AIMessage("Yes.", id="first"),
        HumanMessage("Again", name="ana"),
        AIMessage("Yes.", id="second"),
        HumanMessage([{"type": "text", "text": "Go", "cache_control": {"type": "ephemeral"}}]),
        AIMessage(blocks, tool_calls=[call]),
        ToolMessage("Refused", tool_call_id="toolu_1", status="error", artifact=object()),
        AIMessage("", invalid_tool_calls=[{"name": "fetch", "args": "{oops", "id": "toolu_2"}]),
        ToolMessage("Not JSON", tool_call_id="toolu_2"),
    ]
    transcript = Transcript()
    transcript.follow(messages)
    context = memory.session("s").assemble(history=transcript.logged, budget=50_000)
    restored = transcript.restore(context.messages)
    assert [id(message) for message in restored] == [id(message) for message in messages]


def test_a_shortened_result_keeps_its_other_fields(memory):
    messages = [
        HumanMessage("Go"),
        AIMessage("", tool_calls=[{"name": "fetch", "args": {}, "id": "c1"}]),
        ToolMessage(talk.prose(9000), tool_call_id="c1", name="fetch", status="error"),
    ]
    transcript = Transcript()
    transcript.follow(messages)
    result = transcript.restore(memory.session("s").assemble(history=transcript.logged, budget=1000).messages)[-1]
    assert (result.name, result.status, result.tool_call_id) == ("fetch", "error", "c1")
    assert 0 < len(result.content) < len(messages[-1].content) / 5
