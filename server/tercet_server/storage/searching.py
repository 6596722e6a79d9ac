"""A connection for searches, whose filters may hold a common value or a rare one."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection

from tercet_server.storage.database import Database


@contextlib.contextmanager
def searching(database: Database) -> Iterator[Connection]:
    """Prepares no statement: PostgreSQL would plan it for average values, and then scan for a rare one."""
    with database.read() as connection, contextlib.ExitStack() as afterwards:
        if not database.is_sqlite:
            driver: Any = connection.connection.driver_connection
            afterwards.callback(setattr, driver, "prepare_threshold", driver.prepare_threshold)
            driver.prepare_threshold = None
        yield connection
