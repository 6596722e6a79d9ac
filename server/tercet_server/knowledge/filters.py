"""Conditions on notes, as SQL."""

import hashlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, and_, func, or_, select, true

from tercet.errors import InvalidInput
from tercet_server.knowledge.tables import NoteState, note_fields, notes, passages
from tercet_server.storage.schema import now

_MAX_IDS, _MAX_FIELDS, _MAX_CHOICES = 1000, 20, 1000
_BOUNDS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_INDEXED_BYTES = 256  # PostgreSQL indexes no long values, so the rest is a digest

IS_PINNED = and_(notes.c.pinned == true(), notes.c.state == NoteState.LIVE)
LACKS_VECTORS = and_(passages.c.terms.is_not(None), passages.c.vectors.is_(None))


@dataclass(frozen=True)
class NoteFilter:
    metadata: Any = None
    source: str | None = None
    source_prefix: str | None = None
    key: str | None = None
    subject: str | None = None
    author: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    ids: tuple[str, ...] = ()
    pinned: bool | None = None

    def __bool__(self) -> bool:
        return self != _EMPTY

    def conditions(self, tenant: str, space_id: str) -> list[ColumnElement[bool]]:
        found = [notes.c.tenant == tenant, notes.c.space_id == space_id]
        for name in ("source", "key", "subject", "author", "pinned"):
            if (value := getattr(self, name)) is not None:
                found.append(notes.c[name] == value)
        if self.source_prefix is not None:
            found.append(source_starts_with(self.source_prefix))
        if self.since:
            found.append(notes.c.time >= self.since)
        if self.until:
            found.append(notes.c.time < self.until)
        if len(self.ids) > _MAX_IDS:
            raise InvalidInput(f"A filter takes at most {_MAX_IDS:,} ids.")
        if self.ids:
            found.append(notes.c.id.in_(self.ids))
        if self.metadata is not None and not (isinstance(self.metadata, dict) and len(self.metadata) <= _MAX_FIELDS):
            raise InvalidInput(f"A metadata filter must be an object with at most {_MAX_FIELDS} members.")
        for name, wanted in (self.metadata or {}).items():
            field = select(note_fields.c.note_id).filter_by(tenant=tenant, space_id=space_id, name=_indexed(name))
            found.append(notes.c.id.in_(field.where(_matches(wanted))))
        return found


_EMPTY = NoteFilter()


def is_live() -> ColumnElement[bool]:
    return and_(notes.c.state == NoteState.LIVE, or_(notes.c.expires_at.is_(None), notes.c.expires_at > now()))


def source_starts_with(prefix: str) -> ColumnElement[bool]:
    """Not LIKE, which ignores case on SQLite alone."""
    return and_(notes.c.source >= prefix, func.substr(notes.c.source, 1, len(prefix)) == prefix)


def fields(metadata: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The rows of `note_fields` for a note's metadata. A list gives one for each of its items."""
    for name, value in metadata.items():
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict | list):
                yield {"name": _indexed(name), "value": _value(item), "number": _number(item)}


def _matches(wanted: Any) -> ColumnElement[bool]:
    if not isinstance(wanted, dict):
        return note_fields.c.value == _value(wanted)
    if not wanted or not wanted.keys() <= {*_BOUNDS, "in"}:
        raise InvalidInput("A metadata condition is a value, or an object of the operators gt, gte, lt, lte and in.")
    return and_(*(_one_of(operand) if name == "in" else _bound(name, operand) for name, operand in wanted.items()))


def _one_of(choices: Any) -> ColumnElement[bool]:
    if not isinstance(choices, Sequence) or isinstance(choices, str) or len(choices) > _MAX_CHOICES:
        raise InvalidInput(f"The operator `in` takes a list of at most {_MAX_CHOICES:,} values.")
    return note_fields.c.value.in_([_value(choice) for choice in choices])


def _bound(name: str, operand: Any) -> ColumnElement[bool]:
    if isinstance(operand, str):
        return and_(note_fields.c.value >= b"s", _BOUNDS[name](note_fields.c.value, _value(operand)))
    if (number := _number(operand)) is None:
        raise InvalidInput(f"The operator `{name}` takes a number or a string.")
    return and_(_BOUNDS[name](note_fields.c.number, number))


def _value(value: Any) -> bytes:
    """Equal for equal JSON values. Strings keep their order, and sort after everything else."""
    if isinstance(value, dict | list):
        raise InvalidInput('A metadata filter compares strings, numbers and booleans; for a choice, use {"in": [...]}.')
    if isinstance(value, str):
        return _indexed(f"s{value}")
    return _indexed(f"={int(value) if isinstance(value, float) and value.is_integer() else value}")


def _number(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) < 1e308 else None


def _indexed(text: str) -> bytes:
    encoded = text.encode(errors="surrogatepass")
    return encoded if len(encoded) <= _INDEXED_BYTES else encoded[:_INDEXED_BYTES] + hashlib.sha256(encoded).digest()
