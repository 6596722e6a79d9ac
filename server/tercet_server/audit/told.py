"""The auditor's question: what was this agent told at that moment, who had changed it, and was the rule in it?"""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, func, select

from tercet.audit_records import ContextSummary, Explanation, RuleFinding, Told
from tercet.errors import NotFound
from tercet.task_records import TaskEvent
from tercet_server.access.caller import Caller
from tercet_server.audit.explanation import explain
from tercet_server.audit.holdings import check_source
from tercet_server.audit.rules import came_before, constraint_saying, wording
from tercet_server.audit.search import ContextFilter, find_contexts
from tercet_server.common import checks
from tercet_server.sessions.records import split_context_id
from tercet_server.sessions.tables import entries, holdings
from tercet_server.storage.pages import Page
from tercet_server.storage.queries import unindexed
from tercet_server.storage.schema import now
from tercet_server.tasks.events import WITH_TEXTS, event_of
from tercet_server.tasks.items import EventKind
from tercet_server.tasks.search import EventFilter, find_events
from tercet_server.tasks.state import task_row
from tercet_server.tasks.tables import task_agents, task_events

_EVENTS_SHOWN = 20
_EVENT = task_events.c
_CONSTRAINT_EVENTS = (EventKind.CONSTRAINT_ADDED, EventKind.CONSTRAINT_REPRIORITISED, EventKind.CONSTRAINT_RETIRED)


@dataclass(frozen=True)
class Question:
    agent: str
    at: datetime | None = None
    rule: str = ""
    session_id: str | None = None
    task_id: str | None = None


def answer(connection: Connection, caller: Caller, question: Question) -> Told:
    agent = checks.name(question.agent, "The agent")
    until = min(question.at or now(), now() + timedelta(days=1)) + timedelta(microseconds=1)
    # With no moment given there is no bound, since another replica's clock may run ahead.
    wanted = ContextFilter(question.session_id, question.task_id, agent, until=question.at and until, newest_first=True)
    if not (found := find_contexts(connection, caller, wanted, Page(1))[0]):
        raise NotFound(f"The agent {agent!r} had been given no context by then. `tercet audit sessions` lists agents.")
    explained, context = explain(connection, caller, found[0].id), found[0]
    lineage = _lineage(connection, caller.tenant, context.task_id)
    # By version and not by time: an event is stamped before its commit, and so may be missed by a later context.
    events = WITH_TEXTS.where(_EVENT.tenant == caller.tenant, _EVENT.task_id == (context.task_id or ""))
    changes = _first(connection, events.where(_EVENT.version <= context.task_version).order_by(_EVENT.version.desc()))
    later = _first(connection, events.where(_EVENT.version > context.task_version).order_by(_EVENT.version))
    authors = _authors(connection, caller.tenant, changes[0]) if changes else []
    if above := lineage[1:]:
        # Of the tasks above its own, a context shows only the constraints.
        inherited = (_EVENT.tenant == caller.tenant, _EVENT.task_id.in_(above), _EVENT.kind.in_(_CONSTRAINT_EVENTS))
        events, reflected = WITH_TEXTS.where(*inherited), _EVENT.time <= context.time
        changes += _first(connection, events.where(reflected).order_by(_EVENT.time.desc()))
        later += _first(connection, events.where(~reflected).order_by(_EVENT.time))
        wrote = select(_EVENT.author).where(*inherited, reflected).group_by(_EVENT.author)
        authors += connection.scalars(wrote.order_by(func.min(_EVENT.time)))
    unseen = [event for event in later if question.at is None or event.time < until]
    rule = question.rule.strip()
    return Told(
        **vars(explained),
        changed_by=list(dict.fromkeys(authors)),
        changes=sorted(changes, key=lambda event: event.time, reverse=True)[:_EVENTS_SHOWN],
        unseen=sorted(unseen, key=lambda event: event.time)[:_EVENTS_SHOWN],
        rule=_finding(connection, caller.tenant, explained, lineage, rule) if rule else None,
    )


def _first(connection: Connection, events: Any) -> list[TaskEvent]:
    return [event_of(row) for row in connection.execute(events.limit(_EVENTS_SHOWN))]


def _authors(connection: Connection, tenant: str, last: TaskEvent) -> list[str]:
    wrote = select(_EVENT.time).filter_by(tenant=tenant, task_id=last.task_id, author=task_agents.c.agent)
    first = wrote.order_by(_EVENT.time).limit(1).scalar_subquery()
    agents = select(task_agents.c.agent).filter_by(tenant=tenant, task_id=last.task_id).where(first <= last.time)
    return list(connection.scalars(agents.order_by(first)))


def _finding(connection: Connection, tenant: str, explained: Explanation, lineage: list[str], rule: str) -> RuleFinding:
    context, given_id = explained.context, re.fullmatch(r"\W*((?:con|note)_\w+)\W*", rule)
    id = given_id[1] if given_id else constraint_saying(connection, tenant, lineage, explained, rule)
    check_source(connection, tenant, id)
    history = _history(connection, tenant, id) if id.startswith("con_") else []
    part = next((part for part in explained.parts if id in part.sources), None)
    omission = next((omission for omission in explained.omissions if omission.source == id), None)
    held = _held_by_index(connection, tenant, context, id) if context.erasure else part is not None
    if context.erasure:
        reason = "The session is erased, so this comes from the index of holdings, which no chain covers."
    elif part:
        reason = "It was in the system text, word for word." if history else part.reason
    elif omission:
        reason = omission.reason
    else:
        reason = _why_not(history, lineage, context) if history else "It had not been recalled."
    return RuleFinding(id, wording(history[0]) if history else part.text if part else "", held, reason, history)


def _history(connection: Connection, tenant: str, constraint_id: str) -> list[TaskEvent]:
    """The event that added it, and the newest page of those after it."""
    [first], _ = find_events(connection, tenant, EventFilter(item=constraint_id), Page(1))
    newest, _ = find_events(connection, tenant, EventFilter(item=constraint_id, newest_first=True), Page())
    return [first, *(event for event in reversed(newest) if event.version > first.version)]


def _why_not(history: list[TaskEvent], lineage: list[str], context: ContextSummary) -> str:
    if history[0].task_id not in lineage:
        return f"It belongs to {history[0].task_id}, which is not this session's task or one above it."
    last = history[-1]
    if last.kind == "constraint_retired" and came_before(last, context):
        return f"It had been retired by {last.author}."
    return f"It was not in force yet: {history[0].author} added it after the context was assembled."


def _held_by_index(connection: Connection, tenant: str, context: ContextSummary, source: str) -> bool:
    session_id, number = split_context_id(context.id)
    here = select(entries.c.number, entries.c.time).filter_by(tenant=tenant, session_id=session_id, parent=0)
    rewrites = here.where(unindexed(entries.c.kind) == "context", entries.c.number <= number)
    base = connection.execute(rewrites.order_by(entries.c.number.desc()).limit(1)).one()
    shown = select(holdings.c.number).where(
        holdings.c.time.between(min(base.time, context.time), max(base.time, context.time)),
        holdings.c.number.between(base.number, number),
    )
    shown = shown.filter_by(tenant=tenant, source=source, held=True, session_id=session_id)
    return connection.execute(shown.limit(1)).first() is not None


def _lineage(connection: Connection, tenant: str, task_id: str | None) -> list[str]:
    ids: list[str] = []
    while task_id and task_id not in ids:
        ids.append(task_id)
        task_id = task_row(connection, tenant, task_id).parent_id
    return ids
