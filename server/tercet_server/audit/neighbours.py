"""What surrounds a context: the one before and the one after it, what changed, and the model's reply."""

import itertools
from dataclasses import dataclass

from sqlalchemy import Connection

from tercet.audit_records import ContextPart, ContextSummary, Explanation, TranscriptEntry
from tercet_server.access.caller import Caller
from tercet_server.audit import transcript
from tercet_server.audit.explanation import explain
from tercet_server.audit.search import CONTEXTS, context_summary
from tercet_server.sessions import store
from tercet_server.sessions.log import in_session
from tercet_server.sessions.records import split_context_id
from tercet_server.sessions.tables import EntryKind, entries
from tercet_server.storage.pages import Page

_REPLY_ENTRIES = 50  # In the Responses format, each item of a reply is a message.


@dataclass(frozen=True)
class Neighbours:
    previous: ContextSummary | None
    next: ContextSummary | None
    # Since the previous context. A part that changed shows the same sources in other words, such as an excerpt.
    came: list[ContextPart]
    changed: list[ContextPart]
    went: list[ContextPart]
    reply: list[TranscriptEntry]


def neighbours(connection: Connection, caller: Caller, explained: Explanation) -> Neighbours:
    session_id, number = split_context_id(explained.context.id)
    session = store.find(connection, caller, session_id, erased=True)
    one = CONTEXTS.where(in_session(session)).limit(1)
    before = connection.execute(one.where(entries.c.number < number).order_by(entries.c.number.desc())).first()
    after = connection.execute(one.where(entries.c.number > number).order_by(entries.c.number)).first()
    previous, following = (context_summary(row) if row else None for row in (before, after))

    if previous is None or session.erasure:
        came, changed, went = list[ContextPart](), list[ContextPart](), list[ContextPart]()
    elif explained.context.rewrite:
        came, changed, went = _difference(explain(connection, caller, previous.id).parts, explained.parts)
    else:
        came, changed, went = [part for part in explained.parts if part.added], [], []

    later = transcript.read(connection, session, Page(_REPLY_ENTRIES), after=number - 1)[0][1:]
    until_next = itertools.takewhile(lambda entry: entry.kind != EntryKind.CONTEXT, later)
    return Neighbours(previous, following, came, changed, went, [entry for entry in until_next if entry.context_id])


def _difference(
    old: list[ContextPart], new: list[ContextPart]
) -> tuple[list[ContextPart], list[ContextPart], list[ContextPart]]:
    old_texts = {(_identity(part), part.text) for part in old}
    had, has = ({_identity(part) for part in parts} for parts in (old, new))
    came = [part for part in new if _identity(part) not in had]
    changed = [part for part in new if _identity(part) in had and (_identity(part), part.text) not in old_texts]
    return came, changed, [part for part in old if _identity(part) not in has]


def _identity(part: ContextPart) -> tuple[str, ...]:
    if part.kind in ("tools", "system", "progress", "summary"):  # A rewrite has at most one of each.
        return (part.kind,)
    return tuple(part.sources) or (part.kind, part.text)
