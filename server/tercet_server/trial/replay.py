"""Runs each model call of a conversation as a real session would, in a scratch database."""

import contextlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tercet import jsontext
from tercet.errors import BudgetTooSmall, InvalidInput
from tercet_server.access import caller
from tercet_server.context.budget import Sizing
from tercet_server.context.tokens import MESSAGE_TOKENS, REQUEST_TOKENS, token_counter
from tercet_server.formats import format_for
from tercet_server.formats.cache_prices import input_cost
from tercet_server.formats.parts import Kind, Part, Role
from tercet_server.formats.tools import name_of
from tercet_server.runtime.settings import Settings
from tercet_server.sessions.ingest import Batch, unwrap
from tercet_server.sessions.options import SessionOptions
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.report import report
from tercet_server.sessions.request import AssembleRequest
from tercet_server.sessions.service import Sessions
from tercet_server.storage.database import Database
from tercet_server.storage.migrate import migrate
from tercet_server.trial.reading import Conversation

_CALLER = caller.Caller("trial", "trial", caller.Role.AGENT)
_SPEAKERS = {Role.SYSTEM: "system prompt", Role.USER: "user messages", Role.ASSISTANT: "assistant text"}


@dataclass(frozen=True)
class Call:
    """One model call. Tokens are o200k_base's."""

    whole_tokens: int  # had it sent the whole history
    tokens: int
    reused_tokens: int
    rewrite: str


@dataclass(frozen=True)
class Trial:
    format: str
    messages: int
    budget: int
    spent: dict[str, int]  # by kind of content, over all the calls, had each sent the whole history
    calls: list[Call]
    whole_cost: int  # of all the input with a prompt cache, in tokens at the list price, had it been the whole history
    cost: int
    last_request_json: str


class Replayed(NamedTuple):
    messages: list[Any]  # those that are new since the call before
    history: Counter[str]  # the tokens of the whole history, by kind of content
    call: Call
    context: ContextRecord


def replay(conversation: Conversation, budget: int, progress: Callable[[int, int], None]) -> Trial:
    calls, spent = list[Call](), Counter[str]()
    for replayed in replay_calls(conversation, budget, progress):
        calls.append(replayed.call)
        spent += replayed.history
    count, request = len(conversation.messages), replayed.context.request().decode()
    whole = [call.whole_tokens for call in calls]
    whole_cost = round(input_cost(sum(whole), cached=sum(whole[:-1])))
    cost = round(sum(input_cost(call.tokens, call.reused_tokens) for call in calls))
    return Trial(conversation.format, count, budget, dict(spent.most_common()), calls, whole_cost, cost, request)


def replay_calls(conversation: Conversation, budget: int, progress: Callable[[int, int], None]) -> Iterator[Replayed]:
    turns = list(_turns(conversation))
    if not turns:
        raise InvalidInput("The conversation has no model call to replay: nothing in it asks for a reply.")
    tools_json, sizing = jsontext.dump(conversation.tools).decode(), Sizing(budget)
    with _scratch_session(conversation.format) as assemble:
        for number, (messages, history) in enumerate(turns, 1):
            try:
                context = assemble(AssembleRequest(Batch(jsontext.dump(messages).decode()), sizing, tools_json))
            except BudgetTooSmall as error:
                raise InvalidInput(
                    f"Model call {number} needs a --budget of {error.minimum} or more, because the system "
                    "prompt and the tool schemas are never cut."
                ) from None
            made = report(context)
            call = Call(history.total(), made["tokens"], made["reused_tokens"], made["rewrite"])
            yield Replayed(messages, history, call, context)
            progress(number, len(turns))


def _turns(conversation: Conversation) -> Iterator[tuple[list[Any], Counter[str]]]:
    """For each model call, its new messages and the tokens of all that came before it, by kind."""
    format, counter = format_for(conversation.format), token_counter()
    history, names = Counter({"framing": REQUEST_TOKENS}), dict[str, str]()
    if conversation.tools:
        toolset = format.toolset(conversation.tools, [name_of(t) for t in conversation.tools if isinstance(t, dict)])
        history["tool schemas"] = counter.text(toolset.billed_text) + toolset.surcharge
    new: list[Any] = []
    previous = Role.SYSTEM
    for number, element in enumerate(conversation.messages, 1):
        try:
            messages = unwrap(element, format).messages
            parts = [part for message in messages for part in format.decode(message)]
            jsontext.dump(messages)
        except (InvalidInput, ValueError) as error:
            raise InvalidInput(f"Message {number} is not valid in the {conversation.format} format: {error}.") from None
        role = parts[0].role if parts else previous
        if role is Role.ASSISTANT and previous in (Role.USER, Role.TOOL):
            yield new, history.copy()
            new = []
        # A whole reply's usage is left behind, since it counts in another model's tokens.
        new += messages
        previous = previous if role is Role.SYSTEM else role
        for part in parts:
            history[_kind(part, names)] += counter.part(part)
        history["framing"] += MESSAGE_TOKENS * any(part.kind is not Kind.RESULT for part in parts)
    if previous in (Role.USER, Role.TOOL):
        yield new, history


def _kind(part: Part, names: dict[str, str]) -> str:
    if part.kind in (Kind.CALL, Kind.HOSTED_CALL):
        names[part.call_id] = part.name
        return "tool calls"
    if part.kind in (Kind.RESULT, Kind.HOSTED_RESULT):
        return f"results of {names.get(part.call_id, 'unknown calls')}"
    return part.kind if part.kind in (Kind.REASONING, Kind.MEDIA) else _SPEAKERS.get(part.role, "other")


@contextlib.contextmanager
def _scratch_session(format: str) -> Iterator[Callable[[AssembleRequest], ContextRecord]]:
    unused: Any = None  # a session with no task and no spaces never calls those services, so no embedding model loads
    with tempfile.TemporaryDirectory(prefix="tercet-try-") as folder:
        settings = Settings.parse(data=folder)
        with contextlib.closing(Database(settings.database_url)) as database:
            migrate(database)
            with contextlib.closing(Sessions(database, settings, unused, unused)) as sessions:
                id = sessions.open(_CALLER, SessionOptions("trial", format)).id

                def assemble(request: AssembleRequest) -> ContextRecord:
                    context = sessions.assemble(_CALLER, id, request, "").context
                    assert context is not None
                    return context

                yield assemble
