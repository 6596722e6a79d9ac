"""Zone 1: an agent's log of messages, and the contexts made from it."""

import functools
import json
import logging
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from google.protobuf.message import Message

from tercet import wire
from tercet.arguments import listed, listed_json
from tercet.connection import AsyncTransport
from tercet.errors import InvalidInput, ReplyCutOff, TercetError, Unavailable
from tercet.history import SentHistory
from tercet.model_call import OnEvent, call_model, cut_off_reply, describe
from tercet.operation import Handle, HasId, Steps, Transport, ask, id_of, operation
from tercet.session_reader import SessionReader
from tercet.session_records import Completion, Context, Policy, ToolResult
from tercet.v1 import sessions_pb2 as pb

logger = logging.getLogger(__name__)

_ARGUMENTS = {
    "`budget_tokens`": "`budget`",
    "`window_tokens`": "`window`",
    "`max_output_tokens`": "`max_output`",
    "`request_id`": "`key`",
    "`task_id`": "`task`",
}


class SessionCalls[Mode: Transport](Handle[Mode]):
    @operation
    def session(
        self,
        name: str,
        task: HasId | str | None = None,
        spaces: Iterable[str] | None = None,
        format: str | None = None,
        *,
        subject: str | None = None,
        capture: str | None = None,
        all_subjects: bool | None = None,
        policy: Policy | None = None,
    ) -> Steps[Session[Mode]]:
        """Creates this agent's session of that name, or resumes it. Formats: openai (default), responses, anthropic.

        It is shown only what is about `subject` or about nobody, unless it has `all_subjects`. With `capture`, what is
        said becomes recallable in that space, by the same subject's sessions.

        On resuming, omitted arguments keep their stored values and different ones raise `Conflict`; only the policy
        may change.
        """
        request = _encode(
            pb.OpenSessionRequest,
            name=name,
            task_id=id_of(task),
            spaces=None if spaces is None else {"names": listed(spaces)},
            format=format,
            subject=subject,
            capture=capture,
            all_subjects=all_subjects,
            policy=policy,
        )
        return Session(self._connection, name, (yield from ask(request, pb.OpenSessionResponse)))

    @operation
    def replay(self, context_id: str) -> Steps[Context]:
        """A past context again, byte for byte."""
        request = wire.encode(pb.ReplayContextRequest, context_id=context_id)
        return Context((yield from ask(request, pb.ReplayContextResponse)).context)


