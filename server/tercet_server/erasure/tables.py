"""The record of erasures. It holds ids and counts, and nothing of what was erased."""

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
