"""An agent that keeps its own list of messages. Needs `tercet serve` and OPENAI_API_KEY."""

import json

from logbook import QUESTION, READ_PAGE, read_page
from openai import OpenAI

from tercet import Client

memory = Client()
task = memory.create_task("Find the failing hosts", constraints=["Never restart a host"])
session = memory.session(f"reader-{task.id}", task=task)

openai, messages = OpenAI(), [{"role": "user", "content": QUESTION}]
while True:
    context = session.assemble(history=messages, model="gpt-4o", budget=4000, tools=[READ_PAGE])
    reply = openai.chat.completions.create(**context.request).choices[0].message
    messages.append(reply)
    if not reply.tool_calls:
        break
    for call in reply.tool_calls:
        page = read_page(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": page})
session.append(history=messages)
print(reply.content)
