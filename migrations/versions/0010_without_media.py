"""A message with large media gets a second text without them. Messages that are stored already have none."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

NAME = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("entries", sa.Column("without_media", NAME))
