"""Reads and checks the fields of a provider's JSON. Only the formats use this."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet_server.common.delimit import delimited
from tercet_server.formats.parts import Json, Kind, Part, Role

MARK = "tercet"  # the key under which a caller marks a message
CACHE_KEYS = ("cache_control", "prompt_cache_breakpoint")  # the callers' own would exceed the providers' limit of four
MCP_ONLY = ("annotations", "meta", "_meta")  # on a text block that an MCP tool gave

_TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}


def field[T](holder: Any, key: str, kind: type[T], default: T | None = None) -> T:
    """`holder[key]`, which must be of this kind. It may be missing or null only where there is a default."""
    if not isinstance(holder, dict):
        raise InvalidInput(f"what holds `{key}` must be an object")
    value = holder.get(key)
    if value is None and default is not None:
        return default
    if not isinstance(value, kind):
        raise InvalidInput(f"`{key}` must be {_TYPE_NAMES[kind]}")
    return value


def role_of(message: Json) -> Role | None:
    given = message.get("role")
    return Role.SYSTEM if given == "developer" else next((role for role in Role if role == given), None)


def blocks_of(content: Any, text_type: str = "text") -> list[Json]:
    if content is None or isinstance(content, str):
        return [{"type": text_type, "text": content}] if content else []
    if not isinstance(content, list) or not all(
        isinstance(b, dict) and isinstance(b.get("type"), str) for b in content
    ):
        raise InvalidInput("`content` must be a string, or a list of objects that each have a `type`")
    return [without(block, *CACHE_KEYS) for block in content]


def types_in(messages: Sequence[Json]) -> set[str]:
    """The `type` of each message and of each of its blocks. The messages may be malformed."""
    blocks = [block for message in messages if isinstance(message.get("content"), list) for block in message["content"]]
    return {str(item.get("type")) for item in (*messages, *blocks) if isinstance(item, dict)}


def without(mapping: Mapping[str, Any], *keys: str) -> Json:
    return {key: value for key, value in mapping.items() if key not in keys}


def without_blank_text(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if part.kind is not Kind.TEXT or part.text.strip()]


def json_text(value: Any) -> str:
    return jsontext.dump(value).decode()


def unknown(block: Json, role: Role) -> Part:
    """A block that Tercet does not know is kept, and priced as all of its JSON."""
    return Part(Kind.OTHER, role, json_text(block), raw=block, surcharge=16)


def extra_tokens(holder: Json, *known: str) -> int:
    """A cautious price for fields that Tercet does not know."""
    return sum(len(json_text(value)) // 3 + 2 for key, value in holder.items() if value and key not in (MARK, *known))


def with_extra_tokens(parts: list[Part], message: Json, *known: str) -> list[Part]:
    """Charges the last part for the message's unknown fields."""
    if parts and (tokens := extra_tokens(message, *known)):
        return [*parts[:-1], replace(parts[-1], surcharge=parts[-1].surcharge + tokens)]
    return parts


def envelope(parts: Sequence[Part], *known: str) -> Json:
    """The fields of the message that the parts came from. Unknown ones go once it is shortened, as their price does."""
    origin = next((part.origin for part in parts if part.origin), None)
    if origin is None:
        return {}
    if any(part.whole for part in parts):
        return {key: value for key, value in origin.raw.items() if key in known}
    return without(origin.raw, MARK, *CACHE_KEYS)


def as_instruction(part: Part) -> str:
    """A late system text, for a model that takes the system role only at the start."""
    return delimited("instruction", part.text) if part.role is Role.SYSTEM else part.text


def without_broken_calls(parts: Sequence[Part]) -> list[Part]:
    """Leaves out a call with half its JSON and no result, as a broken stream leaves one. Many servers refuse it."""
    unanswered = {part.call_id for part in parts if part.kind is Kind.RESULT and not part.ref}
    calls = (part for part in parts if part.kind is Kind.CALL and part.call_id in unanswered)
    broken = {call.call_id for call in calls if _is_half_json(call.text)}
    return [part for part in parts if part.call_id not in broken or part.kind not in (Kind.CALL, Kind.RESULT)]


def _is_half_json(arguments: str) -> bool:
    try:
        json.loads(arguments)
    except ValueError, RecursionError:
        return arguments.lstrip()[:1] in ("", "{")
    return False
