"""Sessions can capture what is said, single messages can be erased, and copies know their sources."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

NAME = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("sessions", sa.Column("capture", NAME, nullable=True))
    op.add_column("sessions", sa.Column("all_subjects", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("entries", sa.Column("stand_in", NAME, nullable=True))
    op.create_table(
        "derived",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("source", NAME, nullable=False),
        sa.Column("source_message", sa.BigInteger(), nullable=False),
        sa.Column("target", NAME, nullable=False),
        sa.Column("target_message", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint(
            "tenant", "source", "source_message", "target", "target_message", name=op.f("pk_derived")
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "distilling",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("session_id", NAME, nullable=False),
        sa.Column("after", sa.BigInteger(), nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "session_id", name=op.f("pk_distilling")),
    )
    op.create_index(op.f("ix_distilling_due"), "distilling", ["due"])
