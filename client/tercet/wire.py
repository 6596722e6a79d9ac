"""Converts plain records to protobuf messages and back, by field name.

A `datetime` is a Timestamp, None is an unset field, and a value `x` travels as JSON in a field named `x_json`.
"""

import dataclasses
import functools
import json
import typing
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from google.protobuf.message import Message

from tercet import jsontext
from tercet.errors import InvalidInput

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def encode[M: Message](message_type: type[M], record: object = None, /, **fields: Any) -> M:
    """Builds a message from a dataclass, from keywords, or both. A time with no zone is local time."""
    values = {**vars(record), **fields} if record else fields
    try:
        return message_type(**_arguments(message_type.DESCRIPTOR, values))
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"{_culprit(message_type, values)} has a value that cannot be sent: {error}") from error


def _culprit(message_type: type[Message], values: Mapping[str, Any]) -> str:
    for name, value in values.items():
        try:
            message_type(**_arguments(message_type.DESCRIPTOR, {name: value}))
        except TypeError, ValueError:
            return f"`{name}`"
    return "The request"


def _arguments(descriptor: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    arguments = {}
    fields = descriptor.fields_by_name
    for name, value in values.items():
        if value is None:
            continue
        if name in fields:
            kind = fields[name].message_type
            arguments[name] = _nested(kind, value) if kind else value
        elif f"{name}_json" in fields:
            arguments[f"{name}_json"] = jsontext.dump(value)
        else:
            raise TypeError(f"{descriptor.name} has no field {name!r}")
    return arguments


def _nested(descriptor: Any, value: Any) -> Any:
    if isinstance(value, datetime):
        since = value.astimezone(UTC) - _EPOCH
        return {"seconds": since.days * 86_400 + since.seconds, "nanos": since.microseconds * 1000}
    if isinstance(value, (list, tuple)):
        return [_nested(descriptor, item) for item in value]
    if dataclasses.is_dataclass(value):
        return _arguments(descriptor, vars(value))
    return value


def decode[R](record_type: type[R], message: Message) -> R:
    """Builds a dataclass from the message's fields of the same names. A field that admits None is None when unset."""
    readers = _readers(record_type, type(message))  # type: ignore[arg-type]
    return record_type(**{name: read(message) for name, read in readers})


def time(stamp: Any) -> datetime:
    try:
        return _EPOCH + timedelta(seconds=stamp.seconds, microseconds=stamp.nanos // 1000)
    except OverflowError:
        raise InvalidInput("A time must lie between the years 1 and 9999.") from None


@functools.cache
def _readers(record_type: type, message_type: type[Message]) -> list[tuple[str, Callable[[Any], Any]]]:
    hints, fields = typing.get_type_hints(record_type), message_type.DESCRIPTOR.fields_by_name
    return [(field.name, _reader(field.name, hints[field.name], fields)) for field in dataclasses.fields(record_type)]


def _reader(name: str, hint: Any, fields: Any) -> Callable[[Any], Any]:
    if name not in fields:
        return lambda message: json.loads(getattr(message, f"{name}_json") or "null")
    if type(None) not in typing.get_args(hint):
        convert = _converter(hint)
        return lambda message: convert(getattr(message, name))
    convert = _converter(typing.get_args(hint)[0])
    if fields[name].has_presence:
        return lambda message: convert(getattr(message, name)) if message.HasField(name) else None
    return lambda message: convert(getattr(message, name)) or None


def _converter(hint: Any) -> Callable[[Any], Any]:
    origin = typing.get_origin(hint)
    if hint is datetime:
        return time
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return functools.partial(decode, hint)
    if origin in (list, tuple):
        convert = _converter(typing.get_args(hint)[0])
        return lambda items: origin(map(convert, items))
    return dict if origin is dict else lambda value: value
