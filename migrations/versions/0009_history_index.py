"""Each session's log gets an index, by which earlier messages are found."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

NAME = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "history_index",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("session_id", NAME, nullable=False),
        sa.Column("method", NAME, nullable=False),
        sa.Column("first", sa.BigInteger(), nullable=False),
        sa.Column("last", sa.BigInteger(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "session_id", "method", "first", name=op.f("pk_history_index")),
    )
