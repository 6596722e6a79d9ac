"""Long-term knowledge."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

NAME = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "note_fields",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("note_id", NAME, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("space_id", NAME, nullable=False),
        sa.Column("name", sa.LargeBinary(), nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.Column("number", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("tenant", "note_id", "position", name=op.f("pk_note_fields")),
    )
    op.create_index(
        op.f("ix_note_fields_tenant_space_id_name_value"),
        "note_fields",
        ["tenant", "space_id", "name", "value"],
        unique=False,
    )
    op.create_table(
        "notes",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("id", NAME, nullable=False),
        sa.Column("space_id", NAME, nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("lineage", NAME, nullable=False),
        sa.Column("text_id", NAME, nullable=False),
        sa.Column("digest", NAME, nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("key", NAME, nullable=True),
        sa.Column("source", NAME, nullable=True),
        sa.Column("metadata_json", sa.Text(), nullable=False),
        sa.Column("subject", NAME, nullable=True),
        sa.Column("expires_at", sa.BigInteger(), nullable=True),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("author", NAME, nullable=False),
        sa.Column("stored_at", sa.BigInteger(), nullable=False),
        sa.Column("state", NAME, nullable=False),
        sa.Column("ended_at", sa.BigInteger(), nullable=True),
        sa.Column("ended_by", NAME, nullable=True),
        sa.Column("model", NAME, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "id", name=op.f("pk_notes")),
    )
    op.create_index(op.f("ix_notes_tenant_lineage"), "notes", ["tenant", "lineage"], unique=False)
    op.create_index(op.f("ix_notes_tenant_space_id_digest"), "notes", ["tenant", "space_id", "digest"], unique=False)
    op.create_index(op.f("ix_notes_tenant_space_id_id"), "notes", ["tenant", "space_id", "id"], unique=False)
    op.create_index(
        op.f("ix_notes_tenant_space_id_key_state"), "notes", ["tenant", "space_id", "key", "state"], unique=False
    )
    op.create_index(op.f("ix_notes_tenant_space_id_number"), "notes", ["tenant", "space_id", "number"], unique=False)
    op.create_index(op.f("ix_notes_tenant_space_id_source"), "notes", ["tenant", "space_id", "source"], unique=False)
    op.create_index(
        op.f("ix_notes_tenant_space_id_state_expires_at"),
        "notes",
        ["tenant", "space_id", "state", "expires_at"],
        unique=False,
        sqlite_where=sa.text("expires_at IS NOT NULL"),
        postgresql_where=sa.text("expires_at IS NOT NULL"),
    )
    op.create_index(op.f("ix_notes_tenant_subject"), "notes", ["tenant", "subject"], unique=False)
    op.create_table(
        "passages",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("space_id", NAME, nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("change", sa.BigInteger(), nullable=False),
        sa.Column("note_id", NAME, nullable=False),
        sa.Column("start", sa.Integer(), nullable=False),
        sa.Column("length", sa.Integer(), nullable=False),
        sa.Column("windows", sa.Integer(), nullable=False),
        sa.Column("terms", sa.Text(), nullable=True),
        sa.Column("vectors", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("tenant", "space_id", "number", name=op.f("pk_passages")),
    )
    op.create_index(op.f("ix_passages_tenant_note_id"), "passages", ["tenant", "note_id"], unique=False)
    op.create_index(
        op.f("ix_passages_tenant_space_id_change"), "passages", ["tenant", "space_id", "change"], unique=False
    )
    op.create_table(
        "spaces",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("id", NAME, nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("next_expiry", sa.BigInteger(), nullable=True),
        sa.Column("model", NAME, nullable=False),
        sa.Column("model_name", NAME, nullable=False),
        sa.Column("collection", NAME, nullable=False),
        sa.Column("lease_holder", NAME, nullable=True),
        sa.Column("lease_until", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("tenant", "name", name=op.f("pk_spaces")),
        sa.UniqueConstraint("tenant", "id", name=op.f("uq_spaces_tenant_id")),
    )
    op.create_table(
        "stale_collections",
        sa.Column("name", NAME, nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_stale_collections")),
    )
