"""The Sessions service: all that the API and the console may do with a session."""

import contextlib
from collections.abc import Container
from dataclasses import dataclass, replace

from tercet.errors import BudgetTooSmall, InvalidInput
from tercet.session_records import OpenCall, SessionHit
from tercet_server.access.caller import Caller
from tercet_server.context.tokens import token_counter
from tercet_server.context.turn import Rewrite
from tercet_server.formats import format_for
from tercet_server.formats.parts import Json
from tercet_server.knowledge.service import Knowledge
from tercet_server.models.llm import LLM
from tercet_server.runtime.settings import Settings
from tercet_server.runtime.tracing import Tracer
from tercet_server.sessions import forks, ingest, log, lookup, records, recovery, repeats, store, tools
from tercet_server.sessions.cache import SessionCache
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.history.index import HistoryIndex
from tercet_server.sessions.ingest import Batch, Stored, WriteResult
from tercet_server.sessions.llm_summary import by_caller
from tercet_server.sessions.llm_summary.background import LLMSummarizer
from tercet_server.sessions.llm_summary.store import read_llm_summary, store_llm_summary
from tercet_server.sessions.log import StoredMessage
from tercet_server.sessions.monitoring import TurnMonitor
from tercet_server.sessions.options import SessionOptions, open_session
from tercet_server.sessions.preparation import Preparer
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.recovery import Attempts
from tercet_server.sessions.request import AssembleRequest, target_of
from tercet_server.sessions.scopes import reader_of
from tercet_server.sessions.store import Session, SessionWrite
from tercet_server.sessions.tools import Answer
from tercet_server.sessions.turn import take_turn
from tercet_server.storage.database import Database
from tercet_server.storage.pages import Page
from tercet_server.tasks.service import Tasks


@dataclass(frozen=True)
class OutcomeReport:
    """The fields are described on `ReportOutcomeRequest` in the proto."""

    batch: Batch
    error: str
    attempts: Attempts
    instructions: str
    shown: bool = False


@dataclass(frozen=True)
class NextAttempt:
    """The fields are described on `ReportOutcomeResponse` in the proto."""

    stored: Stored
    context: ContextRecord | None
    attempts: Attempts
    cut_off: bool


