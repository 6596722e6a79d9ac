"""Loads what a turn starts from, and the history that a rewrite needs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from sqlalchemy import Connection, bindparam, func, select

from tercet_server.access.caller import Caller
from tercet_server.common.ids import IdKind
from tercet_server.context import engine
from tercet_server.context.compaction.inputs import summary_settings
from tercet_server.context.rounds import group
from tercet_server.context.summary.batches import updated
from tercet_server.context.summary.state import LLMSummary, SummaryState
from tercet_server.context.turn import History, Turn
from tercet_server.context.view import FragmentKind, State, View
from tercet_server.formats.base import LARGEST_REQUEST_BYTES
from tercet_server.formats.parts import Category
from tercet_server.sessions import forks, log, records
from tercet_server.sessions.cache import SessionState
from tercet_server.sessions.copies import current_parts
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.llm_summary.store import read_llm_summary
from tercet_server.sessions.log import StoredMessage
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.request import Target
from tercet_server.sessions.scopes import scope_of
from tercet_server.sessions.store import Session, SessionWrite
from tercet_server.sessions.tables import EntryKind, entries
from tercet_server.storage.database import Database

_RESUMABLE = 50  # how many contexts back a rewind looks
_BEFORE_ALL = -1  # Going back to here leaves no context to resume, and nothing of the view.
_FROM_EARLIER_MESSAGES = "opening", "hidden_tokens", "loaded_tools", "container", "container_expires"  # in a `State`
_EARLIEST_REWIND = (
    select(func.min(entries.c.parent))
    .filter_by(tenant=bindparam("tenant"), session_id=bindparam("session_id"), kind=EntryKind.REWIND)
    .where(entries.c.number > bindparam("after"))
)
_ERASURE_SINCE = (
    select(entries.c.number)
    .filter_by(tenant=bindparam("tenant"), session_id=bindparam("session_id"), kind=EntryKind.ERASURE)
    .where(entries.c.number > bindparam("after"))
    .limit(1)
)


@dataclass(frozen=True)
class Start:
    view: View  # the last context's, less any messages that a rewind took out
    unseen: Sequence[StoredMessage]  # the messages that the view has not taken in
    rewound: bool = False
    rebuilt: bool = False  # the view is empty and the whole log is unseen, as when a rewind reached into the summary
    resumed: bool = False  # a rewind led back to an earlier context, and the view is that context's


def starting_point(
    database: Database, cached: SessionState, write: SessionWrite, new: Sequence[StoredMessage], target: Target
) -> Start:
    session, view = write.session, cached.context.view if cached.context else View()
    if session.length == session.context and write.rewound_to is None:
        start = Start(view, new)
    else:
        start = _from_parent(database, write, new, target) or _after_other_writes(database, cached, write, new)
        start = replace(start, unseen=_with_newest_media(database, session, start.unseen))
    cached.keep(start.unseen)
    return start


def load_history(
    dependencies: Dependencies, caller: Caller, cached: SessionState, session: Session, start: Start, turn: Turn
) -> History:
    database = dependencies.database
    messages = cached.read_messages(
        database, session, engine.messages_needed(start.view), engine.messages_with_media(start.view)
    )
    summary = SummaryState() if start.rebuilt else cached.read_summary(database, session)
    # An earlier release kept too little to write today's summary from, so the log is read once more.
    for page in log.live_pages(database, session, 1, 0 if summary.upto else start.view.summarised):
        parts = (part for message in page if not message.is_prompt for part in message.parts(turn.format))
        summary = updated(summary, group(parts), summary_settings(turn)).whole
    by_llm = LLMSummary() if start.rewound else read_llm_summary(database, session)
    notes = list(filter(IdKind.NOTE.names, by_llm.sources))
    if notes and dependencies.knowledge.withdrawn(caller, scope_of(session), notes):
        by_llm = LLMSummary()
    return History(
        current_parts(dependencies, caller, session, messages, turn.format), summary, by_llm, cached.prepared
    )


def _from_parent(database: Database, write: SessionWrite, new: Sequence[StoredMessage], target: Target) -> Start | None:
    """A fork's first turn starts from its parent's summary, and the messages that its parent's context showed."""
    session = write.session
    if session.context or not session.forked_from or write.rewound_to is not None:
        return None
    with database.read() as connection:
        if (found := forks.parents_view(connection, session, target.budget(State(), 0).limit)) is None:
            return None
        view, seen = found
        later = log.live_between(connection, session, seen + 1, session.length)
    summary = [fragment for fragment in view.fragments if fragment.kind is FragmentKind.SUMMARY]
    state = State(**{name: getattr(view.state, name) for name in _FROM_EARLIER_MESSAGES})
    shown = log.numbered(database, session, engine.messages_needed(view))
    return Start(View().extended(summary, state), [*shown, *later, *new])


