"""A session can be forked from another."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

NAME = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("sessions", sa.Column("forked_from", NAME, nullable=True))
    op.create_index("ix_sessions_tenant_forked_from", "sessions", ["tenant", "forked_from"])
