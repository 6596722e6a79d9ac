"""Starts a session from another's log.

A fork's first entries name the texts of its parent's messages, under the same numbers. So its refs are the same, and no
text is stored again. Erasure keeps the two in step: see erasure/eraser.py.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import batched

from sqlalchemy import Connection, func, literal, select

from tercet.errors import Conflict, NotFound
from tercet_server.access.caller import Caller
from tercet_server.common import checks
from tercet_server.context.budget import Sizing
from tercet_server.context.view import Cut, View
from tercet_server.formats import FORMATS
from tercet_server.formats.parts import Stage
from tercet_server.formats.tools import is_function
from tercet_server.formats.translation import Loss
from tercet_server.sessions import derived, records, store
from tercet_server.sessions.log import Details, StoredMessage, in_session
from tercet_server.sessions.setups import SentSetup
from tercet_server.sessions.sources import Source
from tercet_server.sessions.store import Session, SessionWrite, WorkingText
from tercet_server.sessions.tables import EntryKind, entries, history_index, sessions
from tercet_server.storage import texts
from tercet_server.storage.database import Database, insert_if_new
from tercet_server.storage.schema import new_id, now

_BATCH = 1000
_INHERITED_COLUMNS = ("task_id", "spaces", "subject", "policy", "capture", "all_subjects")
_SHOWN_TEXT = func.coalesce(entries.c.stand_in, entries.c.text_id)


def fork(database: Database, caller: Caller, parent_id: str, name: str, format: str | None) -> Session:
    """Forking again under the same name gives the same fork, so that a call can be retried."""
    checks.name(name, "A session's name")
    if format:
        checks.one_of(format, FORMATS, "The format")
    id, key = new_id("ses"), {"tenant": caller.tenant, "agent": caller.agent, "name": name}
    with database.write() as connection:
        store.find(connection, caller, parent_id, own=True)
        # With the parent locked, an erasure either came first and is seen here, or comes later and sees the fork.
        if (parent := store.lock(connection, caller.tenant, parent_id)).erasure:
            raise NotFound(f"The session {parent_id} was erased; open a new one.")
        row = {column: getattr(parent, column) for column in _INHERITED_COLUMNS} | store.empty_row(id, caller.agent)
        row |= {"format": format or parent.format, "forked_from": parent.id, "created": now(), "updated": now()}
        insert_if_new(connection, sessions, **key, **row)
        session = Session(*connection.execute(select(sessions).filter_by(**key)).one())
        if session.id == id:
            _inherit(connection, parent, session)
        elif (session.forked_from, session.format) != (parent.id, row["format"]):
            raise Conflict(f"Another session is already named {name!r}; choose a new name for the fork.")
        return store.lock(connection, caller.tenant, session.id)


def _inherit(connection: Connection, parent: Session, session: Session) -> None:
    write = SessionWrite(session)
    setup, lost_tools = _setup(connection, parent, session.format != parent.format)
    write.working_text(WorkingText.SETUP, setup)
    summary = _summary_state(connection, parent)
    write.working_text(WorkingText.SUMMARY_STATE, summary)
    messages = select(
        *entries.c["number", "time", "details", "stand_in", "without_media"], _SHOWN_TEXT.label("text_id")
    )
    live = (in_session(parent), entries.c.kind == EntryKind.MESSAGE, entries.c.live)
    copies = []
    for row in connection.execute(messages.where(*live).order_by(entries.c.number)).all():
        given = Details.read(json.loads(row.details))
        format = given.format or parent.format
        details = replace(
            given,
            usage=0,  # It counts a context of the parent's.
            inherited=True,
            media_bytes=given.media_bytes if row.without_media else 0,
            altered=given.altered or bool(row.stand_in),
            format="" if format == session.format else format,
            lost_tools=lost_tools and row.number == parent.head,
            parent_context=parent.context if summary and row.number == parent.head else 0,
        )
        write.inherited_message(row.number, row.time, row.text_id, details.stored(), row.without_media)
        copies += [(source, Source(session.id, row.number)) for source in map(Source.parse, given.sources) if source]
    write.commit(connection)
    derived.record(connection, session.tenant, copies)
    # The parent's index also holds any messages that it has rewound, and its passages are those of its own format.
    if session.format == parent.format and not _was_rewound(connection, parent, after=0):
        columns = [literal(session.id) if column.name == "session_id" else column for column in history_index.c]
        of_parent = select(*columns).where(
            history_index.c.tenant == parent.tenant, history_index.c.session_id == parent.id
        )
        connection.execute(history_index.insert().from_select(history_index.c.keys(), of_parent))


def _was_rewound(connection: Connection, session: Session, after: int) -> bool:
    rewinds = select(entries.c.number).where(in_session(session), entries.c.kind == EntryKind.REWIND)
    return connection.scalar(rewinds.where(entries.c.number > after).limit(1)) is not None


def _summary_state(connection: Connection, parent: Session) -> bytes | None:
    """The parent's, unless a rewind since its last context may have taken out something that it has taken in."""
    if not (parent.digest and parent.context) or _was_rewound(connection, parent, after=parent.context):
        return None
    return texts.load_json(connection, parent.tenant, [parent.digest])[parent.digest]


