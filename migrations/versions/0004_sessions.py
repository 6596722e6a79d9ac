"""Sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

NAME = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "entries",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("session_id", NAME, nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("kind", NAME, nullable=False),
        sa.Column("parent", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("text_id", NAME, nullable=True),
        sa.Column("details", sa.Text(), nullable=False),
        sa.Column("task_id", NAME, nullable=True),
        sa.Column("agent", NAME, nullable=True),
        sa.Column("hash", NAME, nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "session_id", "number", name=op.f("pk_entries")),
        sqlite_with_rowid=False,
    )
    op.create_index(
        op.f("ix_entries_tenant_task_id_time_session_id_number"),
        "entries",
        ["tenant", "task_id", "time", "session_id", "number"],
        unique=False,
        sqlite_where=sa.text("task_id IS NOT NULL"),
        postgresql_where=sa.text("task_id IS NOT NULL"),
    )
    op.create_table(
        "holdings",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("source", NAME, nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("session_id", NAME, nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("place", sa.Integer(), nullable=False),
        sa.Column("text_id", NAME, nullable=True),
        sa.PrimaryKeyConstraint(
            "tenant", "source", "held", "time", "session_id", "number", "place", name=op.f("pk_holdings")
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "sessions",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("id", NAME, nullable=False),
        sa.Column("agent", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("format", NAME, nullable=False),
        sa.Column("task_id", NAME, nullable=True),
        sa.Column("spaces", sa.JSON(), nullable=False),
        sa.Column("subject", NAME, nullable=True),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("created", sa.BigInteger(), nullable=False),
        sa.Column("updated", sa.BigInteger(), nullable=False),
        sa.Column("length", sa.BigInteger(), nullable=False),
        sa.Column("hash", NAME, nullable=False),
        sa.Column("head", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("writer", NAME, nullable=False),
        sa.Column("context", sa.BigInteger(), nullable=False),
        sa.Column("setup", NAME, nullable=True),
        sa.Column("digest", NAME, nullable=True),
        sa.Column("narrative", NAME, nullable=True),
        sa.Column("erasure", NAME, nullable=True),
        sa.PrimaryKeyConstraint("tenant", "id", name=op.f("pk_sessions")),
        sa.UniqueConstraint("tenant", "agent", "name", name=op.f("uq_sessions_tenant_agent_name")),
    )
    op.create_index(
        op.f("ix_sessions_tenant_agent_created_id"), "sessions", ["tenant", "agent", "created", "id"], unique=False
    )
    op.create_index(op.f("ix_sessions_tenant_created_id"), "sessions", ["tenant", "created", "id"], unique=False)
    op.create_index(
        op.f("ix_sessions_tenant_subject_created_id"), "sessions", ["tenant", "subject", "created", "id"], unique=False
    )
    op.create_index(
        op.f("ix_sessions_tenant_task_id_created_id"), "sessions", ["tenant", "task_id", "created", "id"], unique=False
    )
    op.create_index(
        op.f("ix_entries_tenant_session_id_time_number"),
        "entries",
        ["tenant", "session_id", "time", "number"],
        unique=False,
        sqlite_where=sa.text("kind = 'context'"),
        postgresql_where=sa.text("kind = 'context'"),
    )
    op.create_index(
        op.f("ix_sessions_tenant_name_created_id"), "sessions", ["tenant", "name", "created", "id"], unique=False
    )
    op.create_index(
        op.f("ix_sessions_tenant_task_id_agent_created_id"),
        "sessions",
        ["tenant", "task_id", "agent", "created", "id"],
        unique=False,
    )
    op.create_index(
        op.f("ix_entries_tenant_agent_time_session_id_number"),
        "entries",
        ["tenant", "agent", "time", "session_id", "number"],
        unique=False,
        sqlite_where=sa.text("agent IS NOT NULL"),
        postgresql_where=sa.text("agent IS NOT NULL"),
    )
    op.create_index(
        op.f("ix_sessions_tenant_task_id_name_created_id"),
        "sessions",
        ["tenant", "task_id", "name", "created", "id"],
        unique=False,
    )
    op.create_index(
        op.f("ix_entries_tenant_task_id_agent_time_session_id_number"),
        "entries",
        ["tenant", "task_id", "agent", "time", "session_id", "number"],
        unique=False,
        sqlite_where=sa.text("task_id IS NOT NULL"),
        postgresql_where=sa.text("task_id IS NOT NULL"),
    )
