"""The few statements that run on every turn. SQLAlchemy takes several times longer to run one than SQLite does."""

import collections
import functools
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Dialect, exc

_Convert = Callable[[Any], Any]


class _Compiled(NamedTuple):
    sql: str  # a list's place is still a marker
    binds: list[tuple[str, Any, _Convert | None, bool]]  # each one's name, default and conversion, and if it is a list
    results: list[tuple[int, _Convert]]
    row: Any


class Precompiled:
    """SQLAlchemy compiles the statement once, and SQLite's driver then runs it. PostgreSQL takes the usual way."""

    def __init__(self, statement: Any) -> None:
        self._statement = statement
        self._compiled = functools.lru_cache(32)(self._compile)

    def rows(self, connection: Connection, parameters: Mapping[str, Any]) -> Sequence[Any]:
        if connection.dialect.name != "sqlite":
            return connection.execute(self._statement, parameters).all()
        compiled = self._compiled(connection.dialect, ())
        found = []
        for values in map(list, _run(connection, compiled, [parameters])[0]):
            for i, convert in compiled.results:
                values[i] = convert(values[i])
            found.append(compiled.row._make(values))
        return found

    def first(self, connection: Connection, parameters: Mapping[str, Any]) -> Any:
        return next(iter(self.rows(connection, parameters)), None)

    def write(self, connection: Connection, *rows: Mapping[str, Any]) -> int:
        """Runs it for each of the rows, which all have the same keys. Counts the rows changed by one."""
        if not rows:
            return 0
        if connection.dialect.name != "sqlite":
            return connection.execute(self._statement, rows).rowcount
        return _run(connection, self._compiled(connection.dialect, tuple(rows[0])), rows)[1]

    def _compile(self, dialect: Dialect, keys: tuple[str, ...]) -> _Compiled:
        compiled = self._statement.compile(dialect=dialect, column_keys=list(keys))
        binds = [
            (name, bind.value, bind.type.dialect_impl(dialect).bind_processor(dialect), bind.expanding)
            for name in compiled.positiontup
            for bind in [compiled.binds[name]]
        ]
        columns = getattr(self._statement, "selected_columns", {})
        readers = enumerate(column.type.dialect_impl(dialect).result_processor(dialect, None) for column in columns)
        row = collections.namedtuple("Row", columns.keys(), rename=True)  # type: ignore[misc]
        return _Compiled(compiled.string, binds, [(i, read) for i, read in readers if read], row)


def _run(connection: Connection, compiled: _Compiled, rows: Sequence[Mapping[str, Any]]) -> tuple[list[Any], int]:
    sql, batch = compiled.sql, []
    for row in rows:
        values: list[Any] = []
        for name, default, convert, is_list in compiled.binds:
            value = row.get(name, default)
            if is_list:
                sql = sql.replace(f"__[POSTCOMPILE_{name}]", ",".join("?" * len(value)))
                values += map(convert, value) if convert else value
            else:
                values.append(convert(value) if convert else value)
        batch.append(values)
    driver: Any = connection.connection.driver_connection
    try:
        cursor = driver.execute(sql, batch[0]) if len(batch) == 1 else driver.executemany(sql, batch)
        return cursor.fetchall(), cursor.rowcount
    except sqlite3.Error as error:
        raise exc.DBAPIError.instance(sql, None, error, sqlite3.Error) from error
