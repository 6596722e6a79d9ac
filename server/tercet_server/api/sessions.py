"""The Sessions service."""

from typing import Any

import orjson

from tercet import wire
from tercet.errors import InvalidInput
from tercet.v1 import sessions_pb2 as pb
from tercet_server.access.caller import EVERYONE, WRITERS, Caller
from tercet_server.api.routing import allow, page_of
from tercet_server.common import checks
from tercet_server.context.budget import Sizing
from tercet_server.context.policy import Policy
from tercet_server.context.turn import Compact
from tercet_server.formats import format_for
from tercet_server.formats.base import Slot
from tercet_server.runtime.backend import Backend
from tercet_server.sessions import records
from tercet_server.sessions.ingest import Batch
from tercet_server.sessions.options import SessionOptions
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.recovery import Attempts
from tercet_server.sessions.report import report
from tercet_server.sessions.request import AssembleRequest
from tercet_server.sessions.service import OutcomeReport
from tercet_server.sessions.store import Session

_PAGE_CHARACTERS = 1_000_000


class SessionsHandlers:
    service = pb.DESCRIPTOR.services_by_name["Sessions"]

    def __init__(self, backend: Backend) -> None:
        self._sessions = backend.sessions

    @allow(*WRITERS)
    def open_session(self, caller: Caller, request: pb.OpenSessionRequest) -> pb.OpenSessionResponse:
        spaces = list(request.spaces.names) if request.HasField("spaces") else None
        policy = _policy(request.policy) if request.HasField("policy") else None
        options = SessionOptions(
            name=request.name,
            format=request.format or None,
            task_id=request.task_id or None,
            spaces=spaces,
            subject=request.subject or None,
            policy=policy,
            capture=request.capture or None,
            all_subjects=_given(request, "all_subjects"),
        )
        return _opened(self._sessions.open(caller, options))

    @allow(*WRITERS)
    def fork_session(self, caller: Caller, request: pb.ForkSessionRequest) -> pb.ForkSessionResponse:
        fork = self._sessions.fork(caller, request.session_id, request.name, request.format or None)
        return pb.ForkSessionResponse(session=_opened(fork))

    @allow(*WRITERS)
    def assemble_context(self, caller: Caller, request: pb.AssembleContextRequest) -> pb.AssembleContextResponse:
        written = self._sessions.assemble(caller, request.session_id, _assemble_request(request), request.request_id)
        response = pb.AssembleContextResponse(stored=wire.encode(pb.Stored, written.stored))
        fill_context(response.context, request.session_id, written.context)
        return response

    @allow(*WRITERS)
    def append_messages(self, caller: Caller, request: pb.AppendMessagesRequest) -> pb.AppendMessagesResponse:
        written = self._sessions.append(
            caller, request.session_id, wire.decode(Batch, request.batch), request.request_id
        )
        return pb.AppendMessagesResponse(stored=wire.encode(pb.Stored, written.stored))

    @allow(*WRITERS)
    def report_outcome(self, caller: Caller, request: pb.ReportOutcomeRequest) -> pb.ReportOutcomeResponse:
        batch, attempts = wire.decode(Batch, request.batch), wire.decode(Attempts, request.attempts)
        outcome = OutcomeReport(batch, request.error, attempts, request.instructions, request.shown)
        result = self._sessions.report_outcome(caller, request.session_id, outcome, request.request_id)
        response = wire.encode(
            pb.ReportOutcomeResponse, stored=result.stored, attempts=result.attempts, cut_off=result.cut_off
        )
        if result.context:
            fill_context(response.context, request.session_id, result.context)
        return response

    @allow(*WRITERS)
    def request_summary(self, caller: Caller, request: pb.RequestSummaryRequest) -> pb.RequestSummaryResponse:
        if (due := self._sessions.request_summary(caller, request.session_id)) is None:
            return pb.RequestSummaryResponse()
        context, body = due
        id = records.context_id(request.session_id, context.number)
        return pb.RequestSummaryResponse(context_id=id, request_json=body.decode())

    @allow(*WRITERS)
    def submit_summary(self, caller: Caller, request: pb.SubmitSummaryRequest) -> pb.SubmitSummaryResponse:
        accepted = self._sessions.submit_summary(caller, request.context_id, request.messages_json)
        return pb.SubmitSummaryResponse(accepted=accepted)

    @allow(*EVERYONE)
    def replay_context(self, caller: Caller, request: pb.ReplayContextRequest) -> pb.ReplayContextResponse:
        response = pb.ReplayContextResponse(context=pb.Context(id=request.context_id))
        context = self._sessions.replay(caller, request.context_id)
        fill_context(response.context, records.split_context_id(request.context_id)[0], context)
        return response

    @allow(*EVERYONE)
    def list_messages(self, caller: Caller, request: pb.ListMessagesRequest) -> pb.ListMessagesResponse:
        session = self._sessions.find(caller, request.session_id)
        found, token = self._sessions.messages(session, request.after, page_of(request))
        messages = [
            wire.encode(
                pb.LoggedMessage, number=m.number, message_json=m.body, time=m.time, category=m.details.category
            )
            for m in found
        ]
        return pb.ListMessagesResponse(messages=messages, next_page_token=token, version=session.version)

    @allow(*EVERYONE)
    def list_open_calls(self, caller: Caller, request: pb.ListOpenCallsRequest) -> pb.ListOpenCallsResponse:
        calls = self._sessions.open_calls(caller, request.session_id)
        found, token = page_of(request).of(calls)
        return wire.encode(pb.ListOpenCallsResponse, calls=found, next_page_token=token)

    @allow(*EVERYONE)
    def read_ref(self, caller: Caller, request: pb.ReadRefRequest) -> pb.ReadRefResponse:
        if request.offset < 0 or request.limit < 0:
            raise InvalidInput("`offset` and `limit` cannot be negative.")
        whole = self._sessions.read(caller, request.session_id, request.ref, request.phrase)
        end = request.offset + min(request.limit or _PAGE_CHARACTERS, _PAGE_CHARACTERS)
        return wire.encode(
            pb.ReadRefResponse,
            text=whole.text[request.offset : end],
            next_offset=end if end < len(whole.text) else 0,
            length=len(whole.text),
            media=[] if request.offset else [media.raw for media in whole.media],
        )

    @allow(*EVERYONE)
    def search_session(self, caller: Caller, request: pb.SearchSessionRequest) -> pb.SearchSessionResponse:
        hits = self._sessions.search(caller, request.session_id, request.query, request.limit or 10)
        return wire.encode(pb.SearchSessionResponse, hits=hits)

    @allow(*EVERYONE)
    def list_tools(self, caller: Caller, request: pb.ListToolsRequest) -> pb.ListToolsResponse:
        return wire.encode(pb.ListToolsResponse, tools=self._sessions.list_tools(caller, request.session_id))

    @allow(*WRITERS)
    def answer_calls(self, caller: Caller, request: pb.AnswerCallsRequest) -> pb.AnswerCallsResponse:
        messages = self._sessions.answer_calls(caller, request.session_id, request.messages_json)
        return wire.encode(pb.AnswerCallsResponse, messages=messages)

    @allow(*WRITERS)
    def run_tool(self, caller: Caller, request: pb.RunToolRequest) -> pb.RunToolResponse:
        answer = self._sessions.run_tool(caller, request.session_id, request.name, request.arguments_json)
        return wire.encode(
            pb.RunToolResponse, text=answer.text, failed=answer.failed, media=[m.raw for m in answer.media]
        )


