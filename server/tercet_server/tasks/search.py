"""Finding tasks and events. Each combination of filters is served by one index, which also orders the pages."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, and_, exists, select

from tercet.errors import InvalidInput
from tercet.task_records import TASK_STATUSES, TaskEvent, TaskStatus, TaskSummary
from tercet_server.common import checks
from tercet_server.formats.base import ERASED
from tercet_server.storage import pages
from tercet_server.storage.pages import Page
from tercet_server.storage.queries import equal, unindexed, within
from tercet_server.storage.texts import texts
from tercet_server.tasks.events import DAMAGED, WITH_TEXTS, event_of
from tercet_server.tasks.items import EventKind
from tercet_server.tasks.state import task_row
from tercet_server.tasks.tables import task_agents, task_events, tasks

_SEARCHED_FIELDS = ("text", "source", "result", "rejected", "key", "value", "summary_instructions")
_MAX_QUERY_CHARACTERS = 1000


@dataclass(frozen=True)
class TaskFilter:
    status: str | None = None
    agent: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    text: str | None = None
    subject: str | None = None
    parent_id: str | None = None


@dataclass(frozen=True)
class EventFilter:
    task_id: str | None = None
    kind: str | None = None
    author: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    item: str | None = None
    subject: str | None = None
    newest_first: bool = False


def find_tasks(connection: Connection, tenant: str, wanted: TaskFilter, page: Page) -> tuple[list[TaskSummary], str]:
    if wanted.status:
        checks.one_of(wanted.status, TASK_STATUSES, "A task's status")
    if wanted.parent_id:
        task_row(connection, tenant, wanted.parent_id)
    if len(wanted.text or "") > _MAX_QUERY_CHARACTERS:
        raise InvalidInput(f"The text to find has more than {_MAX_QUERY_CHARACTERS:,} characters; give a few words.")
    query, keys = _tasks_query(tenant, wanted)
    words = (wanted.text or "").casefold().split()
    if not words:
        rows, token = page.fetch(connection, query, *keys, newest_first=True)
        return [_summary(row) for row in rows], token
    # Text has no index. One call scans a limited number of tasks, so a page may be short though more follow.
    rows, token = Page(pages.MAX_SIZE, page.token).fetch(connection, query, *keys, newest_first=True)
    found, size = [], page.checked_size()
    for row in rows:
        if _mentions(connection, row, words):
            found.append(_summary(row))
            if len(found) == size and row is not rows[-1]:
                return found, pages.token_after(row.created, row.id)
    return found, token


def _tasks_query(tenant: str, wanted: TaskFilter) -> tuple[Any, tuple[ColumnElement[Any], ...]]:
    goal = and_(texts.c.tenant == tasks.c.tenant, texts.c.id == tasks.c.goal)
    query = select(tasks, texts.c.body).outerjoin(texts, goal).where(tasks.c.tenant == tenant)
    wrote = and_(
        task_agents.c.tenant == tasks.c.tenant, task_agents.c.task_id == tasks.c.id, task_agents.c.agent == wanted.agent
    )
    created, id, status = tasks.c.created, tasks.c.id, tasks.c.status
    if wanted.subject or wanted.parent_id:
        query = query.where(*equal((tasks.c.subject, wanted.subject), (tasks.c.parent_id, wanted.parent_id)))
        query = query.where(
            *equal((unindexed(status), wanted.status)), *([exists().where(wrote)] if wanted.agent else [])
        )
    elif wanted.agent:
        created, id = task_agents.c.created, task_agents.c.task_id
        query = query.join(task_agents, wrote).add_columns(created, id)
        query = query.where(task_agents.c.tenant == tenant, *equal((task_agents.c.status, wanted.status)))
    else:
        query = query.where(*equal((status, wanted.status)))
    return query.where(*within(created, wanted.since, wanted.until)), (created, id)


def _summary(row: Row[Any]) -> TaskSummary:
    goal = _parsed(row.body)["item"].get("text", ERASED if row.status == TaskStatus.ERASED else DAMAGED)
    return TaskSummary(
        row.id,
        goal,
        row.status,
        row.author,
        row.created,
        row.updated,
        row.version,
        row.head,
        row.parent_id,
        row.subject,
    )


def _mentions(connection: Connection, task: Row[Any], words: Sequence[str]) -> bool:
    missing = set(words)
    bodies = select(texts.c.body).where(texts.c.tenant == task.tenant, texts.c.owner == task.id)
    with connection.execute(bodies) as rows:
        for (body,) in rows:
            stored = _parsed(body)
            said = [stored.get("reason"), *(stored["item"].get(name) for name in _SEARCHED_FIELDS)]
            text = "\n".join(_leaves(said)).casefold()
            if not (missing := {word for word in missing if word not in text}):
                return True
    return False


def _parsed(body: bytes | None) -> dict[str, Any]:
    """An erased or damaged text reads as empty, so that an auditor can still list its task and verify it."""
    try:
        stored = json.loads(body or b"")
        return {**stored, "item": dict(stored["item"])}
    except ValueError, TypeError, KeyError:
        return {"item": {}}


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _leaves(part)
    elif value is not None:
        yield str(value)


def find_events(connection: Connection, tenant: str, wanted: EventFilter, page: Page) -> tuple[list[TaskEvent], str]:
    events, task_id = task_events.c, wanted.task_id
    if wanted.kind:
        checks.one_of(wanted.kind, list(EventKind), "An event's kind")
    if wanted.item and not task_id:
        if not wanted.item.startswith("con_"):
            raise InvalidInput("Name the task too; only a constraint's id is unique across tasks.")
        owner = select(events.task_id).where(events.tenant == tenant, events.item == wanted.item).limit(1)
        if (task_id := connection.scalar(owner)) is None:
            return [], ""
    query = WITH_TEXTS.where(events.tenant == tenant, *within(events.time, wanted.since, wanted.until))
    if task_id:
        task_row(connection, tenant, task_id)
        about = equal((events.item, wanted.item), (unindexed(events.subject), wanted.subject))
        query = query.where(events.task_id == task_id, *about)
    else:
        query = query.where(*equal((events.subject, wanted.subject)))
    query = query.where(*equal((events.kind, wanted.kind), (events.author, wanted.author)))
    keys = (events.time,) if task_id else (events.time, events.task_id)
    rows, token = page.fetch(connection, query, *keys, newest_first=wanted.newest_first)
    return [event_of(row) for row in rows], token
