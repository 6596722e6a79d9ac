"""The OpenAPI description of the HTTP API, made from the proto's descriptors and comments."""

import importlib.metadata
import re
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from tercet_server.api.dispatch import SERVICES
from tercet_server.transport.http.codec import holds_json, real_name

Json = dict[str, Any]

_PACKAGED = Path(__file__).with_name("proto")
_PROTO_FOLDER = _PACKAGED if _PACKAGED.exists() else Path(__file__).parents[4] / "proto"  # a wheel, or a checkout
_DECLARATION = re.compile(r"(?:message|service|rpc) (\w+)|.*?(\w+) = \d+;")
_SCALARS: dict[int, Json] = {
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_BYTES: {"type": "string", "contentEncoding": "base64"},
    FieldDescriptor.TYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.TYPE_FLOAT: {"type": "number"},
    FieldDescriptor.TYPE_INT32: {"type": "integer", "format": "int32"},
    FieldDescriptor.TYPE_INT64: {"type": ["integer", "string"], "format": "int64"},  # Replies write it as a string.
    FieldDescriptor.TYPE_STRING: {"type": "string"},
}
_ERROR = {
    "type": "object",
    "properties": {"code": {"type": "string"}, "message": {"type": "string"}},
    "required": ["code", "message"],
}


def document() -> Json:
    services = [handlers.service for handlers in SERVICES]
    comments = {name: text for s in services for name, text in _comments(_PROTO_FOLDER / s.file.name).items()}
    schemas: dict[str, Json] = {"Error": _ERROR}

    def described(descriptor: Any) -> Json:
        text = comments.get(_short_name(descriptor))
        return {"description": text} if text else {}

    def message(descriptor: Any) -> Json:
        if descriptor.full_name == "google.protobuf.Timestamp":
            return {"type": "string", "format": "date-time"}
        if (name := _short_name(descriptor)) not in schemas:
            properties: Json = {}
            schemas[name] = {"type": "object", **described(descriptor), "properties": properties}
            for field in descriptor.fields:
                if holds_json(field):
                    properties[real_name(field)] = described(field)
                    properties[field.json_name] = {"type": "string", "description": f"`{real_name(field)}` as text."}
                else:
                    properties[field.json_name] = schema(field) | described(field)
        return {"$ref": f"#/components/schemas/{name}"}

    def schema(field: Any) -> Json:
        if field.message_type and field.message_type.GetOptions().map_entry:
            return {"type": "object", "additionalProperties": schema(field.message_type.fields_by_name["value"])}
        one = message(field.message_type) if field.message_type else _SCALARS[field.type]
        return {"type": "array", "items": one} if field.is_repeated else one

    def operation(rpc: Any) -> Json:
        reply_type = "application/x-ndjson" if rpc.server_streaming else "application/json"
        error = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
        return {
            "operationId": rpc.name,
            "tags": [rpc.containing_service.name],
            **described(rpc),
            "requestBody": {"required": True, "content": {"application/json": {"schema": message(rpc.input_type)}}},
            "responses": {
                "200": {"description": "The reply.", "content": {reply_type: {"schema": message(rpc.output_type)}}},
                "default": {"description": "The call was refused.", "content": error},
            },
        }

    return {
        "openapi": "3.1.0",
        "info": {"title": "Tercet", "version": importlib.metadata.version("tercet")},
        "tags": [{"name": service.name, **described(service)} for service in services],
        "paths": {f"/{s.full_name}/{rpc.name}": {"post": operation(rpc)} for s in services for rpc in s.methods},
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}],
    }


def _short_name(descriptor: Any) -> str:
    return str(descriptor.full_name.removeprefix("tercet.v1."))


def _comments(file: Path) -> dict[str, str]:
    """The comment above each declaration, by its dotted name. The generated stubs do not keep comments."""
    comments: dict[str, str] = {}
    scopes: list[str] = []
    above: list[str] = []
    for line in map(str.strip, file.read_text(encoding="utf-8").splitlines()):
        if line.startswith("//"):
            above.append(line.removeprefix("//").strip())
            continue
        name = match[1] or match[2] if (match := _DECLARATION.match(line)) else ""
        if name and above:
            comments[".".join(filter(None, [*scopes, name]))] = " ".join(above)
        if line.endswith("{"):
            scopes.append(name)  # A `oneof` has no name here, since its fields belong to the message around it.
        elif line == "}":
            scopes.pop()
        above = []
    return comments