def parents_view(connection: Connection, session: Session, limit: int) -> tuple[View, int] | None:
    """The parent's view when it was forked, and the last message that it had seen, for a fork with no context yet.

    With these and the summary's state, the first turn need not read the whole log. None if the fork has no such state,
    or has a larger `limit`, and so room for more of the log.
    """
    parent = store.load(connection, session.tenant, session.forked_from or "")
    if parent is None or not session.digest or _was_rewound(connection, session, after=0):
        return None
    marked = select(entries.c.number, entries.c.details).where(entries.c.details.contains('"parent_context":'))
    newest = marked.where(in_session(session)).order_by(entries.c.number.desc()).limit(1)
    head, details = connection.execute(newest).one()
    context, _ = records.read(connection, parent, json.loads(details)["parent_context"])
    if context is None or not context.view.has_summary or limit > context.frame.budget.limit:
        return None
    return context.view, min(head, context.number)


def _setup(connection: Connection, parent: Session, for_another_provider: bool) -> tuple[bytes | None, bool]:
    """The parent's tools and sections, and whether any tool had to be left out."""
    body = texts.load_json(connection, parent.tenant, [parent.setup])[parent.setup] if parent.setup else None
    if not (body and for_another_provider):
        return body, False
    sent = SentSetup.read(body)
    functions = [tool for tool in sent.setup.tools if is_function(tool)]
    return replace(sent, tools_json=json.dumps(functions)).written(), len(functions) < len(sent.setup.tools)


def first_sizing(connection: Connection, session: Session, given: Sizing) -> Sizing:
    """On a fork's first turn its parent's last budget holds, and in the same format also its model."""
    parent = store.load(connection, session.tenant, session.forked_from or "")
    last = records.read(connection, parent, parent.context)[0] if parent and parent.context else None
    if parent is None or last is None:
        return given
    return given.or_else(last.frame.sizing if parent.format == session.format else Sizing(last.frame.sizing.budget))


def losses(messages: Iterable[StoredMessage]) -> list[Cut]:
    """For the report: what these messages, just decoded, lost on their way from another provider's format."""
    numbers: dict[Loss, list[int]] = defaultdict(list)
    for message in messages:
        for loss in (*message.losses, *([Loss.TOOLS] if message.details.lost_tools else [])):
            numbers[loss].append(message.number)
    return [_cut(loss, list(dict.fromkeys(found))) for loss, found in numbers.items()]


def _cut(loss: Loss, numbers: Sequence[int]) -> Cut:
    if loss is Loss.TOOLS:
        return Cut("tools", Stage.OMIT, 0, f"In this fork, {loss}.")
    if len(numbers) == 1:
        return Cut(f"m{numbers[0]}", Stage.OMIT, 0, f"In this fork, {loss}.")
    return Cut(f"m{numbers[0]}-m{numbers[-1]}", Stage.OMIT, 0, f"In {len(numbers):,} messages of this fork, {loss}.")


def ancestors(connection: Connection, tenant: str, session_ids: Collection[str]) -> set[str]:
    """The sessions from which these were forked, and those from which they were, and so on."""
    found: set[str] = set()
    while session_ids:
        parents = select(sessions.c.forked_from).filter_by(tenant=tenant).where(sessions.c.forked_from.is_not(None))
        batches = (connection.scalars(parents.where(sessions.c.id.in_(ids))) for ids in batched(session_ids, _BATCH))
        session_ids = {id for batch in batches for id in batch} - found
        found |= session_ids
    return found


def relatives(connection: Connection, tenant: str, session_id: str) -> list[str]:
    """The other sessions that may share messages with this one: its ancestors, and all their forks and its own."""
    related, level = set[str](), ancestors(connection, tenant, [session_id]) | {session_id}
    while level:
        related |= level
        forks = select(sessions.c.id).filter_by(tenant=tenant, erasure=None)
        batches = (connection.scalars(forks.where(sessions.c.forked_from.in_(ids))) for ids in batched(level, _BATCH))
        level = {id for batch in batches for id in batch} - related
    return sorted(related - {session_id})


def still_shown(connection: Connection, tenant: str, session_id: str, text_ids: Mapping[int, str]) -> list[int]:
    """The numbers under which the session has these very texts as its messages."""
    shown = select(entries.c.number, _SHOWN_TEXT).filter_by(tenant=tenant, session_id=session_id)
    batches = (connection.execute(shown.where(entries.c.number.in_(numbers))) for numbers in batched(text_ids, _BATCH))
    return [number for batch in batches for number, text_id in batch if text_id == text_ids[number]]
