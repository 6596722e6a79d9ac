"""Connections and transactions, the same on SQLite and PostgreSQL."""

import contextlib
import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from tercet.errors import Conflict, InvalidInput, TercetError, Unavailable
from tercet_server.common.errors import Exhausted
from tercet_server.storage.sqlite_file import CHECKPOINT_BYTES, SqliteFile, configure

logger = logging.getLogger(__name__)

_WAIT_SECONDS = 30
_PRAGMAS = (
    f"busy_timeout={_WAIT_SECONDS * 1000}",
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "secure_delete=ON",
)
# Without these, a database host that vanishes holds its callers for many minutes.
_LIBPQ = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "20000", "application_name": "tercet"}
_FULL = ("SQLITE_FULL", "53100")
_EXCLUSIVE_LOCK, _SERVING_LOCK = 7411, 7412
_SERVING_LOCK_SECONDS = 3  # PostgreSQL needs a moment to notice that a server has gone.

INSERTS: dict[str, Any] = {"sqlite": sqlite.insert, "postgresql": postgresql.insert}  # These support ON CONFLICT.


class Database:
    """Take one connection at a time: a call that waits for a second one can starve the pool."""

    def __init__(self, url: str) -> None:
        address = make_url(url)
        self.is_sqlite = address.get_backend_name() == "sqlite"
        self._file: SqliteFile | None = None
        if self.is_sqlite:
            path = Path(address.database or "")
            with contextlib.suppress(OSError):  # SQLite will say why it cannot use the file.
                with contextlib.suppress(FileExistsError):
                    path.touch(0o600, exist_ok=False)
                self._file = SqliteFile(path)
        else:
            address = address.set(drivername="postgresql+psycopg", query={**_LIBPQ, **address.query})
        self.engine = create_engine(
            address,
            isolation_level="AUTOCOMMIT",  # reads need no transaction, and `write` begins its own
            hide_parameters=True,
            pool_size=24,
            max_overflow=0,
            pool_timeout=_WAIT_SECONDS,
            pool_use_lifo=True,
        )
        # SQLite has one writer. Queueing here is fairer and quicker than its own sleep-and-retry.
        self._writer = threading.Lock() if self.is_sqlite else contextlib.nullcontext()
        self._logged_at = 0.0
        if self.is_sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)

    @contextlib.contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection on which each statement sees all that is committed."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except exc.TimeoutError as error:
            raise Exhausted("The server is overloaded: no database connection came free. Try later.") from error
        except exc.IntegrityError as error:
            # Two writers raced for one key. The client's retry finds the winner's row.
            raise Unavailable("Another write got there first; try again.") from error
        except exc.DataError as error:
            raise InvalidInput("A number or text in the request is beyond what the database can hold.") from error
        except exc.StatementError as error:
            if isinstance(error.orig, TercetError):
                raise error.orig from None
            if type(error) in (exc.OperationalError, exc.InterfaceError, exc.DatabaseError):
                raise self._failure(error.orig) from error
            raise

    @contextlib.contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction, synced to disk on leaving. On PostgreSQL others run beside it, so lock what you change."""
        with self._writer, self.read() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
            yield connection
            connection.commit()
        self._checkpoint_above(CHECKPOINT_BYTES)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[Connection]:
        """A write that excludes other exclusive writes. Replicas that start together use it to do something once."""
        with self.write() as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_EXCLUSIVE_LOCK})")
            yield connection

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A connection on which all statements see the same moment. Writers do not wait for it."""
        with self.read() as connection:
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield connection

    @contextlib.contextmanager
    def serving(self, alone: bool) -> Iterator[None]:
        """Holds a server's place on PostgreSQL. One that must be `alone` excludes all others, and they exclude it."""
        if self.is_sqlite:  # The data folder's lock does this.
            yield
            return
        lock = f"SELECT pg_try_advisory_lock{'' if alone else '_shared'}({_SERVING_LOCK})"
        connection, deadline = self.engine.connect(), time.monotonic() + _SERVING_LOCK_SECONDS
        connection.detach()
        try:
            # If this machine vanishes, PostgreSQL frees the place within a minute.
            connection.exec_driver_sql("SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5")
            while not connection.exec_driver_sql(lock).scalar():
                if time.monotonic() > deadline:
                    raise Conflict(
                        "Another server uses this database, and replicas must share one Chroma server so that an "
                        "erasure reaches every vector. Start each of them with the same --chroma."
                    )
                time.sleep(0.2)
            yield
        finally:
            connection.invalidate()
            connection.close()

    def scrub(self) -> None:
        """Leaves no deleted byte in SQLite's files. PostgreSQL's own vacuum and log rotation do that in time."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while not self.checkpoint(truncate=True):
            if time.monotonic() > deadline:
                raise Unavailable("A long read, such as a backup, still holds the database's log.")
            time.sleep(0.02)

    def checkpoint(self, truncate: bool = False) -> bool:
        """Moves SQLite's log into its file. False if a long read or another process's write prevents that for now."""
        try:
            with self._writer:
                return self._file is None or self._file.checkpoint(truncate)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def answers(self) -> bool:
        try:
            with self.read() as connection:
                connection.exec_driver_sql("SELECT 1 FROM tenants LIMIT 1").all()
        except Unavailable:
            return False
        return True

    def close(self) -> None:
        self._checkpoint_above(0, truncate=True)
        self.engine.dispose()
        if self._file:
            self._file.remove_empty_log()

    def _checkpoint_above(self, log_bytes: int, truncate: bool = False) -> None:
        """A failure is logged and loses nothing, since the log stays until a later checkpoint succeeds."""
        if self._file and self._file.log_bytes() > log_bytes:
            with contextlib.suppress(Unavailable):
                self.checkpoint(truncate)

    def _failure(self, error: BaseException | None) -> Unavailable:
        cause = str(error).partition("\n")[0]  # later lines may quote the statement's values
        if time.monotonic() - self._logged_at > 1:
            self._logged_at = time.monotonic()
            logger.error("The database failed: %s", cause)
        code = getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None) or ""
        if code in _FULL:
            return Exhausted("The database's disk is full. Free some space and try again.")
        if code.startswith("SQLITE_IOERR"):  # also a quota, or a limit on a file's size
            return Exhausted(f"The database's disk is full or failing ({code}). Check it, then try again.")
        return Unavailable(f"The database failed: {cause}")


def insert_if_new(connection: Connection, table: Table, **row: Any) -> bool:
    """Inserts the row unless one of its unique keys is taken, and says whether it did."""
    insert = INSERTS[connection.dialect.name]
    statement = insert(table).values(row).on_conflict_do_nothing().returning(*table.primary_key)
    return connection.execute(statement).first() is not None


def _configure_sqlite(connection: Any, _: Any) -> None:
    configure(connection)
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
