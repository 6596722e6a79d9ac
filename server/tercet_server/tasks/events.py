"""How events are stored: a row in the hash chain, and an erasable text that holds the item and the reason."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, and_, select

from tercet import jsontext
from tercet.task_records import Item, Step, TaskEvent
from tercet_server.context.sources import Progress
from tercet_server.formats.base import ERASED
from tercet_server.storage import chain
from tercet_server.storage.schema import recorded_time
from tercet_server.storage.texts import texts
from tercet_server.tasks.items import ERASURE_EVENTS, FINISHED, ITEM_OF_EVENT, EventKind, describe, kind_of
from tercet_server.tasks.tables import EventRow, TaskRow, task_events

SERVER = "tercet"  # The author of events that the server makes itself, such as the lapse of a claim.
DAMAGED = "[damaged]"

_CHAINED = ("version", "kind", "author", "time", "item", "origin", "text_id")
_INSERT = task_events.insert()

WITH_TEXTS = select(task_events, texts.c.body, texts.c.erasure).outerjoin(
    texts, and_(texts.c.tenant == task_events.c.tenant, texts.c.id == task_events.c.text_id)
)


@dataclass(frozen=True)
class ItemRecord:
    """An item, with the event that last changed it."""

    item: Item
    origin: int
    author: str
    reason: str
    size: int = 0

    @functools.cached_property
    def progress(self) -> Progress:
        item = self.item
        finished = isinstance(item, Step) and item.status in FINISHED
        return Progress(item.id, kind_of(item), describe(item), self.author, item.version, finished)


def body_of(item: Item, reason: str) -> bytes:
    fields = {name: value for name, value in vars(item).items() if name not in ("id", "version")}
    return jsontext.dump({"reason": reason, "item": fields})


def record_of(row: EventRow) -> ItemRecord | None:
    """Returns None if the event's text is erased or damaged."""
    try:
        body = json.loads(row.body or b"")
        item = ITEM_OF_EVENT[row.kind](id=row.item, version=row.version, **body["item"])
        return ItemRecord(item, row.origin, row.author, body["reason"], len(row.body or b""))
    except TypeError, ValueError, KeyError:
        return None


def event_of(row: EventRow) -> TaskEvent:
    erasure = row.item if row.kind in ERASURE_EVENTS else row.erasure
    if record := record_of(row):
        text, data, reason = describe(record.item), vars(record.item), record.reason
    else:
        text, data, reason = ERASED if erasure else DAMAGED, None, ""
    return TaskEvent(
        row.task_id, row.version, row.kind, row.author, row.time, row.item, text, data, reason, row.hash, erasure
    )


def hash_of(previous: str, event: Mapping[Any, Any]) -> str:
    return chain.link(previous, *(event[name] for name in _CHAINED))


class NewEvent(NamedTuple):
    kind: EventKind
    author: str
    item: str
    origin: int
    text_id: str | None
    subject: str | None = None  # the item's own, if it has one


def append(connection: Connection, task: TaskRow, events: Sequence[NewEvent]) -> TaskRow:
    """Adds events to the chain of a task that the caller has locked. Returns the task's row, for the caller to save."""
    head, time, version = task.head, task.updated, task.version
    rows = []
    for event in events:
        # Times must rise even though replicas' clocks differ, so that each moment belongs to exactly one version.
        version, time = version + 1, recorded_time(after=time)
        row = {**event._asdict(), "version": version, "time": time}
        head = hash_of(head, row)
        subject = event.subject or task.subject
        rows.append({**row, "tenant": task.tenant, "task_id": task.id, "subject": subject, "hash": head})
    if rows:
        connection.execute(_INSERT, rows)
    return task._replace(version=version, updated=time, head=head)