def _after_other_writes(
    database: Database, cached: SessionState, write: SessionWrite, new: Sequence[StoredMessage]
) -> Start:
    """Messages were appended since the last context, or the log was rewound or partly erased."""
    session, view = write.session, cached.context.view if cached.context else View()
    with database.read() as connection:
        since = {"tenant": session.tenant, "session_id": session.id, "after": session.context}
        targets = [to for to in (write.rewound_to, connection.scalar(_EARLIEST_REWIND, since)) if to is not None]
        if connection.scalar(_ERASURE_SINCE, since):
            cached.forget_texts()
            targets.append(_BEFORE_ALL)
        last = session.length if write.rewound_to is None else write.rewound_to
        if targets and cached.context and (kept := _newest_kept(connection, session, cached.context, min(targets))):
            stored, resumed = log.live_between(connection, session, kept.number + 1, last), kept is not cached.context
            # What the provider's usage and errors have shown since then still holds.
            learnt = {name: getattr(view.state, name) for name in ("factor", "ceiling", "refused_tokens", "media_from")}
            view = replace(kept.view, state=replace(kept.view.state, **learnt))
            return Start(view, [*stored, *new], rewound=resumed, resumed=resumed)
    rewound = bool(targets and cached.context)
    with database.read() as connection:
        unseen = [*log.live_between(connection, session, session.context + 1, last), *new]
    if rewound:
        has_new_prompt = any(message.details.category is Category.PROMPT for message in unseen)
        summarised = cached.read_summary(database, session).upto or view.summarised
        view = _cut_back(view, min(targets), [summarised, *(() if has_new_prompt else view.state.prompt)])
    if rebuilt := rewound and not view.fragments:
        with database.read() as connection:
            unseen[:0] = log.live_between(connection, session, 1, min(session.context, last))
    return Start(view, unseen, rewound, rebuilt or not cached.context)


def _with_newest_media(database: Database, session: Session, messages: Sequence[StoredMessage]) -> list[StoredMessage]:
    """Loads as many of the media as one request could show."""
    newest = [message for message in reversed(messages) if message.lacks_media]
    totals = accumulate(message.details.media_bytes for message in newest)
    wanted = [message.number for message, total in zip(newest, totals, strict=True) if total <= LARGEST_REQUEST_BYTES]
    whole = {message.number: message for message in log.numbered(database, session, wanted, with_media=True)}
    return [whole.get(message.number, message) for message in messages]


def _newest_kept(connection: Connection, session: Session, last: ContextRecord, target: int) -> ContextRecord | None:
    """The newest context since the last rewrite that shows no message after `target`.

    Going on from it keeps the provider's cache and the model's reasoning valid, which a rewrite would not.
    """
    contexts = select(entries.c.number, entries.c.details).where(
        log.in_session(session), entries.c.kind == EntryKind.CONTEXT, entries.c.number.between(last.base, last.number)
    )
    for number, details in connection.execute(contexts.order_by(entries.c.number.desc()).limit(_RESUMABLE)).all():
        if json.loads(details)["head"] <= target:
            return last if number == last.number else records.read(connection, session, number)[0]
    return None


def _cut_back(view: View, target: int, needed: Sequence[int]) -> View:
    """The view without the messages after `target`, or an empty one if it has `needed` one of them."""
    state = view.state
    if target < max([*needed, *(ref.number for ref in state.opening)]):
        return View(State(factor=state.factor, ceiling=state.ceiling, refused_tokens=state.refused_tokens))
    fragments = tuple(
        replace(f, refs=tuple(ref for ref in f.refs if ref.number <= target)) if f.is_round else f
        for f in view.fragments
        if f.kind is not FragmentKind.EARLIER
    )
    return replace(view, fragments=fragments)
