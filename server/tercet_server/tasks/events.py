"""An event as it is stored: a chained row, and an erasable text with the reason and the item."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, and_, select

from tercet import jsontext
from tercet.task_records import Item, Step, TaskEvent
from tercet_server.context.sources import Progress
from tercet_server.formats.base import ERASED
from tercet_server.storage import chain
from tercet_server.storage.schema import now
from tercet_server.storage.texts import texts
from tercet_server.tasks.items import FINISHED, ITEM_OF_EVENT, describe, kind_of
from tercet_server.tasks.tables import task_events

SERVER = "tercet"  # the author of what nobody asked for, such as a lapse
DAMAGED = "[damaged]"

_CHAINED = ("version", "kind", "author", "time", "item", "origin", "text_id")
_INSERT = task_events.insert()

WITH_TEXTS = select(task_events, texts.c.body, texts.c.erasure).outerjoin(
    texts, and_(texts.c.tenant == task_events.c.tenant, texts.c.id == task_events.c.text_id)
)


@dataclass(frozen=True)
class Entry:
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


def entry_of(row: Row[Any]) -> Entry | None:
    """None where the text is erased, or no longer what Tercet wrote."""
    try:
        body = json.loads(row.body)
        item = ITEM_OF_EVENT[row.kind](id=row.item, version=row.version, **body["item"])
        return Entry(item, row.origin, row.author, body["reason"], len(row.body))
    except (TypeError, ValueError, KeyError):
        return None


def event_of(row: Row[Any]) -> TaskEvent:
    erasure = row.item if row.kind == "task_erased" else row.erasure
    if entry := entry_of(row):
        text, data, reason = describe(entry.item), vars(entry.item), entry.reason
    else:
        text, data, reason = ERASED if erasure else DAMAGED, None, ""
    return TaskEvent(
        row.task_id, row.version, row.kind, row.author, row.time, row.item, text, data, reason, row.hash, erasure
    )


def hash_of(previous: str, event: Mapping[Any, Any]) -> str:
    return chain.link(previous, *(event[name] for name in _CHAINED))


def append(connection: Connection, task: Mapping[Any, Any], events: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Chains events to a task's row, which the caller has locked, and returns the row's new values."""
    head: str = task["head"]
    time: datetime = task["updated"]
    version: int = task["version"]
    rows = []
    for event in events:
        # Replicas' clocks differ, and a moment must name one version.
        version, time = version + 1, max(now(), time + timedelta(microseconds=1))
        row = {**event, "version": version, "time": time}
        head = hash_of(head, row)
        rows.append({**row, "tenant": task["tenant"], "task_id": task["id"], "subject": task["subject"], "hash": head})
    if rows:
        connection.execute(_INSERT, rows)
    return {"version": version, "updated": time, "head": head}
