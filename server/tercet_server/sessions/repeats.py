"""Recognises a write that repeats an earlier one's request id, and checks that the first result still holds."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection, func, select

from tercet.errors import Conflict
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import IdempotencyKey
from tercet_server.sessions.ingest import Batch, Stored
from tercet_server.sessions.log import in_session
from tercet_server.sessions.request import AssembleRequest
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import EntryKind, entries
from tercet_server.storage.texts import digest


@dataclass(frozen=True)
class FirstWrite:
    stored: Stored
    context: int | None  # None if it made no context, or one that does not answer this request


def key_of_batch(caller: Caller, session_id: str, request_id: str, batch: Batch) -> IdempotencyKey:
    """The writer and its version are left out, since another process may repeat the write."""
    placement = (batch.rewind_to, batch.prompt_messages, batch.history)
    suffix = "" if placement == (None, None, None) else repr(placement)
    return IdempotencyKey.of(caller, session_id, request_id, (batch.messages_json + suffix).encode())


def key_of_turn(caller: Caller, session_id: str, request_id: str, request: AssembleRequest) -> IdempotencyKey:
    options = request_id + request.tools_json + repr(replace(request, batch=Batch(), tools_json=""))
    return replace(key_of_batch(caller, session_id, request_id, request.batch), options=digest(options.encode())[:8])


def first_write(connection: Connection, session: Session, key: IdempotencyKey) -> FirstWrite | None:
    """What an earlier write with this key stored. None if there was none."""
    if (result := key.first_result(connection)) is None:
        return None
    context, options = result.pop("context"), result.pop("options", key.options)
    stored = Stored(**result)
    since = select(entries.c.number).where(in_session(session), entries.c.number > stored.version).limit(1)
    if connection.scalar(since.where(entries.c.kind == EntryKind.REWIND, entries.c.parent < stored.version)):
        raise Conflict("The write with this key was taken back by a rewind; to store it again, give it a new key.")
    erased = connection.scalar(since.where(entries.c.kind == EntryKind.ERASURE))
    return FirstWrite(stored, context if options == key.options and not erased else None)


def context_answered(connection: Connection, session: Session, reply: IdempotencyKey, turn: IdempotencyKey) -> int:
    """The context that an outcome is about: the newest, or on a retry the newest before the first try's writes."""
    if first := reply.first_result(connection):
        written = first["version"]
    elif first := turn.first_result(connection):
        written = first["context"]
    else:
        return session.context
    earlier = (in_session(session), entries.c.kind == EntryKind.CONTEXT, entries.c.number < written)
    return connection.scalar(select(func.max(entries.c.number)).where(*earlier)) or 0
