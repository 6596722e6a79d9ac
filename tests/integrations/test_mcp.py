import asyncio
import itertools
import json
import os
import sys

import mcp
import pytest
from openai import OpenAI

import rules
import talk
from provider import Say
from servers import free_port, tercet


@pytest.fixture
def connect(server, token):
    env = os.environ | {"TERCET_ADDRESS": server.address, "TERCET_TOKEN": token}
    return lambda *flags: mcp.Client(
        mcp.StdioServerParameters(command=sys.executable, args=["-m", "tercet", "mcp", *flags], env=env)
    )


async def call(client, name, fails=False, **arguments):
    result = await client.call_tool(f"tercet_{name}", arguments)
    assert result.is_error == fails, result.content
    return result.content[0].text


def test_with_no_options_it_keeps_notes_in_one_space(memory, connect):
    other = memory.remember("Payroll runs Oracle", space="private")

    async def main():
        async with connect() as client:
            names = {tool.name.removeprefix("tercet_") for tool in (await client.list_tools()).tools}
            assert names == {"read", "search", "search_sessions", "recall", "remember", "forget"}
            await call(client, "remember", text="Billing runs PostgreSQL 14", key="db")
            await call(client, "remember", text="Billing runs PostgreSQL 15", key="db")
            found = await call(client, "recall", query="Which database does billing run?")
            assert ("PostgreSQL 15" in found, "PostgreSQL 14" in found, "Oracle" in found) == (True, False, False)
            assert "one of notes" in await call(client, "remember", fails=True, text="x", space="private")
            assert "must be a text" in await call(client, "remember", fails=True, text=5)
            await call(client, "forget", fails=True, ref=other)
            await call(client, "read", fails=True, ref=other)
            await call(client, "show_task", fails=True)
            await call(client, "forget", ref=memory.notes("notes")[0].id)

    asyncio.run(main())
    assert (memory.count_notes("notes"), memory.count_notes("private")) == (0, 1)


def test_an_agent_works_on_its_task_and_history_for_fifty_rounds(memory, connect, scripted):
    task = memory.create_task("Survey the hosts", constraints=["Never restart a host"])
    session = memory.session("surveyor", task=task)
    session.append([{"role": "user", "content": [{"type": "text", "text": "Go"}, talk.image("openai")]}])
    facts = (Say(calls=[("tercet_set_fact", {"key": f"host-{n}", "value": talk.prose(60, n)})]) for n in range(50))
    provider = scripted([*facts, Say("Done.")])

    async def main():
        async with connect("--session", "surveyor") as client:
            tools, new, openai = (await client.list_tools()).tools, [], OpenAI()
            for _ in range(51):
                done = session.call(openai.chat.completions.create, new, model="gpt-4o", budget=4000, tools=tools)
                new = []
                for asked in done.reply.choices[0].message.tool_calls or []:
                    result = await client.call_tool(asked.function.name, json.loads(asked.function.arguments))
                    new.append({"role": "tool", "tool_call_id": asked.id, "content": result.content[0].text})
            shown = json.loads(await call(client, "show_task"))
            assert shown["constraints"] == [{"priority": "high", "text": "Never restart a host"}]
            assert len(shown["facts"]) == 50
            assert "host-7" in await call(client, "search", query="host-7")
            assert (await client.call_tool("tercet_read", {"ref": "m1"})).content[1].mime_type == "image/png"

    asyncio.run(main())
    assert all(rules.tokens(r) <= 4000 and "Never restart a host" in rules.text(r) for r in provider.requests)
    sizes = [len(request["messages"]) for request in provider.requests]
    assert sum(after < before for before, after in itertools.pairwise(sizes)) >= 2


def test_without_a_server_it_says_so_and_keeps_stdout_clean():
    result = tercet("mcp", "--address", f"127.0.0.1:{free_port()}", "--token", "x", input="")
    assert (result.returncode, result.stdout) == (1, "")
    assert "tercet serve" in result.stderr


def test_a_client_sees_only_its_subjects_data(memory, connect):
    task = memory.create_task("Answer requests")
    for name, animal in (("ann", "quokka"), ("bob", "narwhal")):
        session = memory.session(name, task, subject=name)
        session.append([talk.user(f"My pet is a {animal}")])
        session.run_tool("tercet_set_fact", {"key": "pet", "value": animal})
    his = memory.remember("Has a narwhal", space="notes", subject="bob")

    async def seen(*flags):
        async with connect("--task", task.id, *flags) as client:
            await call(client, "forget", fails=True, ref=his)
            assert "must be dates" in await call(client, "search_sessions", fails=True, query="pet", since="May")
            found = await call(client, "search_sessions", query="pet", since="2020-01-01")
            return [(found + await call(client, "show_task")).count(animal) for animal in ("quokka", "narwhal")]

    assert asyncio.run(seen("--subject", "ann")) == [2, 0]
    assert asyncio.run(seen()) == [0, 0]
    assert asyncio.run(seen("--all-subjects")) == [2, 2]
