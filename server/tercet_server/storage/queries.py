"""Pieces of queries that the stores share."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, func

from tercet_server.common.batching import batched_by_size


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
    """Every row in the order of `key`, which is unique. No cursor stays open between batches.

    The query selects a text's `body`. The lengths are read first, so that a batch is bounded in bytes too.
    """
    lengths = query.with_only_columns(key, func.length(query.selected_columns.body)).order_by(key).limit(batch)
    found = connection.execute(lengths).all()
    while found:
        for run in batched_by_size(found, lambda row: row[1] or 0, batch):
            yield from connection.execute(query.where(key.between(run[0][0], run[-1][0])).order_by(key)).all()
        found = connection.execute(lengths.where(key > found[-1][0])).all()
