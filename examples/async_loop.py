"""An asynchronous agent on Anthropic's API. Needs `tercet serve` and ANTHROPIC_API_KEY."""

import asyncio

from anthropic import AsyncAnthropic
from logbook import QUESTION, READ_PAGE, read_page

from tercet import AsyncClient


async def main():
    async with AsyncClient() as memory, AsyncAnthropic() as claude:
        task = await memory.create_task("Find the failing hosts", constraints=["Never restart a host"])
        session = await memory.session(f"reader-{task.id}", task=task, format="anthropic")
        options = {"model": "claude-fable-5-1", "budget": 6000, "tools": [READ_PAGE]}
        content = QUESTION
        while content:
            done = await session.call(claude.messages.create, [{"role": "user", "content": content}], **options)
            content = [
                {"type": "tool_result", "tool_use_id": block.id, "content": read_page(**block.input)}
                for block in done.reply.content
                if block.type == "tool_use"
            ]
        print(done.reply.content[-1].text)


asyncio.run(main())