def fill_context(message: pb.Context, session_id: str, context: ContextRecord | None) -> None:
    """Fills in place, because a context is too large to copy from message to message."""
    if context is None:  # the session is erased
        format = format_for("openai")
        message.request_json = format.build_request({}, [], format.tombstone(Slot.MESSAGES)).decode()
        message.messages_key = format.messages_key
        return
    message.id = records.context_id(session_id, context.number)
    message.request_json = context.request()  # type: ignore[assignment]  # protobuf takes UTF-8 for a string
    message.messages_key, message.system_key = context.format.messages_key, context.format.system_key
    message.report.CopyFrom(pb.Report(**report(context)))


def _opened(session: Session) -> pb.OpenSessionResponse:
    return pb.OpenSessionResponse(
        id=session.id,
        format=session.format,
        task_id=session.task_id or "",
        spaces=session.spaces,
        version=session.version,
        subject=session.subject or "",
        capture=session.capture or "",
        all_subjects=session.all_subjects,
    )


def _given(message: Any, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


def _sections(listed: pb.SectionList | None) -> dict[str, str] | None:
    return None if listed is None else {checks.name(s.name, "A section's name"): s.text for s in listed.sections}


def _assemble_request(request: pb.AssembleContextRequest) -> AssembleRequest:
    budget, window, output = (_given(request, f"{name}_tokens") for name in ("budget", "window", "max_output"))
    compact = request.compact and checks.one_of(request.compact, (Compact.NOW, Compact.STAGE), "`compact`")
    return AssembleRequest(
        wire.decode(Batch, request.batch),
        Sizing(budget, request.model, window, output),
        request.tools_json,
        _sections(_given(request, "sections")),
        _sections(_given(request, "dynamic_sections")),
        _given(request, "query"),
        checks.parse_json(request.usage_json, "`usage`") if request.usage_json else None,
        request.instructions,
        Compact(compact) if compact else None,
        parameters=_parameters(request.parameters_json) if request.parameters_json else None,
    )


def _parameters(text: str) -> dict[str, Any]:
    parameters = checks.parse_json(text, "`parameters`")
    if not isinstance(parameters, dict):
        raise InvalidInput("`parameters` must be a JSON object.")
    try:
        orjson.dumps(parameters)  # A context's record is written with it.
    except TypeError as error:
        raise InvalidInput(f"`parameters` cannot be recorded: {error}.") from None
    return parameters


def _policy(message: pb.Policy) -> Policy:
    given: dict[str, Any] = {field.name: value for field, value in message.ListFields()}
    given |= {"shares": dict(message.shares), "tool_limits": dict(message.tool_limits)}
    given |= {"exempt_tools": tuple(message.exempt_tools), "redact_patterns": tuple(message.redact_patterns)}
    return Policy(**given)
