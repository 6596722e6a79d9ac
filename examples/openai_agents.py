"""An agent on the OpenAI Agents SDK. Needs tercet[agents], `tercet serve` and OPENAI_API_KEY."""

import asyncio

from agents import Agent, RunConfig, Runner, function_tool
from logbook import QUESTION, read_page

from tercet import AsyncClient
from tercet.integrations.agents import TercetSession


async def main():
    async with AsyncClient() as memory:
        task = await memory.create_task("Find the failing hosts", constraints=["Never restart a host"])
        session = TercetSession(memory, f"reader-{task.id}", task=task, budget=4000)
        agent = Agent("Reader", model="gpt-4o", tools=[function_tool(read_page), *await session.tools()])
        config = RunConfig(call_model_input_filter=session.input_filter, tracing_disabled=True)
        result = await Runner.run(agent, QUESTION, session=session, run_config=config, max_turns=100)
        print(result.final_output)


asyncio.run(main())
