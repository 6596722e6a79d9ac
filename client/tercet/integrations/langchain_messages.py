"""LangChain's messages as a Chat Completions log, and a context as LangChain's messages again."""

import copy
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.messages.tool import default_tool_parser

Json = dict[str, Any]

_FIELDS = ("type", "content", "name", "tool_calls", "tool_call_id")
_REASONING = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
_CALLS = ("tool_use", "function_call", "custom_tool_call", "tool_call", "invalid_tool_call")  # also in `tool_calls`
_MEDIA = ("image", "image_url", "audio", "input_audio", "file", "media")


class Transcript:
    """Converts each message once. One that a context shows whole goes to the model as the very same object."""

    def __init__(self) -> None:
        self.logged: list[Json] = []
        self._messages: Sequence[BaseMessage] = ()
        self._columns: dict[str, list[Any]] = {name: [] for name in _FIELDS}
        self._positions: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)
        self._results: dict[str, int] = {}
        self._answered: dict[str, int] = {}  # where the result of each hosted call is

    def follow(self, messages: Sequence[BaseMessage]) -> None:
        # Middleware edits messages in place, so each turn compares them all. By column, that loop runs in C.
        fields = list(map(vars, messages))
        columns = {name: list(map(dict.get, fields, repeat(name))) for name in _FIELDS}
        kept = min(_shared(self._columns[name], columns[name]) for name in _FIELDS)
        new = [to_logged(message) for message in messages[kept:]]
        if kept < len(self.logged):
            for dropped in self.logged[kept:]:
                self._positions[_key(dropped)].pop()
            self._results = {id: position for id, position in self._results.items() if position < kept}
            self._answered = {id: position for id, position in self._answered.items() if position < kept}
        self.logged[kept:] = new
        for name in _FIELDS:
            self._columns[name][kept:] = copy.deepcopy(columns[name][kept:])
        for position, logged in enumerate(new, kept):
            self._positions[_key(logged)].append(position)
            if logged["role"] == "tool":
                self._results[logged["tool_call_id"]] = position
            self._answered |= {
                id: position for id, block in _hosted_blocks(messages[position]) if "tool_use_id" in block
            }
        self._messages = messages

    def restore(self, shown: Sequence[Json]) -> list[BaseMessage]:
        """Of messages that read the same, a context keeps the newest."""
        restored, used = [], Counter[tuple[Any, ...]]()
        for message in map(_unmarked, reversed(shown)):
            key = _key(message)
            used[key] += 1
            positions = self._positions.get(key, ())
            whole = len(positions) >= used[key]
            restored.append(self._messages[positions[-used[key]]] if whole else self._rebuilt(message))
        return self._with_whole_pairs(restored[::-1])

    def _with_whole_pairs(self, restored: list[BaseMessage]) -> list[BaseMessage]:
        """Anthropic refuses a hosted call without its result, and the reverse. A half left alone becomes text."""
        shown = [(at, id, block) for at, message in enumerate(restored) for id, block in _hosted_blocks(message)]
        halves = Counter(id for _, id, _ in shown)
        for at, id, block in shown:
            if halves[id] == 1 and id in self._answered:
                text = {"type": "text", "text": _json(block)}
                content = [text if other is block else other for other in restored[at].content]
                restored[at] = restored[at].model_copy(update={"content": content})
        return restored

    def _rebuilt(self, message: Json) -> BaseMessage:
        """A message that Tercet wrote or shortened. Signed reasoning holds only beside its whole message."""
        role, content = message["role"], message.get("content") or ""
        if isinstance(content, list):
            content = [block["value"] if block["type"] == "non_standard" else block for block in content]
        if role == "assistant":
            calls, invalid = default_tool_parser(message.get("tool_calls", []))
            return AIMessage(content, name=message.get("name"), tool_calls=calls, invalid_tool_calls=invalid)
        if role != "tool":
            return HumanMessage(content, name=message.get("name")) if role == "user" else SystemMessage(content)
        if (position := self._results.get(message["tool_call_id"])) is not None:
            return self._messages[position].model_copy(update={"content": content})
        return ToolMessage(content, tool_call_id=message["tool_call_id"])


