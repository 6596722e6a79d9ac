"""Tasks and their events. The events are the record; the other tables hold the state that follows from them."""

from datetime import datetime
from typing import NamedTuple, Protocol

from sqlalchemy import BigInteger, Column, Index, Table, Text

from tercet_server.storage.schema import Name, Time, metadata, partial_index

tasks = Table(
    "tasks",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("id", Name, primary_key=True),
    Column("parent_id", Name),
    Column("subject", Name),
    Column("author", Name, nullable=False),
    Column("status", Name, nullable=False),
    Column("goal", Name, nullable=False),  # the id of the text that holds it
    Column("created", Time, nullable=False),
    Column("updated", Time, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("head", Name, nullable=False),
    Column("leases", Text),  # JSON: when the claim on each active step runs out, in seconds since 1970
    Index(None, "tenant", "created", "id"),
    Index(None, "tenant", "status", "created", "id"),
    Index(None, "tenant", "subject", "created", "id"),
    Index(None, "tenant", "parent_id", "created", "id"),
)


class TaskRow(NamedTuple):
    tenant: str
    id: str
    parent_id: str | None
    subject: str | None
    author: str
    status: str
    goal: str
    created: datetime
    updated: datetime
    version: int
    head: str
    leases: str | None


class EventRow(Protocol):
    """A row of `task_events`, joined with its text."""

    task_id: str
    version: int
    kind: str
    author: str
    time: datetime
    item: str
    origin: int
    hash: str
    body: bytes | None  # None once it is erased
    erasure: str | None


# Who has written to which task. `status` and `created` are the task's, so that one index serves each search.
task_agents = Table(
    "task_agents",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("task_id", Name, primary_key=True),
    Column("agent", Name, primary_key=True),
    Column("status", Name, nullable=False),
    Column("created", Time, nullable=False),
    Index(None, "tenant", "agent", "created", "task_id"),
    Index(None, "tenant", "agent", "status", "created", "task_id"),
)

# An event's text holds the whole item after the change, so a task at any moment is the last event of each item.
task_events = Table(
    "task_events",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("task_id", Name, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("kind", Name, nullable=False),
    Column("author", Name, nullable=False),
    Column("time", Time, nullable=False),  # rises with each version
    Column("item", Name, nullable=False),
    Column("origin", BigInteger, nullable=False),  # the version that added the item
    Column("text_id", Name),
    Column("hash", Name, nullable=False),
    Column("subject", Name),  # the item's, or else the task's; cleared by an erasure, so not hashed
    partial_index("origin = version", "tenant", "task_id", "origin"),
    # One index for each mix of filters, so that a page costs the same in an archive of any size.
    *(
        index
        for filters in ((), ("kind",), ("author",), ("author", "kind"))
        for index in (
            Index(None, "tenant", *filters, "time", "task_id"),
            Index(None, "tenant", "task_id", *filters, "time"),
            Index(None, "tenant", "item", "task_id", *filters, "time"),
            partial_index("subject IS NOT NULL", "tenant", "subject", *filters, "time", "task_id"),
        )
    ),
)
