"""Pages of a list, found by key so that a late page costs what the first does."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, literal, tuple_

from tercet.errors import InvalidInput

DEFAULT_SIZE, MAX_SIZE = 100, 1000


@dataclass(frozen=True)
class Page:
    size: int = DEFAULT_SIZE
    token: str = ""

    def fetch(
        self, connection: Connection, query: Any, *keys: ColumnElement[Any], newest_first: bool = False
    ) -> tuple[list[Any], str]:
        """This page's rows and the next page's token. `keys` order the rows uniquely, and must be selected."""
        size = self.checked_size()
        if self.token:
            last = tuple_(*self._position(keys))
            query = query.where(tuple_(*keys) < last if newest_first else tuple_(*keys) > last)
        query = query.order_by(*(key.desc() if newest_first else key for key in keys))
        rows = list(connection.execute(query.limit(size + 1)))
        return rows[:size], token_after(*(rows[size - 1]._mapping[key] for key in keys)) if len(rows) > size else ""

    def of[T](self, items: Sequence[T]) -> tuple[Sequence[T], str]:
        """The same for a short list in memory."""
        start = number_in_token(self.token, digits=9)
        end = start + self.checked_size()
        return items[start:end], str(end) if end < len(items) else ""

    def checked_size(self) -> int:
        if self.size < 0:
            raise InvalidInput("page_size cannot be negative.")
        return min(self.size or DEFAULT_SIZE, MAX_SIZE)

    def _position(self, keys: tuple[ColumnElement[Any], ...]) -> list[ColumnElement[Any]]:
        try:
            values = json.loads(base64.urlsafe_b64decode(self.token[:2000]))
            return [literal(_typed(value, key), key.type) for key, value in zip(keys, values, strict=True)]
        except ValueError, TypeError, OverflowError, RecursionError:
            raise InvalidInput("page_token is not one that this list returned.") from None


def token_after(*position: Any) -> str:
    return base64.urlsafe_b64encode(json.dumps(position, default=datetime.isoformat).encode()).decode()


def number_in_token(text: str, digits: int = 15) -> int:
    if text and not (text.isascii() and text.isdigit() and len(text) <= digits):
        raise InvalidInput("page_token is not one that this list returned.")
    return int(text or 0)


def _typed(value: Any, key: ColumnElement[Any]) -> Any:
    kind = key.type.python_type
    if kind is datetime:
        return datetime.fromisoformat(value).astimezone()
    if kind is int and not -(2**31) <= int(value) < 2**63:
        raise ValueError
    return kind(value) if kind is int else str(value).encode().decode()
