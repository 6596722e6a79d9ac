import asyncio
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tercet
from servers import free_port
from talk import user
from tercet import AsyncClient, BudgetTooSmall, Client, InvalidInput, NotFound, Unauthenticated, Unavailable


def test_the_exported_names():
    clients = {"AsyncClient", "Client", "local", "Session", "Task", "Context", "Policy", "Draft", "mark"}
    errors = {name for name, value in vars(tercet.errors).items() if inspect.isclass(value) and name != "Sequence"}
    assert set(tercet.__all__) == clients | errors
    assert all(getattr(tercet, name) and name in dir(tercet) for name in tercet.__all__)


def test_the_sdk_imports_nothing_heavy():
    code = "import sys; from tercet import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"tercet_server", "pydantic", "numpy", "click", "rich"} & set(loaded)


def test_both_clients_have_the_same_calls(memory):
    awaited = memory.asynchronous()
    names = {name for name in dir(memory) if not name.startswith("_")} - {"address", "asynchronous"}
    assert names == {name for name in dir(awaited) if not name.startswith("_")} - {"address"}
    for name in names:
        assert inspect.iscoroutinefunction(getattr(awaited, name)), name
        assert inspect.signature(getattr(awaited, name)) == inspect.signature(getattr(memory, name))


def test_the_async_client_works_side_by_side_and_in_a_second_loop(server, token):
    memory = AsyncClient(server.address, token=token)

    async def turn(name, task):
        session = await memory.session(name, task=task)
        return await session.assemble([user(name)], budget=1000)

    async def first():
        task = await memory.create_task("Goal", constraints=["Rule"])
        return task, await asyncio.gather(*(turn(f"s{n}", task) for n in range(5)))

    async def second(task, context):
        async with memory:
            assert await memory.replay(context.id) == context
            with pytest.raises(BudgetTooSmall) as small:
                await (await memory.session("s0")).assemble(budget=1)
            assert small.value.minimum > 1
            with pytest.raises(NotFound):
                await memory.task("tsk_none")
            with pytest.raises(TypeError, match="async for"):
                list(task.watch())
            return (await anext(aiter(task.watch()))).version

    task, contexts = asyncio.run(first())
    assert [context.messages[-1] for context in contexts] == [user(f"s{n}") for n in range(5)]
    assert asyncio.run(second(task, contexts[0])) == 1


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_write_whose_reply_is_lost_happens_once(kind, relay, token, memory):
    async def main():
        async def done(result):
            return await result if kind is AsyncClient else result

        async def lost(call, *arguments, **options):
            relay.lose = True
            return await done(call(*arguments, **options))

        client = kind(relay.address, token=token)
        await done(client.spaces())
        task = await lost(client.create_task, "Goal")
        await lost(task.add_constraint, "Rule")
        await lost(client.remember, "A note", space="team")
        session = await lost(client.session, "s")
        await lost(session.append, [user("one")])
        context = await lost(session.assemble, [user("two")], budget=1000)
        await lost(session.append, history=[user("one"), user("two"), user("three")])
        await done(client.close())
        return context

    context = asyncio.run(main())
    assert relay.lost == 7
    (task,) = memory.find_tasks()
    assert [constraint.text for constraint in memory.task(task.id).state().constraints] == ["Rule"]
    assert memory.count_notes("team") == 1
    assert memory.session("s").messages() == [user("one"), user("two"), user("three")]
    assert memory.replay(context.id) == context


def test_a_deadline_ends_the_wait_and_says_what_to_do(relay, token):
    relay.hold = True
    with pytest.raises(Unavailable, match=r"within 0\.3 s"):
        Client(relay.address, token=token, timeout_seconds=0.3).spaces()
    with pytest.raises(Unavailable, match=r"within 0\.3 s"):
        asyncio.run(AsyncClient(relay.address, token=token, timeout_seconds=0.3).spaces())


