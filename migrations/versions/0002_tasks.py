"""The task archive."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

NAME = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "task_agents",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("agent", NAME, nullable=False),
        sa.Column("status", NAME, nullable=False),
        sa.Column("created", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "task_id", "agent", name=op.f("pk_task_agents")),
    )
    op.create_index(
        op.f("ix_task_agents_tenant_agent_created_task_id"),
        "task_agents",
        ["tenant", "agent", "created", "task_id"],
        unique=False,
    )
    op.create_index(
        op.f("ix_task_agents_tenant_agent_status_created_task_id"),
        "task_agents",
        ["tenant", "agent", "status", "created", "task_id"],
        unique=False,
    )
    op.create_table(
        "task_events",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("task_id", NAME, nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("kind", NAME, nullable=False),
        sa.Column("author", NAME, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("item", NAME, nullable=False),
        sa.Column("origin", sa.BigInteger(), nullable=False),
        sa.Column("text_id", NAME, nullable=True),
        sa.Column("hash", NAME, nullable=False),
        sa.Column("subject", NAME, nullable=True),
        sa.PrimaryKeyConstraint("tenant", "task_id", "version", name=op.f("pk_task_events")),
    )
    op.create_index(
        op.f("ix_task_events_tenant_author_kind_time_task_id"),
        "task_events",
        ["tenant", "author", "kind", "time", "task_id"],
        unique=False,
    )
    op.create_index(
        op.f("ix_task_events_tenant_author_time_task_id"),
        "task_events",
        ["tenant", "author", "time", "task_id"],
        unique=False,
    )
    op.create_index(
        op.f("ix_task_events_tenant_item_task_id_author_kind_time"),
        "task_events",
        ["tenant", "item", "task_id", "author", "kind", "time"],
        unique=False,
    )
    op.create_index(
        op.f("ix_task_events_tenant_item_task_id_author_time"),
        "task_events",
        ["tenant", "item", "task_id", "author", "time"],
        unique=False,
    )
    op.create_index(
        op.f("ix_task_events_tenant_item_task_id_kind_time"),
        "task_events",
        ["tenant", "item", "task_id", "kind", "time"],
        unique=False,
    )
    op.create_index(
        op.f("ix_task_events_tenant_item_task_id_time"),
        "task_events",
        ["tenant", "item", "task_id", "time"],
        unique=False,
    )
    op.create_index(
        op.f("ix_task_events_tenant_kind_time_task_id"),
        "task_events",
        ["tenant", "kind", "time", "task_id"],
        unique=False,
    )
    op.create_index(
        op.f("ix_task_events_tenant_subject_author_kind_time_task_id"),
        "task_events",
        ["tenant", "subject", "author", "kind", "time", "task_id"],
        unique=False,
        sqlite_where=sa.text("subject IS NOT NULL"),
        postgresql_where=sa.text("subject IS NOT NULL"),
    )
    op.create_index(
        op.f("ix_task_events_tenant_subject_author_time_task_id"),
        "task_events",
        ["tenant", "subject", "author", "time", "task_id"],
        unique=False,
        sqlite_where=sa.text("subject IS NOT NULL"),
        postgresql_where=sa.text("subject IS NOT NULL"),
    )
    op.create_index(
        op.f("ix_task_events_tenant_subject_kind_time_task_id"),
        "task_events",
        ["tenant", "subject", "kind", "time", "task_id"],
        unique=False,
        sqlite_where=sa.text("subject IS NOT NULL"),
        postgresql_where=sa.text("subject IS NOT NULL"),
    )
    op.create_index(
        op.f("ix_task_events_tenant_subject_time_task_id"),
        "task_events",
        ["tenant", "subject", "time", "task_id"],
        unique=False,
        sqlite_where=sa.text("subject IS NOT NULL"),
        postgresql_where=sa.text("subject IS NOT NULL"),
    )
    op.create_index(
        op.f("ix_task_events_tenant_task_id_author_kind_time"),
        "task_events",
        ["tenant", "task_id", "author", "kind", "time"],
        unique=False,
    )
    op.create_index(
        op.f("ix_task_events_tenant_task_id_author_time"),
        "task_events",
        ["tenant", "task_id", "author", "time"],
        unique=False,
    )
    op.create_index(
        op.f("ix_task_events_tenant_task_id_kind_time"),
        "task_events",
        ["tenant", "task_id", "kind", "time"],
        unique=False,
    )
    op.create_index(
        op.f("ix_task_events_tenant_task_id_origin"),
        "task_events",
        ["tenant", "task_id", "origin"],
        unique=False,
        sqlite_where=sa.text("origin = version"),
        postgresql_where=sa.text("origin = version"),
    )
    op.create_index(
        op.f("ix_task_events_tenant_task_id_time"), "task_events", ["tenant", "task_id", "time"], unique=False
    )
    op.create_index(
        op.f("ix_task_events_tenant_time_task_id"), "task_events", ["tenant", "time", "task_id"], unique=False
    )
    op.create_table(
        "tasks",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("id", NAME, nullable=False),
        sa.Column("parent_id", NAME, nullable=True),
        sa.Column("subject", NAME, nullable=True),
        sa.Column("author", NAME, nullable=False),
        sa.Column("status", NAME, nullable=False),
        sa.Column("goal", NAME, nullable=False),
        sa.Column("created", sa.BigInteger(), nullable=False),
        sa.Column("updated", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("head", NAME, nullable=False),
        sa.Column("leases", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("tenant", "id", name=op.f("pk_tasks")),
    )
    op.create_index(op.f("ix_tasks_tenant_created_id"), "tasks", ["tenant", "created", "id"], unique=False)
    op.create_index(
        op.f("ix_tasks_tenant_parent_id_created_id"), "tasks", ["tenant", "parent_id", "created", "id"], unique=False
    )
    op.create_index(
        op.f("ix_tasks_tenant_status_created_id"), "tasks", ["tenant", "status", "created", "id"], unique=False
    )
    op.create_index(
        op.f("ix_tasks_tenant_subject_created_id"), "tasks", ["tenant", "subject", "created", "id"], unique=False
    )
