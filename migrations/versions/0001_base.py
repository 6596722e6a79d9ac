"""Tenants, tokens, texts, retry records and erasures."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

NAME = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "retries",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("owner", NAME, nullable=False),
        sa.Column("fingerprint", NAME, nullable=False),
        sa.Column("result", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "key", name=op.f("pk_retries")),
        sqlite_with_rowid=False,
    )
    op.create_index(op.f("ix_retries_tenant_owner"), "retries", ["tenant", "owner"], unique=False)
    op.create_table(
        "tenants",
        sa.Column("name", NAME, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_tenants")),
    )
    op.create_table(
        "texts",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("id", NAME, nullable=False),
        sa.Column("owner", NAME, nullable=False),
        sa.Column("erasure", NAME, nullable=True),
        sa.Column("size", sa.Integer(), nullable=True),
        sa.Column("salt", sa.LargeBinary(), nullable=True),
        sa.Column("body", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("tenant", "id", name=op.f("pk_texts")),
    )
    op.create_index(op.f("ix_texts_tenant_owner"), "texts", ["tenant", "owner"], unique=False)
    op.create_table(
        "tokens",
        sa.Column("hash", NAME, nullable=False),
        sa.Column("id", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("agent", NAME, nullable=False),
        sa.Column("role", NAME, nullable=False),
        sa.Column("operator", sa.Boolean(), nullable=False),
        sa.Column("spaces", sa.JSON(), nullable=True),
        sa.Column("created", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=True),
        sa.Column("revoked_at", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(["tenant"], ["tenants.name"], name=op.f("fk_tokens_tenant")),
        sa.PrimaryKeyConstraint("hash", name=op.f("pk_tokens")),
        sa.UniqueConstraint("id", name=op.f("uq_tokens_id")),
    )
    op.create_index(op.f("ix_tokens_tenant_created_id"), "tokens", ["tenant", "created", "id"], unique=False)
    op.create_table(
        "erasures",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("id", NAME, nullable=False),
        sa.Column("kind", NAME, nullable=False),
        sa.Column("target", NAME, nullable=True),
        sa.Column("author", NAME, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("counts", sa.JSON(), nullable=False),
        sa.Column("purged", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "id", name=op.f("pk_erasures")),
    )
    op.create_index(op.f("ix_erasures_tenant_time_id"), "erasures", ["tenant", "time", "id"], unique=False)
    op.create_index(op.f("ix_erasures_purged"), "erasures", ["purged"], unique=False)
