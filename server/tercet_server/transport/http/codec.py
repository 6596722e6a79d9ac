"""Protobuf's JSON mapping, with one addition: a field `x_json` that holds JSON text is also the real JSON value `x`.

A request may give either. A reply has both, so that generated clients and hand-written ones each find their own.
"""

import json
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet_server.common import checks


class JsonCodec:
    def decode(self, body: bytes, request_type: type[Message]) -> Message:
        try:
            value = checks.parse_json(body.decode() or "{}", "The request")
            if not isinstance(value, dict):
                raise InvalidInput("The request must be a JSON object.")
            _embed(value, request_type.DESCRIPTOR)
            return json_format.ParseDict(value, request_type())
        except UnicodeDecodeError:
            raise InvalidInput("The request is not UTF-8.") from None
        except json_format.ParseError as error:
            raise InvalidInput(f"The request is not a valid {request_type.DESCRIPTOR.name}: {error}") from None

    def encode(self, reply: Message) -> bytes:
        value = json_format.MessageToDict(reply, always_print_fields_with_no_presence=True)
        _expand(value, reply.DESCRIPTOR)
        return jsontext.dump(value)


def holds_json(field: Any) -> bool:
    return bool(field.name.endswith("_json"))


def real_name(field: Any) -> str:
    """The name under which a `_json` field's value is real JSON."""
    return str(field.json_name.removesuffix("Json"))


def _embed(value: dict[str, Any], descriptor: Any) -> None:
    """Turns the real JSON in a request into the text that the proto's fields hold."""
    for field in descriptor.fields:
        names = [name for name in {field.name, field.json_name} if name in value]
        if holds_json(field):
            names += [name for name in {field.name.removesuffix("_json"), real_name(field)} if name in value]
            if len(names) > 1:
                raise InvalidInput(f"Give only one of {' and '.join(sorted(names))}.")
            for name in names:
                given = value.pop(name)
                is_text = isinstance(given, str) and name in (field.name, field.json_name)
                value[field.name] = given if is_text or given is None else jsontext.dump(given).decode()
        else:
            for child in (child for name in names for child in _children(value[name], field)):
                _embed(child, field.message_type)


def _expand(value: dict[str, Any], descriptor: Any) -> None:
    for field in descriptor.fields:
        given = value.get(field.json_name)
        if holds_json(field) and given:
            value[real_name(field)] = json.loads(given)
        for child in _children(given, field):
            _expand(child, field.message_type)


def _children(value: Any, field: Any) -> list[dict[str, Any]]:
    """The messages in a field's value. A value of the wrong type has none, and protobuf then reports it."""
    if field.message_type is None or field.message_type.GetOptions().map_entry:
        return []
    return [child for child in (value if isinstance(value, list) else [value]) if isinstance(child, dict)]
