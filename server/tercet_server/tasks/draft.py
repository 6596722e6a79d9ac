"""Changes to one task that are not stored yet."""

import dataclasses
from typing import Any

from tercet.errors import Conflict, InvalidInput, NotFound, PermissionDenied
from tercet.task_records import Item
from tercet_server.access.caller import Caller, Role
from tercet_server.tasks.events import ItemRecord
from tercet_server.tasks.items import CLOSED, PERSONAL_KINDS, EventKind, kind_of
from tercet_server.tasks.state import Snapshot, TaskItems

MAX_TEXT_CHARACTERS = 100_000
MAX_CHANGES = 1000


class TaskDraft(TaskItems):
    """The rules in `terms`, `plan` and `findings` each take a draft, check one change and add its event."""

    records: dict[str, ItemRecord]

    def __init__(self, caller: Caller, task_id: str, state: Snapshot | None, reason: str) -> None:
        self.caller, self.task_id, self.reason = caller, task_id, optional_text(reason, "The reason")
        self.records = dict(state.records) if state else {}
        self.version = state.version if state else 0
        self.events: list[tuple[EventKind, ItemRecord]] = []

    @property
    def subject(self) -> str | None:
        """The subject of the items that this draft adds: its reader's, unless the whole task is about that person."""
        return None if self.reader.subject is None or self.reader.subject == self.goal.subject else self.reader.subject

    def get[T: Item](self, kind: type[T], id: str) -> T:
        item = self.records[id].item if id in self.records else None
        if not isinstance(item, kind) or not self.reader.sees(item):
            raise NotFound(f"The task has no {kind.__name__.lower()} {id[:40]!r}.")
        return item

    def next_id(self, kind: type[Item]) -> str:
        """Ids are short, such as c1 or s2, because a model has to pass them to tools."""
        letter = kind.__name__[0].lower()
        return f"{letter}{sum(id[0] == letter and id[1:].isdigit() for id in self.records) + 1}"

    def add(self, event: EventKind, kind: type[Item], id: str, **fields: Any) -> str:
        if kind in PERSONAL_KINDS:
            fields = {"subject": self.subject, **fields}
        return self.change(event, kind(id, self.caller.agent, 0, **fields))

    def change(self, event: EventKind, item: Item, **fields: Any) -> str:
        if self.records and item.id != "status" and self.status.status in CLOSED:
            raise Conflict(f"The task is {self.status.status}; set its status to open before changing it.")
        return self.record(event, dataclasses.replace(item, **fields), self.caller.agent, self.reason)

    def record(self, event: EventKind, item: Item, author: str, reason: str) -> str:
        self.version += 1
        origin = self.records[item.id].origin if item.id in self.records else self.version
        self.records[item.id] = ItemRecord(dataclasses.replace(item, version=self.version), origin, author, reason)
        self.events.append((event, self.records[item.id]))
        return item.id

    def require_author(self, item: Item, verb: str) -> None:
        if self.caller.role != Role.ADMIN and self.caller.agent != item.author:
            raise PermissionDenied(f"Only an admin or its author, {item.author}, may {verb} this {kind_of(item)}.")


def required_text(text: str, what: str) -> str:
    if not text.strip():
        raise InvalidInput(f"{what} is empty; give it a text.")
    return optional_text(text, what)


def optional_text(text: str, what: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InvalidInput(
            f"{what} has {len(text):,} characters and the limit is {MAX_TEXT_CHARACTERS:,}; keep long texts in notes."
        )
    # A model's JSON can hold half of a surrogate pair, which protobuf cannot send.
    return text.encode(errors="backslashreplace").decode()


def check_count(count: int, what: str) -> None:
    if count > MAX_CHANGES:
        raise InvalidInput(f"One request takes at most {MAX_CHANGES:,} {what}, not {count:,}; send it in parts.")
