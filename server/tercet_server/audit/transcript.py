"""A session's chain for people to read, with each reply beside the context that it answered."""

import itertools
import json
from dataclasses import astuple, dataclass
from typing import Any

from sqlalchemy import Connection, and_, select

from tercet.audit_records import TranscriptEntry, plain_text
from tercet.errors import InvalidInput
from tercet_server.audit.explanation import REWRITES, blocks_of
from tercet_server.audit.search import damaged
from tercet_server.common.masking import masked
from tercet_server.context.turn import Rewrite
from tercet_server.formats import format_for
from tercet_server.formats.base import ERASED, MessageFormat
from tercet_server.formats.fields import role_of
from tercet_server.formats.parts import PROMPT_CATEGORIES, Role
from tercet_server.sessions.log import in_session
from tercet_server.sessions.records import context_id
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import EntryKind, entries
from tercet_server.storage import compression, texts
from tercet_server.storage.pages import Page, number_in_token
from tercet_server.tasks.events import DAMAGED

_PAGE_BYTES = 4_000_000
_TEXT = texts.texts.c
_ENTRIES = (
    select(entries, _TEXT.size, _TEXT.erasure)
    .outerjoin(texts.texts, and_(_TEXT.tenant == entries.c.tenant, _TEXT.id == entries.c.text_id))
    .order_by(entries.c.number)
)


@dataclass
class _Position:
    """How far the reading has come. The page token carries it."""

    number: int = 0
    context: int = 0  # the newest one so far
    head: int = 0  # the last message that it had seen
    awaited: int = 0  # 1 while nothing but its reply has followed it


def read(connection: Connection, session: Session, page: Page, after: int) -> tuple[list[TranscriptEntry], str]:
    size, at = page.checked_size(), _Position(*map(number_in_token, page.token.split(".", 3)))
    later = entries.c.number > max(at.number, after)
    rows = connection.execute(_ENTRIES.where(in_session(session), later).limit(size + 1)).all()
    totals = itertools.accumulate(row.size or 0 for row in rows[:size])
    taken = rows[: max(1, sum(total <= _PAGE_BYTES for total in totals))]
    bodies = texts.load(connection, session.tenant, [row.text_id for row in taken if row.kind == EntryKind.MESSAGE])
    try:
        found = [_entry(row, bodies.get(row.text_id), session, at) for row in taken]
    except ValueError, TypeError, KeyError:
        raise damaged(session.id) from None
    return found, ".".join(map(str, astuple(at))) if len(rows) > len(taken) else ""


def _entry(row: Any, body: bytes | None, session: Session, at: _Position) -> TranscriptEntry:
    role, message, details = "", None, json.loads(row.details)
    at.number = row.number
    # An erased fork's first texts are its parent's, and may live on.
    body, erasure = None if session.erasure else body, row.erasure or (session.erasure if row.text_id else None)
    if row.kind == EntryKind.CONTEXT:
        at.context, at.head, at.awaited = row.number, details["head"], 1
        how = f"written anew: {REWRITES[Rewrite(details['rewrite'])]}" if details["rewrite"] else "extending the last"
        text = f"A context of {details['tokens']:,} tokens, {how}."
    elif row.kind == EntryKind.ERASURE:
        text = f"Some earlier texts were erased by {details['erasure']}."
    elif row.kind == EntryKind.REWIND:
        at.awaited = int(bool(at.context) and row.parent == at.head)  # the model is asked the same again
        text = f"Rewound to m{row.parent}." if row.parent else "Rewound to the start."
    else:
        role, text, message = _message(body, erasure, format_for(details.get("format", session.format)))
        if role != Role.ASSISTANT and details.get("category") not in PROMPT_CATEGORIES:
            at.awaited = 0
    beside = row.kind == EntryKind.CONTEXT or (role == Role.ASSISTANT and at.awaited)
    context = context_id(row.session_id, at.context) if beside else None
    fields = role, text, message, context, not row.live, row.hash, erasure
    return TranscriptEntry(row.session_id, row.number, row.kind, row.time, *fields)


def _message(body: bytes | None, erasure: str | None, format: MessageFormat) -> tuple[str, str, Any]:
    """Its role, its text and itself. One that is damaged does not keep an auditor from reading the rest."""
    if body is None:
        return "", ERASED if erasure else DAMAGED, None
    try:
        message = json.loads(compression.unpack(body))
        blocks = blocks_of(message, format)
    except ValueError, AttributeError, InvalidInput:
        return "", DAMAGED, None
    return blocks[0].role if blocks else role_of(message) or "", masked(plain_text(blocks)), message