class Sessions:
    def __init__(
        self, database: Database, settings: Settings, tasks: Tasks, knowledge: Knowledge, llm: LLM | None = None
    ) -> None:
        self._history = HistoryIndex(database, knowledge.embedder if knowledge else None)
        self._dependencies = Dependencies(database, settings, tasks, knowledge, self._history)
        self._database, self._cache = database, SessionCache()
        self._preparer = Preparer(self._dependencies, self._cache)
        self._summarizer = LLMSummarizer(self._dependencies, llm) if llm else None
        self.monitor = TurnMonitor(Tracer(settings.otlp_endpoint) if settings.otlp_endpoint else None)
        # Loading a vocabulary is slow, so no turn should be the one to do it.
        for tokenizer in (None, *settings.tokenizers.values()):
            token_counter(tokenizer)

    def open(self, caller: Caller, options: SessionOptions) -> Session:
        return open_session(self._dependencies, caller, options)

    def fork(self, caller: Caller, session_id: str, name: str, format: str | None) -> Session:
        return forks.fork(self._database, caller, session_id, name, format)

    def find(self, caller: Caller, session_id: str, *, own: bool = False, erased: bool = False) -> Session:
        with self._database.read() as connection:
            return store.find(connection, caller, session_id, own=own, erased=erased)

    def assemble(self, caller: Caller, session_id: str, request: AssembleRequest, request_id: str) -> WriteResult:
        """Takes one turn, unless this request id has had its turn already."""
        idempotency = repeats.key_of_turn(caller, session_id, request_id, request)
        with self._cache.lock(session_id):
            with self._database.read() as connection:
                session = store.find(connection, caller, session_id, own=True)
                if first := repeats.first_write(connection, session, idempotency):
                    if first.context:
                        return WriteResult(first.stored, records.read(connection, session, first.context)[0])
                    # The messages are stored, so only a context for this request is missing.
                    request, idempotency = replace(request, batch=Batch()), replace(idempotency, key="")
                ingest.check_position(connection, session, request.batch)
                if session.forked_from and not session.context:
                    request = replace(request, sizing=forks.first_sizing(connection, session, request.sizing))
            cached = self._cache.take(session)
            before = cached.context
            with self.monitor.watching(session.id) as trace:
                result, turn = take_turn(self._dependencies, caller, session, cached, request, idempotency, trace)
            self._cache.put_back(session, cached)
            self._preparer.after_turn(caller, session.id, cached, turn)
        if result.context and result.context.frame.rewrite is Rewrite.COMPACTION:
            self._history.update_later(session)
        if self._summarizer and result.context:
            self._summarizer.after_turn(caller, session, before, result.context)
        return replace(result, stored=first.stored) if first else result

    def append(self, caller: Caller, session_id: str, batch: Batch, request_id: str) -> WriteResult:
        idempotency = repeats.key_of_batch(caller, session_id, request_id, batch)
        with self._cache.lock(session_id):
            with self._database.read() as connection:
                session = store.find(connection, caller, session_id, own=True)
                if first := repeats.first_write(connection, session, idempotency):
                    return WriteResult(first.stored)
                ingest.check_position(connection, session, batch)
            write = SessionWrite(session)
            appended = ingest.append_messages(self._database, write, batch, format_for(session.format))
            return ingest.commit(self._dependencies, caller, write, appended, idempotency)

    def report_outcome(self, caller: Caller, session_id: str, report: OutcomeReport, request_id: str) -> NextAttempt:
        """Stores the model's reply, and assembles the context to try next if the call has to be repeated."""
        turn_id = request_id and f"{request_id}+"
        with self._database.read() as connection:
            session = store.find(connection, caller, session_id, own=True)
            reply_key = repeats.key_of_batch(caller, session_id, request_id, report.batch)
            turn_key = repeats.key_of_batch(caller, session_id, turn_id, Batch())
            answered = repeats.context_answered(connection, session, reply_key, turn_key)
        if (last := self._newest_context(replace(session, context=answered))) is None:
            raise InvalidInput("The session has no context yet; assemble one before you call the model.")
        format = target_of(session, AssembleRequest(), last, self._dependencies.settings).format
        replies = ingest.unwrapped(report.batch.messages_json, format)
        if replies and report.error:
            step = recovery.with_higher_limit(last, format, report.attempts, report.instructions)
        elif replies:
            step = recovery.after_reply(replies[-1], last, format, report.attempts, report.instructions, report.shown)
        else:
            step = recovery.after_overflow(format.overflow(report.error), last, report.attempts, report.instructions)
        stored, context = Stored(session.version), None
        if step.keeps_reply:
            stored = self.append(caller, session_id, report.batch, request_id).stored
        if step.request:
            # With nothing left to give up, the provider's own error is the one to show.
            with contextlib.suppress(*([BudgetTooSmall] if report.error else [])):
                context = self.assemble(caller, session_id, step.request, turn_id).context
        return NextAttempt(
            stored, context, step.attempts, bool(replies and (replies[-1].cut_off or replies[-1].paused))
        )

    def request_summary(self, caller: Caller, session_id: str) -> tuple[ContextRecord, bytes] | None:
        """The newest context and the request with which the caller's model summarises it, if a summary is due."""
        session = self.find(caller, session_id, own=True)
        context = self._newest_context(session)
        if context is None or not by_caller.is_due(context, read_llm_summary(self._database, session)):
            return None
        brief = session.task_id and self._dependencies.tasks.brief(caller, session.task_id, reader_of(session))
        format = target_of(session, AssembleRequest(), context, self._dependencies.settings).format
        request = by_caller.summary_request(context, format, brief.summary_instructions if brief else "")
        return (context, request) if request else None

    def submit_summary(self, caller: Caller, context_id: str, messages_json: str) -> bool:
        """Takes the model's reply to such a request, or no message if the call failed. Says whether it will be used."""
        session_id, number = records.split_context_id(context_id)
        session = self.find(caller, session_id, own=True)
        with self._database.read() as connection:
            context, _ = records.read(connection, session, number)
        format, earlier = format_for(session.format), read_llm_summary(self._database, session)
        if context is None or number < earlier.written_at:
            return False
        if number == earlier.written_at:  # This is a retry.
            return not earlier.failures
        summary = by_caller.summary_from(ingest.unwrapped(messages_json, format), context, format, earlier)
        return store_llm_summary(self._database, session, summary) and not summary.failures

    def replay(self, caller: Caller, context_id: str) -> ContextRecord | None:
        """None if the session is erased."""
        session_id, number = records.split_context_id(context_id)
        with self._database.read() as connection:
            return records.read(connection, store.find(connection, caller, session_id, erased=True), number)[0]

    def messages(self, session: Session, after: int, page: Page) -> tuple[list[StoredMessage], str]:
        return log.page(self._database, session, after, page, with_media=True)

    def open_calls(self, caller: Caller, session_id: str) -> list[OpenCall]:
        return lookup.open_calls(self._database, self.find(caller, session_id))

    def read(self, caller: Caller, session_id: str, ref: str, phrase: str = "") -> lookup.Original:
        return lookup.read(self._dependencies, caller, self.find(caller, session_id), ref, phrase)

    def search(self, caller: Caller, session_id: str, query: str, limit: int) -> list[SessionHit]:
        return lookup.search(self._dependencies, caller, self.find(caller, session_id), query, limit)

    def list_tools(self, caller: Caller, session_id: str) -> list[Json]:
        return tools.definitions(self.find(caller, session_id))

    def answer_calls(self, caller: Caller, session_id: str, messages_json: str) -> list[Json]:
        session = self.find(caller, session_id, own=True)
        return tools.answer(self._dependencies, caller, session, messages_json, self._newest_context(session))

    def run_tool(self, caller: Caller, session_id: str, name: str, arguments_json: str) -> Answer:
        session = self.find(caller, session_id, own=True)
        page_tokens = tools.page_tokens(self._newest_context(session))
        return tools.run(self._dependencies, caller, session, name, arguments_json, page_tokens)

    def forget_cached(self, tenants: Container[str]) -> None:
        """After an erasure, so that the text does not linger in memory."""
        self._cache.clear(tenants)
        self._history.forget_cached(tenants)

    def close(self) -> None:
        self.monitor.close()
        self._preparer.close()
        self._history.close()
        if self._summarizer:
            self._summarizer.close()

    def _newest_context(self, session: Session) -> ContextRecord | None:
        state = self._cache.peek(session.tenant, session.id)
        cached = state.context if state else None
        if not session.context or (cached and cached.number == session.context):
            return cached
        with self._database.read() as connection:
            return records.read(connection, session, session.context, cached)[0]
