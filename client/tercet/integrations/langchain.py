"""A middleware for LangChain's `create_agent`."""

import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tercet import AsyncClient, Client, Conflict, InvalidInput, NotFound, Policy, Session, Task
from tercet.arguments import listed
from tercet.connection import AsyncTransport, SyncTransport
from tercet.extras import needs
from tercet.operation import Steps, run, run_async
from tercet.sessions import SessionCalls

with needs("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain.agents.structured_output import ToolStrategy
    from langchain_core.messages import SystemMessage, ToolMessage
    from langchain_core.utils.function_calling import convert_to_openai_tool

    from tercet.integrations.langchain_messages import Json, Transcript, ran_hosted_tools, to_logged
    from tercet.integrations.langchain_runs import RunNames

_MOST_SCHEMAS = 100
_OPEN_THREADS = 256  # one that falls out is read from its log again


class _Key(NamedTuple):
    name: str  # the session's
    subject: str | None


@dataclass
class _Thread:
    session: Session[Any]
    tools: list[Json]
    transcript: Transcript = field(default_factory=Transcript)


class TercetMiddleware(AgentMiddleware[Any, Any, Any]):
    """Gives every model call a context that fits, with the task pinned and notes recalled. List it last.

    Each thread id has a session, named `prefix` and the id. The agent's state keeps every message, and is the truth:
    an edit or a fork there becomes a rewind in the log. With no `budget`, the limit follows from the model's window.
    `subject` may be a function of the run's `Runtime`, such as `lambda runtime: runtime.context.user_id`.
    `tools=False` withholds the ready-made tools, with which the model reads what was cut and updates the task.
    """

    def __init__(
        self,
        memory: Client | AsyncClient,
        *,
        task: Task[Any] | str | None = None,
        spaces: Iterable[str] | None = None,
        budget: int | None = None,
        window: int | None = None,
        subject: str | Callable[[Any], str] | None = None,
        capture: str | None = None,
        all_subjects: bool | None = None,
        policy: Policy | None = None,
        prefix: str = "",
        tools: bool = True,
        summarise: bool = False,
    ) -> None:
        self._memory = memory  # a local server runs only while one of its clients lives
        self._blocking, self._awaiting = memory._connection.twin(SyncTransport), memory._connection.twin(AsyncTransport)
        spaces = None if spaces is None else listed(spaces)
        self._opening: Json = {"task": task, "spaces": spaces, "policy": policy}
        self._opening |= {"capture": capture, "all_subjects": all_subjects}
        self._subject = subject
        self._budget, self._window = budget, window
        self._prefix, self._offers_tools, self._summarises = prefix, tools, summarise
        self._threads: OrderedDict[_Key, _Thread] = OrderedDict()
        self._runs = RunNames()
        self._lock = threading.Lock()
        self._schemas: tuple[list[Any], list[Json]] = [], []

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> ModelResponse[Any]:
        return run(self._turn(request, handler, self._blocking), self._blocking)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> ModelResponse[Any]:
        return await run_async(self._turn(request, handler, self._awaiting), self._awaiting)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        return run(self._tool_call(request, handler, self._blocking), self._blocking)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]) -> Any:
        return await run_async(self._tool_call(request, handler, self._awaiting), self._awaiting)

    def _turn(self, request: ModelRequest[Any], handler: Any, connection: Any) -> Steps[ModelResponse[Any]]:
        responses: list[ModelResponse[Any]] = []
        conversation = self._runs.of_model_call(request)
        key = self._key(conversation, request)
        try:
            yield from self._attempt(key, request, handler, connection, responses)
        except Conflict, NotFound:
            if responses:
                raise
            # Another worker has served this thread meanwhile, or its session was erased.
            with self._lock:
                self._threads.pop(key, None)
            yield from self._attempt(key, request, handler, connection, responses)
        self._runs.replied(request, conversation, responses[-1].result[0])
        return responses[-1]

    def _attempt(
        self, key: _Key, request: ModelRequest[Any], handler: Any, connection: Any, responses: list[Any]
    ) -> Steps[None]:
        thread = yield from self._thread(key, connection)
        thread.transcript.follow(request.messages)

        def ask_model(shown: list[Json], *, for_summary: bool = False) -> Steps[list[Json]]:
            messages = thread.transcript.restore(shown)
            system = messages.pop(0) if isinstance(messages[0], SystemMessage) else None
            changes: Any = {"messages": messages, "system_message": system, "tools": [*request.tools, *thread.tools]}
            if for_summary:  # LangGraph keeps a model with this tag out of the stream that the user sees.
                changes["model"] = request.model.model_copy(update={"tags": [*(request.model.tags or ()), "nostream"]})
                changes["response_format"] = None
            response = yield partial(handler, _cached(request.override(**changes)))
            responses.extend(() if for_summary else [response])
            reply, *results = response.result
            # Where the provider ran tools itself, the usage adds up several passes over the context.
            usage = (
                {} if ran_hosted_tools(reply) else {"prompt_tokens": (reply.usage_metadata or {}).get("input_tokens")}
            )
            return [{"choices": [{"message": to_logged(reply)}], "usage": usage}, *map(to_logged, results)]

        runner: Any = run if connection is self._blocking else run_async
        prompt = [to_logged(request.system_message)] if request.system_message else []
        done = yield partial(
            thread.session.call,
            lambda messages, **_: runner(ask_model(messages), connection),
            history=prompt + thread.transcript.logged,
            tools=self._schemas_of(request) + thread.tools,
            model=_first_of(request.model, str, "model_name", "model", "model_id", "deployment_name"),
            max_output=_first_of(request.model, int, "max_tokens", "max_output_tokens"),
            budget=self._budget,
            window=self._window or (getattr(request.model, "profile", None) or {}).get("max_input_tokens"),
        )
        if self._summarises and done.context.report.nearly_full:
            yield partial(
                thread.session.summarise,
                lambda messages, **_: runner(ask_model(messages, for_summary=True), connection),
            )

    def _tool_call(self, request: ToolCallRequest, handler: Callable[..., Any], connection: Any) -> Steps[Any]:
        name, call = request.tool_call["name"], request.tool_call
        if request.tool or not (self._offers_tools and name.startswith("tercet_")):
            return (yield partial(handler, request))
        thread = yield from self._thread(self._key(self._runs.of_tool_call(request), request), connection)
        result = yield partial(thread.session.run_tool, name, call["args"])
        content = [{"type": "text", "text": result.text}, *result.media] if result.media else result.text
        return ToolMessage(content, tool_call_id=call["id"], name=name, status="error" if result.failed else "success")

    def _key(self, conversation: str, request: Any) -> _Key:
        if not callable(self._subject):
            return _Key(self._prefix + conversation, self._subject)
        # With no subject, what this person says could be captured for everyone.
        if not (subject := self._subject(request.runtime)):
            raise InvalidInput("The middleware's `subject` function gave no subject for this run.")
        return _Key(self._prefix + conversation, subject)

    def _thread(self, key: _Key, connection: Any) -> Steps[_Thread]:
        thread = self._threads.get(key)
        if thread is None or thread.session._connection is not connection:
            opening = {"format": "openai", "subject": key.subject, **self._opening}
            session = yield partial(SessionCalls(connection).session, key.name, **opening)
            offered = (yield session.tools) if self._offers_tools else []
            thread = _Thread(session, [_function(t["name"], t["description"], t["inputSchema"]) for t in offered])
        with self._lock:
            self._threads[key] = thread
            self._threads.move_to_end(key)
            if len(self._threads) > _OPEN_THREADS:
                self._threads.popitem(last=False)
        return thread

    def _schemas_of(self, request: ModelRequest[Any]) -> list[Json]:
        """What the model reads beside the messages, for the count. LangChain takes a millisecond to write each."""
        sources, (known, schemas) = [*request.tools, request.response_format], self._schemas
        if sources != known:
            schemas = [_schema(tool) for tool in request.tools]
            wanted: Any = request.response_format
            if wanted is not None:
                specs = ToolStrategy(getattr(wanted, "schema", wanted)).schema_specs
                schemas += [_function(f"response_{i}", s.description, s.json_schema) for i, s in enumerate(specs)]
            if len(schemas) > _MOST_SCHEMAS:  # LangChain sends the tools, so Chat Completions' limit may not apply.
                schemas[_MOST_SCHEMAS:] = [_function("others", "", {"tools": schemas[_MOST_SCHEMAS:]})]
            self._schemas = sources, schemas
        return schemas


def _cached(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Anthropic caches only on request. It limits the markers and orders their lives, so the caller's stand alone."""
    model: Any = request.model
    if getattr(model, "_llm_type", None) != "anthropic-chat":
        return request
    contents = [message.content for message in (request.system_message, *request.messages) if message]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    tools = [getattr(tool, "extras", tool) for tool in request.tools]
    places = (request.model_settings, getattr(model, "model_kwargs", None), *tools, *blocks)
    if any(isinstance(place, dict) and "cache_control" in place for place in places):
        return request
    return request.override(model_settings={**request.model_settings, "cache_control": {"type": "ephemeral"}})


def _schema(tool: Any) -> Json:
    if not isinstance(tool, dict):
        return convert_to_openai_tool(tool)
    return tool if tool.keys() & {"type", "name"} else {"name": "_".join(tool), **tool}  # Gemini's own have neither


def _function(name: str, description: str, schema: Json) -> Json:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def _first_of(model: Any, kind: type, *names: str) -> Any:
    return next((value for name in names if isinstance(value := getattr(model, name, None), kind) and value), None)
