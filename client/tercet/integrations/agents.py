"""A session and an input filter for the OpenAI Agents SDK."""

import asyncio
import json
from collections.abc import Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any

from tercet import AsyncClient, Client, Conflict, NotFound, Policy, Session, Task, jsontext
from tercet.arguments import listed
from tercet.connection import AsyncTransport
from tercet.extras import needs
from tercet.sessions import SessionCalls

with needs("agents"):
    from agents import Agent, AgentOutputSchema, AgentOutputSchemaBase, FunctionTool, RunContextWrapper, handoff
    from agents.items import TResponseInputItem
    from agents.memory import SessionABC, SessionSettings
    from agents.models import get_default_model
    from agents.models.openai_responses import Converter
    from agents.run_config import CallModelData, ModelInputData
    from agents.tool_context import ToolContext

_TRIES = 20  # each conflict means that another writer got through
_LOG_TOOLS = ("tercet_read", "tercet_search", "tercet_record_evidence")  # These take or give refs of the shown log.
_RUNNING: ContextVar[TercetSession] = ContextVar("tercet_session")


class TercetSession(SessionABC):
    """Pass it as `session=`, and its `input_filter` as the run's `call_model_input_filter`.

    With no `budget`, the limit follows from the model's window. Give `model` if a `RunConfig` overrides the agent's.
    """

    def __init__(
        self,
        memory: Client | AsyncClient,
        session_id: str,
        *,
        task: Task[Any] | str | None = None,
        spaces: Iterable[str] | None = None,
        budget: int | None = None,
        model: str | None = None,
        window: int | None = None,
        subject: str | None = None,
        capture: str | None = None,
        all_subjects: bool | None = None,
        policy: Policy | None = None,
        session_settings: SessionSettings | None = None,
    ) -> None:
        self.session_id, self.session_settings = session_id, session_settings
        self._memory = memory  # a local server runs only while one of its clients lives
        self._connection = memory._connection.twin(AsyncTransport)
        self._calls = SessionCalls(self._connection)
        spaces = None if spaces is None else listed(spaces)
        opening = partial(
            self._calls.session,
            task=task,
            format="responses",
            subject=subject,
            all_subjects=all_subjects,
            policy=policy,
        )
        self._open = partial(opening, spaces=spaces, capture=capture)
        # A second log repeats the first one's messages, so it recalls from the capture space but adds nothing to it.
        self._open_side = partial(opening, spaces=[*(spaces or ()), capture] if capture else spaces)
        self._budget, self._model, self._window = budget, model, window
        self._session: Session[AsyncTransport] | None = None
        self._items: list[Any] = []
        self._refs: list[str] = []
        # A streamed run reads the items, filters, and only then adds its input. The filter stores that input ahead.
        self._just_read, self._ahead = False, list[Any]()
        self._sides: dict[str, Session[AsyncTransport]] = {}  # by agent, while its input is not the session's items
        self._locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    def __repr__(self) -> str:
        return f"TercetSession({self.session_id!r})"

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        _RUNNING.set(self)  # Each run begins by reading its session.
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        async with self._lock():
            await self._refresh()
            self._just_read, self._ahead = True, []
            start = 0 if limit is None or limit < 0 else max(0, len(self._items) - limit)
            return _copied(self._items[start:])

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        new, ahead = _copied(items), self._ahead
        self._just_read, self._ahead = False, []
        if new[: len(ahead)] != ahead:
            await self._change(len(ahead), [])
        else:
            del new[: len(ahead)]
        if new:
            await self._change(0, new)

    async def pop_item(self) -> TResponseInputItem | None:
        return next(iter(await self._change(1, [])), None)

    async def clear_session(self) -> None:
        """Empties the log. The items stay on record until the session is erased."""
        await self._change(None, [])

    async def input_filter(self, data: CallModelData[Any]) -> ModelInputData:
        """Gives the model call a context that fits, with the task pinned and notes recalled."""
        agent, given = data.agent, data.model_data
        model = getattr(agent.model, "model", agent.model) or get_default_model()
        options: dict[str, Any] = {
            "budget": self._budget,
            "window": self._window,
            "model": self._model or (model if isinstance(model, str) else None),
            "max_output": agent.model_settings.max_tokens,
            "tools": await _schemas(agent, RunContextWrapper(data.context)),
            "sections": {"instructions": given.instructions} if given.instructions else {},
        }
        starting, self._just_read, known = self._just_read, False, len(self._items)
        if starting and given.input[:known] == self._items:
            await self.add_items(given.input[known:])
            self._ahead = _copied(given.input[known:])
        async with self._lock():
            session = self._session or await self._refresh()
            try:
                context = await self._assemble(session, agent.name, given.input, options)
            except Conflict, NotFound:  # another worker has served this session meanwhile, or it was erased
                self._sides.clear()
                context = await self._assemble(await self._refresh(), agent.name, given.input, options)
        return ModelInputData(context.messages, context.system)

    async def tools(self) -> list[FunctionTool]:
        """Ready-made tools for the agent: read what was cut, search the history, recall notes and update the task.

        They act on the session of the run that calls them, so one agent can serve many people.
        """
        session = await self._open(self.session_id)

        async def invoke(name: str, call: ToolContext[Any], arguments: str) -> Any:
            owner = getattr(call.run_config and call.run_config.call_model_input_filter, "__self__", None)
            running = owner if isinstance(owner, TercetSession) else _RUNNING.get(self)
            side = running._sides.get(call.agent.name if call.agent else "") if name in _LOG_TOOLS else None
            shown = side or running._session or await running._open(running.session_id)
            asked = {"type": "function_call", "call_id": "call", "name": name, "arguments": arguments}
            output = (await shown.answer(asked))[0]["output"]
            if isinstance(output, str):
                return output
            return [block | {"type": block["type"].removeprefix("input_")} for block in output]

        return [
            FunctionTool(t["name"], t["description"], t["inputSchema"], partial(invoke, t["name"]), False)
            for t in await session.tools()
        ]

    async def _assemble(self, session: Session[AsyncTransport], agent: str, items: list[Any], options: Any) -> Any:
        """A handoff's filter, a limit or a nested run gives the model other items. They get a log of their own."""
        if items == self._items:
            self._sides.pop(agent, None)
            return await session.assemble(**options)
        if agent not in self._sides:
            self._sides[agent] = await self._open_side(f"{self.session_id}/{agent}")
        return await self._sides[agent].assemble(history=items, **options)

    async def _change(self, remove: int | None, items: list[Any]) -> list[Any]:
        """Takes the newest `remove` items (None for all) out of the log and returns them, then adds `items`."""
        async with self._lock():
            session = self._session if self._session and items else await self._refresh()
            for _ in range(_TRIES):
                kept = 0 if remove is None else max(0, len(self._items) - remove)
                self._session = None  # until it is known whether the write landed
                try:
                    refs = await session.append(items, prompt=False) if items else []
                    if not items:
                        await session.rewind(self._refs[kept - 1] if kept else None)
                except Conflict:
                    session = await self._refresh()
                else:
                    removed, self._session = self._items[kept:], session
                    self._items[kept:], self._refs[kept:] = items, refs
                    return removed
        raise Conflict("Too many writers are changing this session at once; try again.")

    async def _refresh(self) -> Session[AsyncTransport]:
        """Reads the log again if another writer has changed it."""
        opened = await self._open(self.session_id)
        if self._session is None or (self._session.id, self._session.version) != (opened.id, opened.version):
            log = await opened.log()
            self._items, self._refs = [entry.message for entry in log], [f"m{entry.number}" for entry in log]
            self._session = opened
        return self._session

    def _lock(self) -> asyncio.Lock:
        loop = asyncio.get_running_loop()
        if loop not in self._locks:
            self._locks = {loop: asyncio.Lock()}
        return self._locks[loop]


async def _schemas(agent: Agent[Any], context: RunContextWrapper[Any]) -> list[Any]:
    """What the model reads beside the items, for the count."""
    handoffs = [handoff(target) if isinstance(target, Agent) else target for target in agent.handoffs]
    tools = await agent.get_all_tools(context)
    converted: list[Any] = Converter.convert_tools(tools, handoffs, allow_opaque_tool_search_surface=True).tools
    if (output := agent.output_type) not in (None, str):
        schema = output if isinstance(output, AgentOutputSchemaBase) else AgentOutputSchema(output, False)
        if not schema.is_plain_text():
            converted.append({"type": "function", "name": "final_output", "parameters": schema.json_schema()})
    return converted


def _copied(items: list[Any]) -> list[Any]:
    return list(json.loads(jsontext.dump(items)))
