"""A lead hands two halves of a job to two workers, checks what they report, and an auditor reads how it went."""

import json

from logbook import READ_PAGE, read_page
from openai import OpenAI

from tercet import Client

admin, openai = Client(), OpenAI()
lead, north, south = (Client(token=admin.create_token(name)) for name in ("lead", "north", "south"))
auditor = Client(token=admin.create_token("auditor", role="auditor"))


def work(session, request):
    """Runs the model until it stops calling tools, and returns its last words."""
    new = [{"role": "user", "content": request}]
    while new:
        tools = [READ_PAGE, *session.tools()]
        done = session.call(openai.chat.completions.create, new, model="gpt-4o", budget=8000, tools=tools)
        message = done.reply.choices[0].message
        new = session.answer(done.reply)  # the results of Tercet's own tools
        for call in message.tool_calls or []:
            if call.function.name == "read_page":
                page = read_page(**json.loads(call.function.arguments))
                new.append({"role": "tool", "tool_call_id": call.id, "content": page})
    return message.content


# The lead hands out the work. Each subtask inherits the constraint.
task = lead.create_task("Find the hosts that failed", constraints=["Never restart a host"])
leading = lead.session("lead", task=task)
for worker, pages in ((north, "1 to 8"), (south, "9 to 16")):
    part = lead.create_task(f"Search pages {pages} of the log", parent=task, criteria=["Every failure is listed"])

    # A worker records its evidence with the ready-made tools, and its answer becomes the subtask's result.
    answer = work(worker.session("search", task=part), "Do your task. Cite the page that shows a failure as evidence.")
    worker.task(part.id).complete(reason=answer)

# The lead's context now shows both results, and each worker's ref opens that worker's message.
print(work(leading, "Check the workers' evidence, and tell me which hosts failed."))
task.complete()

# The auditor sees what the lead was told, and that no record was changed since.
told = auditor.told("lead", session=leading.id)
assert "Every failure is listed" in auditor.replay(told.context.id).request_json
assert all(chain.ok for chain in auditor.verify_all())
