"""Tool definitions: checked, put in a stable order, and held back until the model asks for them."""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet_server.formats.fields import CACHE_KEYS, json_text, without
from tercet_server.formats.parts import Json

LOAD_TOOL = "tercet_load_tools"
_MAX_TOOLS = 2000

_SCHEMA_KEYS = ("function", "inputSchema", "input_schema", "parameters")
_MCP_KEYS = {"title", "execution", "outputSchema", "output_schema", "icons", "annotations", "meta", "_meta"}
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")

# Writes a function as one provider takes it, from its name, description and schema, and whether it is strict.
Declare = Callable[[str, str, Any, bool], Json]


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
        else tool.get("name") or tool.get("server_label") or tool.get("mcp_server_name") or tool.get("type")
    )
    if not isinstance(name, str) or not name or name == tool.get("type") == "function":
        raise InvalidInput("Each tool must have a name.")
    return name


def is_function(tool: Json) -> bool:
    """Whether it has a schema, with which any provider can offer it."""
    return not tool.keys().isdisjoint(_SCHEMA_KEYS)


@dataclass(frozen=True)
class Declared:
    """What a tool says about itself."""

    description: str
    read_only: bool | None  # from MCP's annotations; None if it does not say


def declarations(tools: Sequence[Json]) -> dict[str, Declared]:
    found = {}
    for tool in tools:
        source = tool["function"] if isinstance(tool.get("function"), dict) else tool
        hints = tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
        read_only = hints.get("readOnlyHint", False if hints.get("destructiveHint") else None)
        found[name_of(tool)] = Declared(str(source.get("description") or ""), read_only)
    return found


def is_deferred(tool: Json) -> bool:
    return bool(tool.get("defer_loading"))


@functools.lru_cache(maxsize=4096)
def sent_name(name: str, longest: int) -> str:
    """The name, or one that the provider takes in its place. The hash keeps `a.b` apart from `a_b`."""
    if not longest or (len(name) <= longest and not _NOT_IN_A_NAME.search(name)):
        return name
    digest = hashlib.blake2b(name.encode(errors="replace"), digest_size=2).hexdigest()
    return f"{_NOT_IN_A_NAME.sub('_', name)[: longest - 5]}_{digest}"


def renamed(tools: Sequence[Json], longest_name: int) -> dict[str, str]:
    """The caller's name for each function that is sent under another."""
    names = [name_of(tool) for tool in tools if is_function(tool)]
    return {sent: name for name in names if (sent := sent_name(name, longest_name)) != name}


def in_order(tools: Sequence[Any], declare: Declare, schema_key: str, longest_name: int) -> list[Json]:
    """Sorted by name. A function written for MCP or another provider is rewritten for this one."""
    if len(tools) > _MAX_TOOLS or not all(isinstance(tool, dict) for tool in tools):
        raise InvalidInput(f"`tools` must be a list of at most {_MAX_TOOLS:,} objects.")
    named: dict[str, Json] = {}
    for given in tools:
        tool = without(_translated(given, declare, schema_key, longest_name), *CACHE_KEYS)
        if (name := name_of(tool)) in named:
            raise InvalidInput(f"Two tools are named {name[:80]!r}; each needs a name of its own.")
        named[name] = tool
    return [named[name] for name in sorted(named)]


def _translated(tool: Json, declare: Declare, schema_key: str, longest_name: int) -> Json:
    key = next((key for key in _SCHEMA_KEYS if key in tool), None)
    if key is None:  # the provider runs it, or it takes free text
        return tool
    name = sent_name(name_of(tool), longest_name)
    function = tool["function"] if isinstance(tool.get("function"), dict) else tool
    # MCP's Python models name the schema as Anthropic does, and Gemini and LangChain as Responses does.
    looks_native = _MCP_KEYS.isdisjoint(tool) if key == "input_schema" else "type" in tool
    if key == schema_key and looks_native:
        return tool | ({"name": name} if function is tool else {"function": function | {"name": name}})
    schema = function.get("parameters") or function.get(key) or {"type": "object", "properties": {}}
    declared = declare(name, function.get("description") or "", schema, function.get("strict") is True)
    return declared | ({"defer_loading": True} if is_deferred(tool) else {})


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
    return [*shown, declare(LOAD_TOOL, "Loads more tools by name, so that you can call them.", schema, False)]


def requested(name: str, arguments: str) -> tuple[str, ...]:
    """The tools that a call asks to load."""
    if name != LOAD_TOOL:
        return ()
    try:
        names = jsontext.well_formed(json.loads(arguments)["names"])
    except ValueError, TypeError, KeyError, RecursionError:
        return ()  # the call's result tells the model what was wrong
    listed = names[:200] if isinstance(names, list) else []
    return tuple(name for name in listed if isinstance(name, str) and len(name) < 200)
