"""Passages know their subject, and notes can be pinned or captured from a session."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

NAME = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("shared_version", "shared_size", "erasures"):
        op.add_column("spaces", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("notes", sa.Column("pinned", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("notes", sa.Column("session_id", NAME, nullable=True))
    op.add_column("notes", sa.Column("message", sa.BigInteger(), nullable=True))
    op.add_column("passages", sa.Column("subject", NAME, nullable=True))

    note_subject = "SELECT subject FROM notes WHERE notes.tenant = passages.tenant AND notes.id = passages.note_id"
    op.execute(f"UPDATE passages SET subject = ({note_subject}) WHERE EXISTS ({note_subject} AND subject IS NOT NULL)")

    op.drop_index("ix_notes_tenant_space_id_digest", "notes")
    _create_index("notes", ["tenant", "space_id", "subject", "digest"])
    _create_index("notes", ["tenant", "space_id", "subject", "key", "state"])
    _create_index("notes", ["tenant", "space_id", "subject", "pinned", "state"])
    _create_index("notes", ["tenant", "session_id", "message"], "session_id IS NOT NULL")
    _create_index("passages", ["tenant", "space_id", "subject", "change"])
    _create_index("passages", ["number"], "terms IS NOT NULL AND vectors IS NULL")

    in_space = "FROM passages WHERE passages.tenant = spaces.tenant AND passages.space_id = spaces.id"
    op.execute(
        f"UPDATE spaces SET shared_version = (SELECT coalesce(max(change), 0) {in_space} AND subject IS NULL), "
        f"shared_size = (SELECT count(*) {in_space} AND subject IS NULL AND terms IS NOT NULL)"
    )

    # Erasing a subject no longer replaces a collection, so one that holds a subject's vectors is replaced now.
    connection = op.get_bind()
    mixed = (
        f"SELECT tenant, id, collection, version FROM spaces WHERE EXISTS (SELECT 1 {in_space} AND subject IS NOT NULL)"
    )
    for tenant, id, collection, version in connection.execute(sa.text(mixed)).all():
        if version >= 256:  # A smaller space never had a collection.
            connection.execute(sa.text("INSERT INTO stale_collections (name) VALUES (:name)"), {"name": collection})
            connection.execute(
                sa.text("UPDATE spaces SET collection = :name WHERE tenant = :tenant AND id = :id"),
                {"name": f"tercet-{uuid.uuid4().hex}", "tenant": tenant, "id": id},
            )


def _create_index(table: str, columns: list[str], condition: str | None = None) -> None:
    where = sa.text(condition) if condition else None
    op.create_index(op.f(f"ix_{table}_{'_'.join(columns)}"), table, columns, sqlite_where=where, postgresql_where=where)