class Session[Mode: Transport](SessionReader[Mode]):
    """A write raises `Conflict` if another handle has written to the session since this one last did."""

    def __init__(self, connection: Mode, name: str, opened: pb.OpenSessionResponse) -> None:
        super().__init__(connection, opened.id)
        self.name, self.format = name, opened.format
        self.task_id, self.spaces = opened.task_id or None, list(opened.spaces)
        self.subject, self.capture = opened.subject or None, opened.capture or None
        self.all_subjects = opened.all_subjects
        self._version, self._writer = opened.version, uuid.uuid4().hex[:16]
        self._sent: SentHistory | None = None
        self._abandoned_writes = 0

    @property
    def version(self) -> int:
        """The log's version when this handle last read or wrote it. It rises with each change."""
        return self._version

    def __repr__(self) -> str:
        return f"Session({self.name!r}, id={self.id!r}, format={self.format!r})"

    def _assemble(
        self,
        new_messages: Any = (),
        budget: int | None = None,
        model: str | None = None,
        window: int | None = None,
        max_output: int | None = None,
        tools: Iterable[Any] | None = None,
        query: str | None = None,
        usage: Any = None,
        key: str | None = None,
        *,
        history: Sequence[Any] | None = None,
        sections: Mapping[str, str] | None = None,
        dynamic_sections: Mapping[str, str] | None = None,
        instructions: str | None = None,
        compact: str | None = None,
    ) -> Steps[Context]:
        """Stores the new messages, and returns a request that fits, with the task pinned and notes recalled.

        Give `budget` in tokens, or a `model` (with its `window`, if the server does not know it); the last ones
        hold. Omitted tools, sections and system prompt stay as they were. `query=""` recalls nothing.
        Pass `history`, your whole list, instead of `new_messages`, and only what changed travels. `instructions` are
        for this turn. `compact` is "now", or "stage" at the end of a stage of work. A repeated `key` stores once.
        """
        request = _encode(
            pb.AssembleContextRequest,
            session_id=self.id,
            budget_tokens=budget,
            model=model,
            window_tokens=window,
            max_output_tokens=max_output,
            tools=None if tools is None else listed_json(tools),
            query=query,
            usage=usage,
            request_id=key,
            sections=_sections(sections),
            dynamic_sections=_sections(dynamic_sections),
            instructions=instructions,
            compact=compact,
        )
        return Context((yield from self._write(request, new_messages, history)).context)

    assemble = operation(_assemble)

    @operation
    def append(
        self, messages: Any = (), key: str | None = None, *, history: Sequence[Any] | None = None, prompt: bool = True
    ) -> Steps[list[str]]:
        """Stores messages or whole replies without assembling, and returns a ref for each.

        With `prompt=False`, leading system messages keep their place and do not replace the system prompt.
        """
        request = _encode(pb.AppendMessagesRequest, session_id=self.id, request_id=key)
        response = yield from self._write(request, messages, history, prompt)
        return [f"m{number}" for number in response.stored.numbers]

    @operation
    def rewind(self, ref: str | None) -> Steps[None]:
        """Takes every message after `ref` out of the log, or all of them for None. They stay on record."""
        number = "0" if ref is None else ref.removeprefix("m")
        if not number.isdecimal():
            raise InvalidInput("Rewind to the ref of a whole message, such as m12.")
        self._sent = None
        yield from self._send(pb.AppendMessagesRequest(session_id=self.id), rewind_to=int(number))

    @operation
    def fork(self, name: str, format: str | None = None) -> Steps[Session[Mode]]:
        """A new session that goes on from this one, with the same refs.

        Another `format` moves the conversation to that provider. The first context's `report.cuts` then names what
        could not be carried over.
        """
        request = _encode(pb.ForkSessionRequest, session_id=self.id, name=name, format=format)
        return Session(self._connection, name, (yield from ask(request, pb.ForkSessionResponse)).session)

    @operation
    def call(
        self,
        /,
        create: Callable[..., Any],
        new_messages: Any = (),
        *,
        on_event: OnEvent | None = None,
        summarise: bool = False,
        **options: Any,
    ) -> Steps[Completion]:
        """Assembles a context, calls `create(**context.request)` and stores its reply. Takes `assemble`'s options.

        If the provider finds the request too large, it compacts and tries again, three times at most, and then raises
        the provider's error. If the reply is cut off, it raises the output limit, then asks the model to resume, three
        times at most, and then raises `ReplyCutOff`.

        With `on_event` it asks for a stream, and passes on each event as it comes. If the stream breaks, the text so
        far is stored, and the provider's error or `StreamBroken` is raised.

        With `summarise=True`, the same model writes the summary: `create` is called once more before a compaction.
        """
        context = yield from self._assemble(new_messages, **options)
        asynchronous = isinstance(self._connection, AsyncTransport)
        replies: list[Any] = []
        attempts = pb.Attempts()
        while True:
            answer = yield from call_model(create, context, self.format, on_event, asynchronous)
            request = pb.ReportOutcomeRequest(session_id=self.id, attempts=attempts, shown=bool(on_event))
            request.instructions = options.get("instructions") or ""
            if answer.error:
                outcome = yield from self._recover(request, answer.error, answer.reply)
            else:
                outcome = yield from self._send(request, messages=listed_json(answer.reply))
                replies += [answer.reply] if outcome.stored.numbers else []
            if outcome.HasField("context"):
                context, attempts = Context(outcome.context), outcome.attempts
            elif outcome.cut_off:
                raise ReplyCutOff("The reply is still cut off after three resumes; all of it is in the log.", replies)
            else:
                if summarise and context.report.nearly_full:
                    yield from self._summarise(create)
                return Completion(answer.reply, context, replies[:-1])

    def _recover(self, request: pb.ReportOutcomeRequest, error: BaseException, shown: Any) -> Steps[Any]:
        """The outcome with the context to try next. Raises `error` if there is none."""
        if shown:
            yield from self._send(pb.AppendMessagesRequest(session_id=self.id), messages=[shown])
        elif isinstance(error, Exception):
            request.error = describe(error)
            outcome = yield from self._send(request, messages=cut_off_reply(error))
            if outcome.HasField("context"):
                return outcome
        raise error

    def _summarise(self, create: Callable[..., Any]) -> Steps[bool]:
        """Has `create` write the summary for the next compaction, if one is due, and says whether it was accepted.

        If `create` fails, the error is logged, the built-in summary is used, and the report says so.
        """
        due = yield from ask(pb.RequestSummaryRequest(session_id=self.id), pb.RequestSummaryResponse)
        if not due.context_id:
            return False
        try:
            reply = listed_json((yield functools.partial(create, **json.loads(due.request_json))))
        except Exception as error:
            logger.warning("The model did not write the summary for %s: %r", self.id, error)
            reply = []
        request = wire.encode(pb.SubmitSummaryRequest, context_id=due.context_id, messages=reply)
        return (yield from ask(request, pb.SubmitSummaryResponse)).accepted

    summarise = operation(_summarise)

    def _write(self, request: Any, messages: Any, history: Sequence[Any] | None, prompt: bool = True) -> Steps[Any]:
        messages = listed_json(messages)
        if history is None:
            return (yield from self._send(request, messages=messages, prompt_messages=None if prompt else 0))
        if messages:
            raise InvalidInput("Pass either the new messages or `history`, not both.")
        request.request_id = ""  # the same list sent again adds nothing, so a key has no work to do
        try:
            if self._sent is None:
                self._sent = SentHistory.of((yield from self._log())[0])
            unsent = self._sent.unsent(history)
            response = yield from self._send(request, **unsent.batch())
        except BaseException:
            self._sent = None  # the write may have landed, so the log is read again next time
            raise
        self._sent.update(unsent, response.stored)
        return response

    def _send(self, request: Any, **batch: Any) -> Steps[Any]:
        request.batch.CopyFrom(wire.encode(pb.Batch, expected_version=self._version, writer=self._writer, **batch))
        request.batch.abandoned_writes = self._abandoned_writes
        try:
            response = yield request
        except BaseException as error:
            if isinstance(error, Unavailable) or not isinstance(error, TercetError):
                self._abandoned_writes += 1  # It may still arrive, and must not undo a later write.
            raise
        if not isinstance(response, pb.ReportOutcomeResponse) or response.stored.numbers:
            self._version = max(self._version, response.stored.version)
        return response

    @operation
    def tools(self) -> Steps[list[dict[str, Any]]]:
        """Ready-made tools for the model: read a ref, search the history, recall notes and update the task."""
        listed = yield from ask(pb.ListToolsRequest(session_id=self.id), pb.ListToolsResponse)
        return list(json.loads(listed.tools_json))

    @operation
    def answer(self, reply: Any) -> Steps[list[Any]]:
        """Runs the ready-made tools that the reply calls, and returns their results as messages for the next turn."""
        request = wire.encode(pb.AnswerCallsRequest, session_id=self.id, messages=listed_json(reply))
        return list(json.loads((yield from ask(request, pb.AnswerCallsResponse)).messages_json))

    @operation
    def run_tool(self, name: str, arguments: Mapping[str, Any]) -> Steps[ToolResult]:
        """Runs one ready-made tool, for a framework that dispatches calls itself."""
        request = wire.encode(pb.RunToolRequest, session_id=self.id, name=name, arguments=dict(arguments))
        return wire.decode(ToolResult, (yield from ask(request, pb.RunToolResponse)))


def _encode[M: Message](request_type: type[M], **fields: Any) -> M:
    """An error names the argument that the caller gave, rather than its field."""
    try:
        return wire.encode(request_type, **fields)
    except InvalidInput as error:
        field, _, rest = str(error).partition(" ")
        raise InvalidInput(f"{_ARGUMENTS.get(field, field)} {rest}") from None


def _sections(sections: Mapping[str, str] | None) -> dict[str, Any] | None:
    return None if sections is None else {"sections": [{"name": name, "text": text} for name, text in sections.items()]}
