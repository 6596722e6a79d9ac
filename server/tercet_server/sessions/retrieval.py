"""Fetches what a turn shows beside the session's messages: the task, and notes."""

from collections.abc import Sequence
from dataclasses import dataclass

from tercet_server.access.caller import Caller
from tercet_server.context.policy import Policy
from tercet_server.context.sources import Brief, Recalled
from tercet_server.context.view import View
from tercet_server.formats import format_for
from tercet_server.formats.parts import Part
from tercet_server.knowledge.queries import Prompt
from tercet_server.sessions import recall_prompts
from tercet_server.sessions.cache import SessionState
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.scopes import reader_of, scope_of
from tercet_server.sessions.store import Session


@dataclass(frozen=True)
class Sources:
    brief: Brief | None
    recalled: Recalled
    withdrawn: frozenset[str]  # the ids of shown notes that may no longer be shown
    recalled_for: tuple[str, ...]  # the next value of `State.recalled_for`


def retrieve(
    dependencies: Dependencies,
    caller: Caller,
    session: Session,
    cached: SessionState,
    view: View,
    new: Sequence[Part],
    query: str | None,
    policy: Policy,
) -> Sources:
    knowledge, scope = dependencies.knowledge, scope_of(session)
    brief = dependencies.tasks.brief(caller, session.task_id, reader_of(session)) if session.task_id else None
    shown = view.copied.union(view.notes)
    withdrawn = frozenset(knowledge.withdrawn(caller, scope, shown) if shown else ())
    if not scope.spaces:
        return Sources(brief, Recalled(), withdrawn, ())

    # After a note is withdrawn, what was asked is asked again, so that the note's successor can take its place.
    known = () if withdrawn else view.state.recalled_for
    topics = recall_prompts.new_topics(new, brief, known) if query is None else {}
    asked: Prompt | str = query or ""
    if query is None:
        message, previous = recall_prompts.newest_request(new), ""
        if message or withdrawn:
            stored = cached.read_messages(dependencies.database, session, recall_prompts.last_request(view))
            previous = recall_prompts.newest_request(
                [part for one in stored for part in one.parts(format_for(session.format))]
            )
        asked = Prompt(message or previous, message and previous, list(topics.values()))
    recalled = knowledge.for_context(caller, scope, asked, policy.recall_limit, policy.min_relevance, view.notes.keys())
    return Sources(brief, recalled, withdrawn, recall_prompts.remembered(known, topics if recalled.searched else ()))
