"""Tenants and their tokens."""

from sqlalchemy import Boolean, Column, ForeignKey, Table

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
    Column("tenant", Name, ForeignKey("tenants.name"), nullable=False, index=True),
    Column("agent", Name, nullable=False),
    Column("role", Name, nullable=False),
    Column("operator", Boolean, nullable=False),
    Column("time", Time, nullable=False),
)
