"""The frameworks' own clients, on the providers and hosts that they reach."""

import asyncio
import json

import agents
import openai
import pytest
from agents.extensions.models.litellm_model import LitellmModel
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import AzureChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

import rules
import talk
from provider import Provider, Refusal, Say, reply
from tercet.integrations.agents import TercetSession
from tercet.integrations.langchain import TercetMiddleware

THREAD = {"configurable": {"thread_id": "chat"}}


@pytest.mark.filterwarnings("ignore::UserWarning:pydantic")  # about litellm's own types
@pytest.mark.parametrize("through", ["chat completions", "litellm"])
def test_deepseek_keeps_its_reasoning_under_the_agents_sdk(memory, through):
    def script(request, number):
        whole = reply(
            "openai", Say("Done.") if number == 12 else Say("", [("fetch", {"page": number})]), request, number
        )
        whole["choices"][0]["message"]["reasoning_content"] = f"Thought {number}."
        return Say(whole=whole)

    @agents.function_tool
    def fetch(page: int) -> str:
        return talk.prose(300, page)

    async def run(provider):
        async with openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="unused", max_retries=0) as sdk:
            model = agents.OpenAIChatCompletionsModel("deepseek-chat", sdk)
            if through == "litellm":
                model = LitellmModel("deepseek/deepseek-chat", base_url=f"{provider.url}/v1", api_key="unused")
            agent = agents.Agent("worker", tools=[fetch], model=model)
            session = TercetSession(memory, "worker", budget=2500)
            config = agents.RunConfig(call_model_input_filter=session.input_filter, tracing_disabled=True)
            return await agents.Runner.run(agent, "Go.", session=session, run_config=config, max_turns=20)

    with Provider(script) as provider:
        assert asyncio.run(run(provider)).final_output == "Done."
    assert "tercet-summary" in rules.text(provider.requests[-1])
    assert provider.requests[-1]["messages"][-2]["reasoning_content"] == "Thought 11."


def test_the_middleware_sizes_an_azure_deployment_by_its_profile(memory):
    with Provider(lambda *_: Say("Done.")) as provider:
        model = AzureChatOpenAI(
            azure_endpoint=provider.url,
            azure_deployment="prod-reasoner",
            api_key="unused",
            api_version="2024-10-21",
            profile={"max_input_tokens": 50_000},
        )
        create_agent(model, middleware=[TercetMiddleware(memory)]).invoke({"messages": "Hello."}, THREAD)
    context = memory.session("chat").assemble()
    assert (context.request["model"], context.report.window) == ("prod-reasoner", 50_000)


def claude_agent(memory, provider, **options):
    model = ChatAnthropic(model="claude-sonnet-4-5", base_url=provider.url, api_key="unused", max_retries=0)
    return create_agent(model, middleware=[TercetMiddleware(memory, **options)], checkpointer=InMemorySaver())


@pytest.mark.parametrize("words", [200, 3000])
def test_claudes_web_search_stays_paired_through_the_middleware(memory, words):
    def script(request, number):
        page = {"type": "web_search_result", "url": "u", "title": talk.prose(words, number), "encrypted_content": "x"}
        whole = reply("anthropic", Say(f"Answer {number}."), request, number, 5000)
        whole["content"][:1] = [
            {"type": "server_tool_use", "id": f"srvtoolu_{number}", "name": "web_search", "input": {"query": "tides"}},
            {"type": "web_search_tool_result", "tool_use_id": f"srvtoolu_{number}", "content": [page]},
        ]
        return Say(whole=whole)

    with Provider(script) as provider:
        agent = claude_agent(memory, provider, budget=2500)
        for n in range(8):
            agent.invoke({"messages": f"Question {n}"}, THREAD)
    assert provider.faults == []
    assert max(map(rules.tokens, provider.requests)) <= 2500
    assert memory.session("chat").assemble().report.factor == 1.3


def test_claudes_document_block_stays_a_document_through_the_middleware(memory):
    block = talk.document("anthropic", talk.pdf(5)) | {"citations": {"enabled": True}}

    def script(request, _):
        if "JVBER" in rules.text(request):
            raise Refusal("The PDF was sent as text.")
        return Say("Done.")

    with Provider(script) as provider:
        agent = claude_agent(memory, provider, budget=16_000)
        agent.invoke({"messages": [talk.user([block, {"type": "text", "text": "Sum it up."}])]}, THREAD)
    assert json.dumps(block)[:-1] in json.dumps(provider.requests[0])
