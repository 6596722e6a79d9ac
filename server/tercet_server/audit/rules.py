"""Finds the constraint that an auditor means by some words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from sqlalchemy import Connection

from tercet.audit_records import ContextSummary, Explanation
from tercet.errors import InvalidInput, NotFound, TercetError
from tercet.task_records import TaskEvent
from tercet_server.common.delimit import one_line
from tercet_server.knowledge.terms import terms
from tercet_server.tasks.events import WITH_TEXTS, event_of
from tercet_server.tasks.items import EventKind
from tercet_server.tasks.tables import task_events

_CHOICES = 5
_COMPARED_CHARACTERS = 500


@dataclass(frozen=True)
class Rule:
    id: str
    text: str


class RuleUnclear(TercetError):
    """The words pick out no single constraint. `choices` are the nearest, best first."""

    def __init__(self, problem: str, choices: Sequence[Rule]) -> None:
        super().__init__("\n".join([problem, *(f"  {rule.id}  {one_line(rule.text, 120)}" for rule in choices)]))
        self.problem, self.choices = problem, choices


class NoSuchRule(RuleUnclear, NotFound):
    pass


class SeveralRules(RuleUnclear, InvalidInput):
    pass


def constraint_saying(
    connection: Connection, tenant: str, lineage: Sequence[str], explained: Explanation, asked: str
) -> str:
    """The id of a constraint that the task or one above it has ever had. Case and punctuation do not count.

    Other words are never taken for a rule's own, since one word can reverse it.
    """
    added = WITH_TEXTS.where(task_events.c.tenant == tenant, task_events.c.kind == EventKind.CONSTRAINT_ADDED)
    events = map(event_of, connection.execute(added.where(task_events.c.task_id.in_(lineage))))
    # Of those with the same wording, the one that bears most on the context comes last, and so stays.
    by_wording = {
        _plain(wording(event)): Rule(event.item, wording(event))
        for event in sorted(events, key=lambda event: _bearing(event, explained))
    }
    if not by_wording:
        raise NoSuchRule("That context had no task, or its task has never had a constraint.", [])
    phrase = _plain(asked)
    if phrase in by_wording:
        return by_wording[phrase].id
    matching = [rule for text, rule in by_wording.items() if phrase and all(word in text for word in phrase.split())]
    if len(matching) == 1:
        return matching[0].id
    nearest = sorted(matching or by_wording.values(), key=lambda rule: -_likeness(asked, rule.text))[:_CHOICES]
    if matching:
        raise SeveralRules(f"{len(matching)} constraints have those words. Choose one:", nearest)
    raise NoSuchRule("No constraint of that context's task has those words. These are the nearest:", nearest)


def wording(event: TaskEvent) -> str:
    return str(event.data["text"]) if event.data else event.text


def came_before(event: TaskEvent, context: ContextSummary) -> bool:
    """A context records the version of its own task only, so the events of a task above it go by their time."""
    return event.version <= context.task_version if event.task_id == context.task_id else event.time <= context.time


def _bearing(added: TaskEvent, explained: Explanation) -> tuple[bool, bool, bool, float]:
    """Held comes first, then left out, then the last one added before the context, then the first one after it."""
    held = any(added.item in part.sources for part in explained.parts)
    left_out = any(added.item == omission.source for omission in explained.omissions)
    distance = abs(added.time - explained.context.time).total_seconds()
    return held, left_out, came_before(added, explained.context), -distance


def _plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold())) or text.strip()


def _likeness(asked: str, text: str) -> float:
    """Shared terms count most. Shared letters order the rest, and allow for a typing mistake."""
    asked, text = asked[:_COMPARED_CHARACTERS], text[:_COMPARED_CHARACTERS]
    return len(set(terms(asked)) & set(terms(text))) + SequenceMatcher(None, _plain(asked), _plain(text)).ratio()
