"""The record of erasures. It holds ids and counts, and nothing of what was erased."""

import enum
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import JSON, Boolean, Column, Index, Table

from tercet_server.storage.schema import Name, Time, metadata

erasures = Table(
    "erasures",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("id", Name, primary_key=True),
    Column("kind", Name, nullable=False),
    Column("target", Name),
    Column("author", Name, nullable=False),
    Column("time", Time, nullable=False),
    Column("counts", JSON, nullable=False),
    Column("purged", Boolean, nullable=False, index=True),  # false until the files are clean as well as the tables
    Index(None, "tenant", "time", "id"),
)


class Scope(enum.StrEnum):
    """What an erasure is aimed at."""

    NOTE = "note"
    SESSION = "session"
    MESSAGE = "message"
    TASK = "task"
    SPACE = "space"
    SUBJECT = "subject"
    TENANT = "tenant"
    RETENTION = "retention"


class ErasureRow(NamedTuple):
    tenant: str
    id: str
    kind: str
    target: str | None
    author: str
    time: datetime
    counts: dict[str, int]
    purged: bool