def _unmarked(message: Json) -> Json:
    """Without Tercet's cache marker, since each of LangChain's models takes markers in its own way."""
    content = message.get("content")
    if not isinstance(content, list) or not content or "cache_control" not in content[-1]:
        return message
    last = {key: value for key, value in content[-1].items() if key != "cache_control"}
    return message | {"content": last["text"] if len(content) == 1 and "text" in last else [*content[:-1], last]}


def ran_hosted_tools(reply: AIMessage) -> bool:
    return any(block["type"].startswith("server_tool") for block in reply.content_blocks)


def _hosted_blocks(message: BaseMessage) -> Iterator[tuple[str, Json]]:
    """The calls and results of the tools that Anthropic runs itself, each with the call's id."""
    for block in message.content if isinstance(message, AIMessage) and isinstance(message.content, list) else ():
        if isinstance(block, dict) and block.get("type", "").endswith(("_tool_use", "_tool_result")):
            yield block.get("tool_use_id") or block.get("id", ""), block


def _shared(known: list[Any], given: list[Any]) -> int:
    if known == given[: len(known)]:
        return len(known)
    return next((i for i, (old, new) in enumerate(zip(known, given, strict=False)) if old != new), len(given))


def _key(message: Json) -> tuple[Any, ...]:
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = "\n".join(block["text"] if block["type"] == "text" else json.dumps(block) for block in content)
    calls = [(call["id"], call["function"]["arguments"]) for call in message.get("tool_calls", ())]
    return message["role"], content, message.get("tool_call_id"), message.get("reasoning_content") or "", *calls


def to_logged(message: BaseMessage) -> Json:
    logged: Json = {"role": _role(message), "content": message.content}
    blocks: list[Json] = []
    if not isinstance(message.content, str):
        blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in message.content]
        logged["content"] = [_block(block) for block in blocks if block.get("type") not in (*_REASONING, *_CALLS)]
    if isinstance(message, ToolMessage):
        return logged | {"tool_call_id": message.tool_call_id}
    if message.name:
        logged["name"] = message.name
    if isinstance(message, AIMessage):
        if calls := [_call(call) for call in (*message.tool_calls, *message.invalid_tool_calls)]:
            logged["tool_calls"] = calls
        if reasoning := [block for block in blocks if block.get("type") in _REASONING]:
            logged["reasoning_content"] = _json(reasoning)
        elif isinstance(text := message.additional_kwargs.get("reasoning_content"), str):
            logged["reasoning_content"] = text
    return logged


def _role(message: BaseMessage) -> str:
    kinds = {HumanMessage: "user", AIMessage: "assistant", ToolMessage: "tool", SystemMessage: "system"}
    role = next((role for kind, role in kinds.items() if isinstance(message, kind)), None)
    return role or getattr(message, "role", "user")


def _block(block: Json) -> Json:
    if block.get("type") == "text":
        return {"type": "text", "text": block["text"]}
    source = block.get("source") if block.get("type") == "document" else None
    if isinstance(source, dict) and source.get("type") == "base64":  # Anthropic's own block
        url = f"data:{source.get('media_type')};base64,{source.get('data')}"
        return {"type": "file", "file": {"filename": block.get("title") or "document.pdf", "file_data": url}}
    if block.get("type") == "image" and isinstance(block.get("data"), str) and "mimeType" in block:  # MCP's
        return {"type": "image_url", "image_url": {"url": f"data:{block['mimeType']};base64,{block['data']}"}}
    if block.get("type") in _MEDIA:
        try:
            converted: Json = convert_to_openai_messages(HumanMessage([block]))["content"][0]
        except ValueError:  # Chat Completions has no form for it, as for a file's URL
            converted = {}
        if converted.get("type") in converted:
            return converted
    return {"type": "non_standard", "value": json.loads(_json(block))}


def _call(call: Any) -> Json:
    arguments = _json(call["args"]) if isinstance(call["args"], dict) else call["args"] or ""
    return {
        "id": call["id"] or "",
        "type": "function",
        "function": {"name": call["name"] or "", "arguments": arguments},
    }


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr)  # Bedrock's blocks hold bytes
