"""The calls that write to a session."""

import contextlib
from dataclasses import dataclass, field, replace

from tercet.errors import BudgetTooSmall, InvalidInput
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import IdempotencyKey
from tercet_server.context.models import Model, find_model
from tercet_server.context.tokens import token_counter
from tercet_server.formats import format_for
from tercet_server.knowledge.service import Knowledge
from tercet_server.runtime.settings import Settings
from tercet_server.sessions import ingest, records, recovery, store
from tercet_server.sessions.assembly import Assembly, Dependencies
from tercet_server.sessions.cache import SessionCache
from tercet_server.sessions.groundwork import Groundwork
from tercet_server.sessions.ingest import Batch
from tercet_server.sessions.narrator import Narrator
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.recovery import Attempts
from tercet_server.sessions.request import AssembleRequest
from tercet_server.sessions.store import Session, SessionWrite
from tercet_server.storage.database import Database
from tercet_server.tasks.service import Tasks

_NARRATE_FROM = 0.75  # of the trigger


@dataclass(frozen=True)
class WriteResult:
    version: int
    numbers: list[int]
    context: ContextRecord | None = None
    attempts: Attempts = field(default_factory=Attempts)
    cut_off: bool = False


class Sessions:
    def __init__(self, database: Database, settings: Settings, tasks: Tasks, knowledge: Knowledge) -> None:
        self.zones = Dependencies(database, settings, tasks, knowledge)
        self._database, self._desks, self._groundwork = database, SessionCache(), Groundwork()
        self._narrator = Narrator(database, settings, settings.summariser) if settings.summariser else None
        for tokenizer in settings.tokenizers.values():
            token_counter(tokenizer)
        token_counter()

    def find(self, caller: Caller, session_id: str, *, own: bool = False, erased: bool = False) -> Session:
        with self._database.read() as connection:
            return store.find(connection, caller, session_id, own=own, erased=erased)

    def append(self, caller: Caller, session_id: str, batch: Batch, request_id: str) -> WriteResult:
        idempotency = IdempotencyKey.of(caller, session_id, request_id, batch.messages_json.encode())
        with self._desks.lock(session_id):
            with self._database.read() as connection:
                session = store.find(connection, caller, session_id, own=True)
                if first := idempotency.first_result(connection):
                    return WriteResult(first["version"], first["numbers"])
                ingest.check_position(connection, session, batch)
            change = SessionWrite(session)
            _, numbers = ingest.append_messages(change, batch, format_for(session.format, Model()))
            return self._commit(change, idempotency, numbers)

    def assemble(self, caller: Caller, session_id: str, ask: AssembleRequest, request_id: str) -> WriteResult:
        idempotency = IdempotencyKey.of(caller, session_id, request_id, ask.batch.messages_json.encode())
        with self._desks.lock(session_id):
            with self._database.read() as connection:
                session = store.find(connection, caller, session_id, own=True)
                first = idempotency.first_result(connection)
                if first and first["context"]:
                    context, _ = records.read(connection, session, first["context"])
                    return WriteResult(first["version"], first["numbers"], context)
                if first:  # an append with this key has stored the messages
                    ask, idempotency = replace(ask, batch=Batch()), replace(idempotency, key="")
                ingest.check_position(connection, session, ask.batch)
                desk = self._desks.take(session)
                desk.catch_up(connection, session)
            before, change = desk.context, SessionWrite(session)
            assembly = Assembly(self.zones, caller, desk, change, ask)
            context = assembly.context()
            written = self._commit(change, idempotency, assembly.numbers, context)
            self._desks.put_back(session, desk)
        self._groundwork.add(assembly.new_parts)
        if (
            self._narrator
            and _nearly_full(context)
            and not (before and before.base == context.base and _nearly_full(before))
        ):
            instructions = assembly.brief.summary_instructions if assembly.brief else ""
            words = max(60, min(1500, context.frame.report["trigger"] // 30))
            self._narrator.prepare(session, change.current("head"), instructions, words)
        return written

    def _commit(
        self,
        change: SessionWrite,
        idempotency: IdempotencyKey,
        numbers: list[int],
        context: ContextRecord | None = None,
    ) -> WriteResult:
        version = change.current("version")
        result = {"version": version, "numbers": numbers, "context": context and context.number}
        with self._database.write() as connection:
            change.commit(connection)
            idempotency.record(connection, change.session.id, result)
        return WriteResult(version, numbers, context)

    def report_outcome(
        self,
        caller: Caller,
        session_id: str,
        batch: Batch,
        error: str,
        attempts: Attempts,
        instructions: str,
        request_id: str,
    ) -> WriteResult:
        session = self.find(caller, session_id, own=True)
        if (last := self.newest_context(session)) is None:
            raise InvalidInput("The session has no context yet; assemble one before you call the model.")
        sizing = last.frame.sizing
        model = find_model(sizing["model"], sizing["window"] or 0, self.zones.settings.windows)
        provider = format_for(session.format, model)
        replies = [] if error else ingest.unwrapped(batch.messages_json, provider)
        if replies:
            step = recovery.after_reply(replies[-1], last, provider, attempts, instructions)
        else:
            step = recovery.after_error(error, last, attempts, instructions)
        written = (
            self.append(caller, session_id, batch, request_id) if step.keeps_reply else WriteResult(session.version, [])
        )
        if step.ask:
            # With nothing left to give up, the provider's own error is the one to show.
            with contextlib.suppress(*([BudgetTooSmall] if error else [])):
                again = self.assemble(caller, session_id, step.ask, request_id and f"{request_id}+")
                written = replace(written, context=again.context)
        return replace(
            written, attempts=step.attempts, cut_off=bool(replies and (replies[-1].cut_off or replies[-1].paused))
        )

    def newest_context(self, session: Session) -> ContextRecord | None:
        cached = self._desks.newest_context(session)
        if not session.context or (cached and cached.number == session.context):
            return cached
        with self._database.read() as connection:
            return records.read(connection, session, session.context, cached)[0]

    def replay(self, caller: Caller, context_id: str) -> ContextRecord | None:
        """None if the session is erased."""
        session_id, number = records.split_context_id(context_id)
        with self._database.read() as connection:
            return records.read(connection, store.find(connection, caller, session_id, erased=True), number)[0]

    def forget_cached(self) -> None:
        """After an erasure, so that the text does not linger in memory."""
        self._desks.clear()

    def close(self) -> None:
        self._groundwork.close()
        if self._narrator:
            self._narrator.close()


def _nearly_full(context: ContextRecord) -> bool:
    return bool(context.view.tokens * context.view.state.factor > _NARRATE_FROM * context.frame.report["trigger"])
