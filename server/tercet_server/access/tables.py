"""Tenants and their tokens."""

from sqlalchemy import JSON, Boolean, Column, ForeignKey, Index, Table

from tercet_server.storage.schema import Name, Time, metadata

tenants = Table(
    "tenants",
    metadata,
    Column("name", Name, primary_key=True),
    Column("time", Time, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("hash", Name, primary_key=True),
    Column("id", Name, nullable=False, unique=True),
    Column("tenant", Name, ForeignKey("tenants.name"), nullable=False),
    Column("agent", Name, nullable=False),
    Column("role", Name, nullable=False),
    Column("operator", Boolean, nullable=False),
    Column("spaces", JSON(none_as_null=True)),  # NULL grants all
    Column("created", Time, nullable=False),
    Column("expires_at", Time),
    Column("revoked_at", Time),
    Index(None, "tenant", "created", "id"),
)
