"""Erased vectors are overwritten in their collection, so they get a list like that of stale collections.

A vector that was deleted without being overwritten can no longer be reached, so every collection is built again.
"""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

NAME = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "erased_vectors",
        sa.Column("collection", NAME, nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("windows", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("collection", "number", name=op.f("pk_erased_vectors")),
    )
    connection = op.get_bind()
    large = sa.text("SELECT tenant, id, collection FROM spaces WHERE shared_version >= 256")  # No smaller one has any.
    for tenant, id, collection in connection.execute(large).all():
        connection.execute(sa.text("INSERT INTO stale_collections (name) VALUES (:name)"), {"name": collection})
        connection.execute(
            sa.text("UPDATE spaces SET collection = :name WHERE tenant = :tenant AND id = :id"),
            {"name": f"tercet-{uuid.uuid4().hex}", "tenant": tenant, "id": id},
        )
