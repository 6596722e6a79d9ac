"""The column types and ids that every table shares. Each store declares its tables in its own `tables.py`."""

import base64
import secrets
import threading
from datetime import UTC, datetime, timedelta

from sqlalchemy import BigInteger, Dialect, Index, MetaData, String, TypeDecorator, text

from tercet.errors import InvalidInput

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
    }
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_clock_lock, _last_recorded = threading.Lock(), _EPOCH


class Name(TypeDecorator[str]):
    """An id or a short name. Both databases refuse what PostgreSQL cannot index, and sort it the same way."""

    impl = String().with_variant(String(collation="C"), "postgresql")
    cache_ok = True
    python_type = str

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value is not None and (len(value) > 512 or "\0" in value):
            raise InvalidInput("An id or name is too long, or holds a NUL character.")
        return value


class Time(TypeDecorator[datetime]):
    """Microseconds since 1970, which read back exactly on both databases."""

    impl = BigInteger
    cache_ok = True
    python_type = datetime

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else microseconds(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _MICROSECOND


def partial_index(condition: str, *columns: str) -> Index:
    return Index(None, *columns, sqlite_where=text(condition), postgresql_where=text(condition))


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def now() -> datetime:
    return datetime.now(UTC)


def recorded_time(after: datetime = _EPOCH) -> datetime:
    """The time to put on record. If the clock steps back, it still follows `after` and this process's last one."""
    global _last_recorded
    with _clock_lock:
        _last_recorded = max(now(), _last_recorded + _MICROSECOND)
        return max(_last_recorded, after + _MICROSECOND)


def new_id(prefix: str) -> str:
    return f"{prefix}_{base64.b32encode(secrets.token_bytes(10)).decode().lower()[:13]}"
