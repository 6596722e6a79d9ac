"""Tool definitions: checked, put in a stable order, and held back until the model asks for them."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet_server.formats.fields import CACHE_KEYS, json_text, without
from tercet_server.formats.parts import Json

LOAD_TOOL = "tercet_load_tools"
_MAX_TOOLS = 2000

Declare = Callable[[str, str, Any], Json]  # name, description and schema, as one provider writes a function


@dataclass(frozen=True)
class Toolset:
    definitions: list[Json]  # as they are sent
    billed_text: str  # what the model reads of them
    surcharge: int
    names: frozenset[str]


def name_of(tool: Json) -> str:
    inner = tool.get("function") or tool.get("custom")
    name = (
        inner.get("name")
        if isinstance(inner, dict)
        else tool.get("name") or tool.get("server_label") or tool.get("type")
    )
    if not isinstance(name, str) or not name or name == tool.get("type") == "function":
        raise InvalidInput("Each tool must have a name.")
    return name


def is_deferred(tool: Json) -> bool:
    return bool(tool.get("defer_loading"))


def in_order(tools: Sequence[Any], declare: Declare, schema_key: str) -> list[Json]:
    """Sorted by name. A function written for MCP or another provider is rewritten for this one."""
    if len(tools) > _MAX_TOOLS or not all(isinstance(tool, dict) for tool in tools):
        raise InvalidInput(f"`tools` must be a list of at most {_MAX_TOOLS:,} objects.")
    named: dict[str, Json] = {}
    for tool in tools:
        name = name_of(tool)
        if name in named:
            raise InvalidInput(f"Two tools are named {name[:80]!r}; each needs a name of its own.")
        key = next(
            (key for key in ("function", "inputSchema", "input_schema", "parameters") if key in tool), schema_key
        )
        if key != schema_key:
            source = tool["function"] if isinstance(tool.get("function"), dict) else tool
            schema = source.get("parameters") or source.get(key) or {"type": "object", "properties": {}}
            deferral = {"defer_loading": True} if is_deferred(tool) else {}
            tool = declare(name, source.get("description") or "", schema) | deferral
        named[name] = without(tool, *CACHE_KEYS)
    return [named[name] for name in sorted(named)]


def billed(definitions: list[Json], read: Sequence[Any], once: int) -> Toolset:
    return Toolset(definitions, json_text(read), once + 8 * len(read), frozenset(map(name_of, definitions)))


def by_name_only(tools: list[Json], loaded: Collection[str], declare: Declare) -> list[Json]:
    """For a provider with no search of its own: deferred tools are names in one tool that loads them."""
    shown = [without(tool, "defer_loading") for tool in tools if not is_deferred(tool) or name_of(tool) in loaded]
    waiting = [name_of(tool) for tool in tools if is_deferred(tool) and name_of(tool) not in loaded]
    if not waiting:
        return shown
    names = {"type": "array", "items": {"type": "string", "enum": waiting}}
    schema = {"type": "object", "properties": {"names": names}, "required": ["names"]}
    return [*shown, declare(LOAD_TOOL, "Loads more tools by name, so that you can call them.", schema)]


def requested(name: str, arguments: str) -> tuple[str, ...]:
    """The tools that a call asks to load."""
    if name != LOAD_TOOL:
        return ()
    try:
        names = jsontext.well_formed(json.loads(arguments)["names"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return ()  # the call's result tells the model what was wrong
    listed = names[:200] if isinstance(names, list) else []
    return tuple(name for name in listed if isinstance(name, str) and len(name) < 200)