def test_mistakes_in_the_set_up_are_named(server, token, tmp_path, monkeypatch):
    with pytest.raises(Unavailable, match="tercet serve"):
        Client(f"127.0.0.1:{free_port()}", token=token).spaces()
    for wrong in ("wrong", "two\nlines", "密钥"):
        with pytest.raises(Unauthenticated):
            Client(server.address, token=wrong).spaces()
    with pytest.raises(InvalidInput, match="HOST:PORT"):
        Client(f"http://{server.address}")
    with Client(server.address, token=token) as closed:
        closed.spaces()
    with pytest.raises(InvalidInput, match="closed"):
        closed.spaces()
    monkeypatch.setenv("TERCET_CA", str(tmp_path / "none.pem"))
    with pytest.raises(InvalidInput, match="CA file"):
        Client(server.address, token=token).spaces()


def test_reprs_say_what_it_is_and_hold_no_secret(memory):
    task = memory.create_task("Goal")
    session = memory.session("coder", task=task)
    context = session.assemble([user("Hi")], budget=1000)
    assert repr(memory) == f"Client({memory.address!r})"
    assert repr(memory.asynchronous()) == f"AsyncClient({memory.address!r})"
    assert repr(task) == f"Task({task.id!r})"
    assert repr(session) == f"Session('coder', id={session.id!r}, format='openai')"
    assert repr(context) == f"Context({context.id!r}, tokens={context.tokens}, limit=1000)"


TYPED = """
from typing import assert_type
import tercet

def blocking(memory: tercet.Client) -> None:
    task = memory.create_task("Goal")
    assert_type(task.add_constraint("Rule"), str)
    assert_type(memory.session("s", task=task).assemble(budget=1), tercet.Context)
    assert_type(tercet.local("data").recall("query", space="team")[0].score, float)
    assert_type(next(iter(task.watch())).kind, str)
    memory.session("s").assemble(budget="many")  # type: ignore[arg-type]
    memory.recall("query", spcae="team")  # type: ignore[call-arg]

async def awaiting(memory: tercet.AsyncClient) -> None:
    task = await memory.create_task("Goal")
    assert_type(await task.add_constraint("Rule"), str)
    assert_type(await (await memory.session("s", task=task)).assemble(budget=1), tercet.Context)
    memory.remember("Not awaited", space="team")  # type: ignore[unused-coroutine]
"""


def test_types_as_an_editor_sees_them(tmp_path):
    """Under --strict, an ignored error that does not occur is itself an error."""
    (tmp_path / "typed.py").write_text(TYPED)
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-tercet.v1.*]\nignore_errors = True\n")
    flags = ["--strict", "--follow-imports=silent"]
    env = os.environ | {"MYPYPATH": str(Path(tercet.__file__).parents[1]), "PYTHONPATH": ""}
    command = [sys.executable, "-m", "mypy", *flags, "typed.py"]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("name", ["budget", "window", "max_output", "key", "model"])
def test_a_wrong_type_is_reported_under_the_name_that_was_typed(memory, name):
    with pytest.raises(InvalidInput, match=f"^`{name}` has"):
        memory.session("s").assemble([user("Hi")], **{name: 4000.0})


def test_spaces_are_one_name_or_several(memory):
    assert memory.session("one", spaces="team").spaces == memory.session("many", spaces=iter(["team"])).spaces
    for call in (memory.session, memory.create_token):
        with pytest.raises(InvalidInput, match="list of texts"):
            call("name", spaces=5)


def test_the_last_messages_come_without_the_rest(relay, token):
    session = Client(relay.address, token=token).session("s")
    assert session.messages(last=3) == []
    sent = [user(f"{n} {'long ' * 200}") for n in range(200)]
    refs = session.append(sent)
    before = relay.received_bytes
    assert session.messages(last=2) == sent[-2:]
    assert relay.received_bytes - before < 10_000
    session.rewind(refs[99])
    session.assemble([user("new")], budget=1000)
    for last in (0, 1, 3, 101, 500):
        assert session.messages(last=last) == [*sent[:100], user("new")][max(0, 101 - last) :]
    with pytest.raises(InvalidInput, match="`last`"):
        session.messages(last=-1)


def test_a_task_verifies_alike_from_its_handle_and_from_the_client(memory, join):
    task = memory.create_task("Goal")
    assert join("coder").task(task.id).verify() == memory.verify(task)
