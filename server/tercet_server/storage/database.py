"""Connections and transactions, the same on SQLite and PostgreSQL."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from tercet.errors import TercetError, Unavailable

logger = logging.getLogger(__name__)

_PRAGMAS = ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")


class Database:
    """Take one connection at a time: a call that waits for a second one can starve the pool."""

    def __init__(self, url: str) -> None:
        address = make_url(url)
        self.is_sqlite = address.get_backend_name() == "sqlite"
        self.engine = create_engine(
            address if self.is_sqlite else address.set(drivername="postgresql+psycopg"),
            isolation_level="AUTOCOMMIT",  # reads need no transaction, and `write` begins its own
            hide_parameters=True,
            pool_size=16,
            max_overflow=16,
            pool_use_lifo=True,
        )
        # SQLite has one writer. Queueing here is fairer and quicker than its own sleep-and-retry.
        self._writer = threading.Lock() if self.is_sqlite else contextlib.nullcontext()
        if self.is_sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)

    @contextlib.contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection on which each statement sees all that is committed."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except exc.IntegrityError as error:
            # Two writers raced for one key. The client's retry finds the winner's row.
            raise Unavailable("Another write got there first; try again.") from error
        except (exc.OperationalError, exc.InterfaceError) as error:
            cause = str(error.orig).partition("\n")[0]
            logger.error("The database failed: %s", cause)
            raise Unavailable(f"The database failed, and the call stored nothing: {cause}") from error
        except exc.StatementError as error:
            if isinstance(error.orig, TercetError):
                raise error.orig from None
            raise

    @contextlib.contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction, synced to disk on leaving. On PostgreSQL others run beside it, so lock what you change."""
        with self._writer, self.read() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
            yield connection
            connection.commit()

    def close(self) -> None:
        self.engine.dispose()


def insert_if_new(connection: Connection, table: Table, **row: Any) -> bool:
    """Inserts the row unless one of its unique keys is taken, and says whether it did."""
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    statement = insert(table).values(row).on_conflict_do_nothing().returning(*table.primary_key)
    return connection.execute(statement).first() is not None


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
