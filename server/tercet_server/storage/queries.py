"""Pieces of queries that the stores share."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row


def equal(*filters: tuple[ColumnElement[Any], str | None]) -> list[ColumnElement[bool]]:
    """A condition for each column whose value is given."""
    return [column == value for column, value in filters if value]


def within(time: ColumnElement[Any], since: datetime | None, until: datetime | None) -> list[ColumnElement[bool]]:
    """From `since`, and before `until`."""
    return [*([time >= since] if since else []), *([time < until] if until else [])]


def unindexed(column: ColumnElement[str]) -> ColumnElement[str]:
    """Hides a column from the query planner, so that it uses a more selective index on other columns."""
    return column.concat("")


def walk(connection: Connection, query: Any, key: ColumnElement[int], batch: int) -> Iterator[Row[Any]]:
    """Every row in the order of `key`, which is unique and selected. No cursor stays open between batches."""
    query = query.order_by(key).limit(batch)
    rows = connection.execute(query).all()
    while rows:
        yield from rows
        rows = connection.execute(query.where(key > rows[-1]._mapping[key])).all()
