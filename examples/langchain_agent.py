"""A LangChain agent. Needs tercet[langchain], langchain-openai, `tercet serve` and OPENAI_API_KEY."""

from langchain.agents import create_agent
from logbook import QUESTION, read_page

from tercet import Client
from tercet.integrations.langchain import TercetMiddleware

memory = Client()
task = memory.create_task("Find the failing hosts", constraints=["Never restart a host"])
agent = create_agent("openai:gpt-4o", [read_page], middleware=[TercetMiddleware(memory, task=task, budget=4000)])
result = agent.invoke({"messages": [QUESTION]}, {"configurable": {"thread_id": f"reader-{task.id}"}})
print(result["messages"][-1].text)
