"""Notes that version 0.1.0 stored get today's keywords, and their passages learn their subject."""

import contextlib

from sqlalchemy import text

from tercet_server.knowledge.terms import passage_terms
from tercet_server.storage import migrate
from tercet_server.storage.database import Database

NOTE = "Доставку ждать три дня"
OLD_ROWS = (
    "INSERT INTO spaces (tenant, name, id, version, size, model, model_name, collection) "
    "VALUES ('t', 's', 'space_1', 300, 1, 'm', 'm', 'old')",
    "INSERT INTO texts (tenant, id, owner, body) VALUES ('t', 'text_1', 'note_1', :body)",
    "INSERT INTO notes (tenant, id, space_id, number, lineage, text_id, digest, size, metadata_json, subject, time, "
    "author, stored_at, state, model) "
    "VALUES ('t', 'note_1', 'space_1', 1, 'note_1', 'text_1', 'd', :size, '{}', 'ann', 0, 'a', 0, 'live', 'm')",
    "INSERT INTO passages (tenant, space_id, number, change, note_id, start, length, windows, terms, vectors) "
    "VALUES ('t', 'space_1', 2, 2, 'note_1', 0, :size, 1, 'доставку', :body)",
)


def test_the_migrations_renew_keywords_and_take_subjects_out_of_chroma(tmp_path, storage_flags):
    url = storage_flags[1] if storage_flags else f"sqlite:///{tmp_path}/tercet.db"
    with contextlib.closing(Database(url)) as database, database.write() as connection:
        migrate.upgrade(connection, "0004")
        for statement in OLD_ROWS:
            connection.execute(text(statement), {"body": NOTE.encode(), "size": len(NOTE.encode())})
        migrate.upgrade(connection, migrate.NEWEST)
        assert connection.execute(text("SELECT terms, subject FROM passages")).all() == [(passage_terms(NOTE), "ann")]
        assert connection.execute(text("SELECT shared_size, collection = 'old' FROM spaces")).all() == [(0, False)]
        assert connection.execute(text("SELECT name FROM stale_collections")).all() == [("old",)]


def test_a_collection_whose_deleted_vectors_were_not_overwritten_is_built_again(tmp_path):
    with contextlib.closing(Database(f"sqlite:///{tmp_path}/tercet.db")) as database, database.write() as connection:
        migrate.upgrade(connection, "0010")
        connection.execute(text(OLD_ROWS[0]))
        connection.execute(text("UPDATE spaces SET shared_version = version"))
        migrate.upgrade(connection, migrate.NEWEST)
        assert connection.execute(text("SELECT name FROM stale_collections")).all() == [("old",)]
        assert connection.execute(text("SELECT collection FROM spaces")).all() != [("old",)]
