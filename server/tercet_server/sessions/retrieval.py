"""Fetches what a turn shows beside the session's messages: the task, and notes."""

from collections.abc import Sequence
from dataclasses import dataclass

from tercet_server.access.caller import Caller
from tercet_server.context.policy import Policy
from tercet_server.context.sources import Brief, Recalled
from tercet_server.context.view import View
from tercet_server.formats.parts import Kind, Part, Role
from tercet_server.knowledge.scope import Scope
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.store import Session
from tercet_server.tasks.items import Reader


@dataclass(frozen=True)
class Sources:
    brief: Brief | None
    recalled: Recalled
    withdrawn: frozenset[str]  # the ids of shown notes that may no longer be shown


def scope_of(session: Session) -> Scope:
    """The notes that this session may be shown."""
    return Scope(session.spaces, session.subject, session.all_subjects, session.id)


def reader_of(session: Session) -> Reader:
    """The items of its task that this session may be shown."""
    return Reader(session.subject, session.all_subjects)


def retrieve(
    dependencies: Dependencies,
    caller: Caller,
    session: Session,
    view: View,
    new: Sequence[Part],
    query: str | None,
    policy: Policy,
) -> Sources:
    knowledge = dependencies.knowledge
    brief = dependencies.tasks.brief(caller, session.task_id, reader_of(session)) if session.task_id else None
    scope = scope_of(session)
    recall = None
    if session.spaces and policy.recall_limit:
        queries = _default_query(new, brief) if query is None else [query]
        recall = knowledge.begin_recall(caller, scope, queries, implicit=query is None, limit=policy.recall_limit)
    withdrawn = frozenset(knowledge.withdrawn(caller, scope, view.copied.union(view.notes)))
    # A withdrawn note does not count as shown, or the note that replaces it would be taken for a duplicate.
    shown = {id: text for id, text in view.notes.items() if id not in withdrawn}
    return Sources(brief, recall.finish(shown) if recall else Recalled(), withdrawn)


def _default_query(new: Sequence[Part], brief: Brief | None) -> list[str]:
    spoken = [part for part in new if part.kind in (Kind.TEXT, Kind.CALL) and part.role is not Role.SYSTEM]
    # What the user asked says more than what the agent said, and that more than a call's arguments.
    newest = max(reversed(spoken), key=lambda part: (part.role is Role.USER, part.kind is Kind.TEXT), default=None)
    return [newest.text[:2000] if newest else "", brief.open_step if brief else "", brief.goal if brief else ""]
