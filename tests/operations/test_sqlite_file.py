"""No deleted byte stays in SQLite's files, and removing them costs what was written."""

import contextlib
import random
import re
import resource
import shutil
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tercet import Unavailable
from tercet_server.storage import database as database_module
from tercet_server.storage.database import Database
from tercet_server.storage.sqlite_file import SqliteFile

PEOPLE = [f"person-{n:02}" for n in range(20)]
SCHEMA = "CREATE TABLE notes (id TEXT PRIMARY KEY, subject TEXT, body TEXT)", "CREATE INDEX i ON notes (subject, id)"
INSERT, DELETE = "INSERT INTO notes VALUES (?, ?, ?)", "DELETE FROM notes WHERE subject = ?"


def rows(count, seed=0):
    chance = random.Random(seed)
    return [(chance.randbytes(8).hex(), who, who * chance.randrange(1, 60)) for who in chance.choices(PEOPLE, k=count)]


def opened(folder):
    return contextlib.closing(Database(f"sqlite:///{folder}/notes.db"))


def execute(database, *arguments):
    with database.write() as connection:
        result = connection.exec_driver_sql(*arguments)
        return result.all() if result.returns_rows else None


def people_in(folder):
    """Reads in another process, because closing the file in this one would drop SQLite's locks."""
    content = subprocess.run(["cat", *folder.iterdir()], capture_output=True, check=True).stdout
    return [person for person in PEOPLE if person.encode() in content]


def fill_and_delete(database):
    for statement in SCHEMA:
        execute(database, statement)
    for seed in range(20):
        execute(database, INSERT, rows(1000, seed))
    for person in PEOPLE[1:]:
        execute(database, DELETE, (person,))


@pytest.mark.parametrize("checkpoint_bytes", [100_000, 10**9])
def test_rows_that_sqlite_has_moved_leave_no_copy(tmp_path, monkeypatch, checkpoint_bytes):
    monkeypatch.setattr(database_module, "CHECKPOINT_BYTES", checkpoint_bytes)
    with opened(tmp_path) as database:
        database.scrub()
        fill_and_delete(database)
        database.scrub()
        assert people_in(tmp_path) == PEOPLE[:1]
        execute(database, "UPDATE notes SET body = 'A page from a cache would bring the copies back.'")
        assert people_in(tmp_path) == PEOPLE[:1]
        assert execute(database, "PRAGMA integrity_check") == [("ok",)]
    assert [path.name for path in tmp_path.iterdir()] == ["notes.db"]


def test_a_file_from_an_earlier_release_is_scrubbed_whole(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "notes.db")) as raw:
        raw.executescript(f"PRAGMA journal_mode=WAL; PRAGMA secure_delete=ON; {';'.join(SCHEMA)}")
        raw.executemany(INSERT, rows(20_000))
        raw.executemany(DELETE, [(person,) for person in PEOPLE[1:]])
        raw.commit()
        kept = raw.execute("SELECT * FROM notes").fetchall()
    assert len(people_in(tmp_path)) > 1  # So `secure_delete` alone is not enough.
    with opened(tmp_path) as database:
        database.scrub()
        assert people_in(tmp_path) == PEOPLE[:1]
        assert execute(database, "SELECT * FROM notes") == kept


def test_a_log_that_a_crash_left_behind_is_scrubbed(tmp_path):
    (tmp_path / "running").mkdir()
    with opened(tmp_path / "running") as database:
        database.scrub()
        with database.snapshot() as reader:  # It keeps the log from being moved.
            reader.exec_driver_sql("SELECT * FROM sqlite_master").all()
            fill_and_delete(database)
            assert not database.checkpoint()
        shutil.copytree(tmp_path / "running", tmp_path / "crashed")
    with opened(tmp_path / "crashed") as database:
        database.scrub()
        assert people_in(tmp_path / "crashed") == PEOPLE[:1]


def test_a_scrub_that_failed_is_made_up_for(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("Input/output error")

    with opened(tmp_path) as database:
        database.scrub()
        with monkeypatch.context() as broken:
            broken.setattr(SqliteFile, "_scrub", fail)
            fill_and_delete(database)
            with pytest.raises(Unavailable, match="Input/output"):
                database.scrub()
        execute(database, "CREATE TABLE starts_the_log_anew (a)")
        database.scrub()
        assert people_in(tmp_path) == PEOPLE[:1]


def test_the_pointer_maps_of_auto_vacuum_are_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "notes.db")) as raw:
        raw.executescript("PRAGMA auto_vacuum=FULL; CREATE TABLE first (a)")
    with opened(tmp_path) as database:
        fill_and_delete(database)
        execute(database, INSERT, rows(20_000, 99))
        database.scrub()
        assert execute(database, "PRAGMA integrity_check") == [("ok",)]


def test_the_log_of_a_file_that_was_moved_away_is_kept(tmp_path):
    with opened(tmp_path) as database:
        execute(database, SCHEMA[0])
        execute(database, INSERT, rows(10))
        (tmp_path / "notes.db").rename(tmp_path / "moved.db")
    (tmp_path / "moved.db").rename(tmp_path / "notes.db")
    with opened(tmp_path) as database:
        assert execute(database, "SELECT count(*) FROM notes") == [(10,)]


def test_scrubbing_beside_another_process_loses_nothing(tmp_path):
    writer = f"""
import test_sqlite_file as t
t.database_module.CHECKPOINT_BYTES = 200_000
with t.opened({str(tmp_path)!r}) as database:
    for seed in range(100, 250):
        t.execute(database, t.INSERT, t.rows(100, seed))
"""
    with opened(tmp_path) as database:
        for statement in SCHEMA:
            execute(database, statement)
        with subprocess.Popen([sys.executable, "-c", writer], cwd=Path(__file__).parent) as other:
            own = threading.Thread(target=lambda: [execute(database, INSERT, rows(100, seed)) for seed in range(100)])
            own.start()
            while other.poll() is None:
                database.scrub()
            own.join()
        assert other.returncode == 0
        assert execute(database, "PRAGMA integrity_check") == [("ok",)]
        expected = sorted(row for seed in range(250) for row in rows(100, seed))
        assert execute(database, "SELECT * FROM notes ORDER BY id") == expected


def test_a_small_deletion_from_a_large_file_touches_little_and_needs_no_room(tmp_path):
    def bytes_moved():
        return sum(map(int, re.findall(r"[rw]char: (\d+)", Path("/proc/thread-self/io").read_text())))

    file, limits = tmp_path / "notes.db", resource.getrlimit(resource.RLIMIT_FSIZE)
    with opened(tmp_path) as database:
        execute(database, SCHEMA[0])
        execute(database, INSERT, [("tiny", PEOPLE[1], "Hello"), *((str(n), "", "x" * 10**6) for n in range(50))])
        database.scrub()
        size, before = file.stat().st_size, bytes_moved()
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            execute(database, "DELETE FROM notes WHERE id = 'tiny'")
            database.scrub()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert bytes_moved() - before < size / 100
        assert (people_in(tmp_path), (tmp_path / "notes.db-wal").stat().st_size) == ([], 0)
