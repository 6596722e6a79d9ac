"""Keywords are stemmed for more languages, so the stored ones are made again."""

import sqlalchemy as sa
from alembic import op

# Terms are derived from the text and must match those of queries, so this uses the program's own function.
from tercet_server.knowledge.terms import passage_terms

revision = "0007"
down_revision = "0006"

BATCH = sa.text(
    "SELECT p.number, substr(t.body, p.start + 1, p.length) FROM passages p "
    "JOIN notes n ON n.tenant = p.tenant AND n.id = p.note_id JOIN texts t ON t.tenant = n.tenant AND t.id = n.text_id "
    "WHERE p.tenant = :tenant AND p.space_id = :space AND p.number > :after AND p.terms IS NOT NULL "
    "ORDER BY p.number LIMIT 1000"
)
UPDATE = sa.text("UPDATE passages SET terms = :terms WHERE tenant = :tenant AND space_id = :space AND number = :number")


def upgrade() -> None:
    connection = op.get_bind()
    for tenant, space_id in connection.execute(sa.text("SELECT tenant, id FROM spaces")).all():
        space, after = {"tenant": tenant, "space": space_id}, 0
        while rows := connection.execute(BATCH, {**space, "after": after}).all():
            stemmed = [{**space, "number": n, "terms": passage_terms(bytes(text).decode())} for n, text in rows]
            connection.execute(UPDATE, stemmed)
            after = rows[-1].number
