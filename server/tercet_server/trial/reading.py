"""Reads a saved conversation: JSON or JSON Lines, in any provider's format, or the log of Claude Code or Codex."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tercet.errors import InvalidInput
from tercet_server.formats import recognise
from tercet_server.formats.parts import Json

_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined may each have had a BOM
_LISTS = ("messages", "input", "history")
_CODEX_LINES = ("session_meta", "response_item")
_SHAPES = 'Give a list of messages, an object with "messages", one message a line, or a log of Claude Code or Codex.'


@dataclass(frozen=True)
class Conversation:
    format: str
    messages: list[Any]
    tools: list[Any]


def read(data: bytes, format: str | None = None, pick: int | None = None) -> Conversation:
    """`pick` chooses, from 1, among several conversations."""
    try:
        values = list(_values(data.decode(json.detect_encoding(data))))
    except UnicodeDecodeError as error:
        raise InvalidInput(f"The file is not Unicode text (byte {error.start:,}); save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InvalidInput(f"The file is not JSON or JSON Lines at {place}: {error.msg}.") from None
    except RecursionError, ValueError:
        raise InvalidInput("The file's JSON is nested too deeply, or holds a number that is too long.") from None
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    holder = _chosen(values, pick)
    messages = _messages_in(holder)
    if not messages:
        raise InvalidInput(f"The file holds no messages. {_SHAPES}")
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not message.keys() & {"role", "type", "choices", "output"}:
            raise InvalidInput(f'Entry {number} is not a message: it has no "role". {_SHAPES}')
    format = format or recognise(holder, messages)
    prompt = holder.get("system") or holder.get("instructions")
    if not isinstance(tools := holder.get("tools") or [], list):
        raise InvalidInput('"tools" must be a list.')
    return Conversation(format, [{"role": "system", "content": prompt}, *messages] if prompt else messages, tools)


def _values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(), 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        value, at = decoder.raw_decode(text, at)
        yield value


def _chosen(values: list[Any], pick: int | None) -> Json:
    holders = [{"messages": value} if isinstance(value, list) else value for value in values]
    if any(isinstance(value, dict) and {"sessionId", "message"} <= value.keys() for value in values):
        holders = [{"messages": _claude_code(values), "system": None}]
    elif any(isinstance(value, dict) and value.get("type") in _CODEX_LINES for value in values):
        holders = [_codex(values)]
    elif not holders or any(_messages_in(holder) is None for holder in holders):
        holders = [{"messages": values}]
    if (pick is None and len(holders) > 1) or (pick or 1) > len(holders):
        count = "1 conversation" if len(holders) == 1 else f"{len(holders):,} conversations"
        raise InvalidInput(f"The file holds {count}; choose with --conversation N, counting from 1.")
    chosen: Json = holders[(pick or 1) - 1]
    return chosen


def _messages_in(holder: Any) -> list[Any] | None:
    found = (holder.get(key) for key in _LISTS) if isinstance(holder, dict) else ()
    return next((messages for messages in found if isinstance(messages, list)), None)


def _claude_code(entries: list[Any]) -> list[Json]:
    """The log has a line for each block of a reply, among lines that the main agent's model never saw."""
    spoken = [e for e in entries if isinstance(e, dict) and isinstance(e.get("message"), dict)]
    spoken = [e for e in spoken if not e.get("isSidechain")] or spoken  # a subagent's own file has nothing else
    messages: list[Json] = []
    replies: dict[str, Json] = {}
    for entry in {str(entry.get("uuid") or i): entry for i, entry in enumerate(spoken)}.values():
        message = entry["message"]
        content, id = message.get("content"), str(message.get("id") or "")
        if entry.get("isCompactSummary") or entry.get("isApiErrorMessage"):
            continue
        if id in replies and isinstance(content, list):
            replies[id]["content"] += content
            continue
        messages.append({"role": message.get("role"), "content": content})
        if id and isinstance(content, list):
            replies[id] = messages[-1]
    return messages


def _codex(lines: list[Any]) -> Json:
    """The log has a line for each item that the model read or wrote, among events for the screen.

    Codex's own compactions are lines of another type, and so are left out.
    """
    records = [line for line in lines if isinstance(line, dict) and isinstance(line.get("payload"), dict)]
    meta: Json = next((line["payload"] for line in records if line.get("type") == "session_meta"), {})
    given = meta.get("base_instructions") or meta.get("instructions")
    instructions = given.get("text") if isinstance(given, dict) else given
    items, tools = [], None
    for item in (line["payload"] for line in records if line.get("type") == "response_item"):
        if item.get("type") == "additional_tools" and tools is None:
            tools = item.get("tools")
        elif item.get("type") != "ghost_snapshot":  # That is Codex's record for undoing a turn.
            items.append({key: value for key, value in item.items() if not key.startswith("internal_")})
    # Where the tools are an item, the instructions are one too.
    return {"input": items, "tools": tools, "instructions": None if tools else instructions}
