"""`tercet mcp`."""

from typing import TYPE_CHECKING, Any

import click

from tercet.cli.options import with_client

if TYPE_CHECKING:
    from tercet import Client


@click.command()
@click.option("--space", "spaces", multiple=True, help="A space to recall from and remember in. [default: notes]")
@click.option("--task", metavar="TASK", help="A task to show and update.")
@click.option("--session", "name", metavar="NAME", help="This token's session: its history, task and spaces.")
@click.option("--subject", help="The person whose notes and conversations the client may see, beside shared notes.")
@click.option("--all-subjects", is_flag=True, help="Let the client see every person's notes and conversations.")
@with_client
def mcp(
    client: Client,
    spaces: tuple[str, ...],
    task: str | None,
    name: str | None,
    subject: str | None,
    all_subjects: bool,
) -> None:
    """Give an MCP client the knowledge, task and history tools.

    It speaks MCP on standard input and output, so name it as the command in the client's settings.
    """
    import asyncio
    import hashlib

    from tercet.integrations.mcp import serve

    if name is None:
        spaces = spaces or ("notes",)
        reach = (task, sorted(spaces), *([subject, all_subjects] if subject or all_subjects else []))
        name = f"mcp-{hashlib.sha256(repr(reach).encode()).hexdigest()[:8]}"

    async def run() -> None:
        async with client.asynchronous() as memory:
            people: dict[str, Any] = {"subject": subject, "all_subjects": all_subjects or None}
            await serve(memory, await memory.session(name, task, spaces or None, **people))

    asyncio.run(run())


COMMANDS = [mcp]
