"""Anthropic's Messages."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet_server.formats import media, tools
from tercet_server.formats.attachments import PDF, Attachment
from tercet_server.formats.base import Edge, MessageFormat, Neighbour, Slot, Unwrapped
from tercet_server.formats.fields import (
    as_instruction,
    blocks_of,
    envelope,
    extra_tokens,
    field,
    json_text,
    role_of,
    types_in,
    unknown,
    with_extra_tokens,
    without,
    without_blank_text,
)
from tercet_server.formats.model_table import Model
from tercet_server.formats.parts import Json, Kind, Part, Role
from tercet_server.formats.tools import Toolset

_STILL_RUNNING = "[The call is still running. Its later results follow as messages.]"
_SEARCH = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
_SEARCH_NAMES = ("tool_search_tool", "ToolSearch")  # the provider's own, and Claude Code's
_HIDDEN_TOOL_PROMPT = 450  # tokens before the model's factor; about 800 after it
_MANY_IMAGES, _SIDE_OF_MANY = 20, 2000
_OWN_TYPES = {"tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use", "image", "document"}


class Anthropic(MessageFormat):
    system_key = "system"
    resumes_hosted_calls = True
    needs_output_limit = True
    _usual_family = "claude"
    _own_media: ClassVar[Mapping[str, str]] = {"image": "source", "document": "source"}
    _valid_id = re.compile(r"[a-zA-Z0-9_-]{1,200}")
    _max_bytes = 31_000_000

    def __init__(self, model: Model, template: str = "auto") -> None:
        super().__init__(model)
        self._max_images = 600 if model.window >= 1_000_000 else 100

    @classmethod
    def recognises(cls, request: Json, messages: Sequence[Json]) -> bool:
        whole_replies = any("stop_reason" in message for message in messages)
        return "system" in request or whole_replies or not _OWN_TYPES.isdisjoint(types_in(messages))

    def unwrap(self, element: Json) -> Unwrapped:
        if "stop_reason" not in element and "usage" not in element:
            return Unwrapped([element])
        stop, message = element.get("stop_reason"), {"role": "assistant", "content": element.get("content")}
        types = types_in([message])
        # A stream that broke has no stop reason, and its last call may lack some of its input.
        broken = element.get("stop_reason", "") is None and "tool_use" in types
        cut_off = broken or stop in ("max_tokens", "model_context_window_exceeded")
        ran_tools = any(kind.endswith(("_tool_use", "_tool_result")) for kind in types)
        usage = 0 if ran_tools else self.context_tokens(element.get("usage"))
        container = field(element, "container", dict, {})
        id, expires = field(container, "id", str, "")[:200], field(container, "expires_at", str, "")[:40]
        return Unwrapped([message], usage, cut_off, stop == "pause_turn", id, expires)

    def decode(self, message: Json) -> list[Part]:
        role = role_of(message)
        if role is None or role is Role.TOOL or message.get("tool_calls"):
            raise InvalidInput("`role` must be system, user or assistant, with calls and results as content blocks")
        if "content" not in message:
            raise InvalidInput("`content` is missing")
        parts = [self._block(self._adopted(block), role) for block in blocks_of(message["content"])]
        parts = with_extra_tokens(without_blank_text(parts), message, "role", "content")
        return sorted(parts, key=lambda part: part.kind is not Kind.RESULT)

    def _block(self, block: Json, role: Role) -> Part:
        kind, replying = block["type"], role is Role.ASSISTANT
        if (kind in ("tool_use", "thinking", "redacted_thinking") and not replying) or (
            kind == "tool_result" and role is not Role.USER
        ):
            raise InvalidInput(f"a `{kind}` block cannot stand in a message with the role {role}")
        if kind == "text":
            block = block if replying else without(block, "citations")
            return Part(
                Kind.TEXT, role, field(block, "text", str), raw=block, surcharge=extra_tokens(block, "type", "text")
            )
        if kind in ("thinking", "redacted_thinking"):
            # The text may be only a summary. The signature holds all that is billed.
            text, sealed = field(block, "thinking", str, ""), str(block.get("signature") or block.get("data"))
            return Part(Kind.REASONING, role, text, raw=block, surcharge=max(0, len(sealed) // 5 - len(text) // 4))
        if kind == "tool_use":
            arguments = json_text(field(block, "input", dict))
            name, id, called_by = field(block, "name", str), field(block, "id", str), _calling_code(block)
            return Part(Kind.CALL, role, arguments, name, id, raw=block, called_by=called_by)
        if kind == "tool_result":
            return self._result(block)
        if replying and kind.endswith("_tool_use"):
            return Part(
                Kind.HOSTED_CALL, role, json_text(block), field(block, "name", str), field(block, "id", str), raw=block
            )
        if replying and kind.endswith("_tool_result"):
            call_id = field(block, "tool_use_id", str)
            return Part(
                Kind.HOSTED_RESULT, role, json_text(block), call_id=call_id, raw=block, loads=_references(block)
            )
        if kind in ("image", "document"):
            return self._media(block, role)
        return unknown(block, role)

    def _media(self, block: Json, role: Role) -> Part:
        source = field(block, "source", dict)
        if role is Role.ASSISTANT:  # the API takes none from the assistant
            return Part(Kind.TEXT, role, f"[A {block['type']} stood here.]")
        if source.get("type") in ("text", "content"):
            return unknown(block, role)
        data = field(source, "data", str, "")
        if block["type"] == "image":
            return Part(Kind.MEDIA, role, media=(media.image(block, data, None, self.rules),), raw=block)
        return Part(Kind.MEDIA, role, media=(media.document(block, data, self.rules, self.model.window),), raw=block)

    def _result(self, block: Json) -> Part:
        blocks = self._result_blocks(block.get("content"))
        if block.get("status") == "running":  # A call that stays open could never leave the context, so it is closed.
            block, blocks = without(block, "status"), [*blocks, {"type": "text", "text": _STILL_RUNNING}]
        inner = [self._block(item, Role.TOOL) for item in blocks]
        inner = without_blank_text(inner)
        if not inner:
            block = without(block, "content") | ({"content": "(no output)"} if block.get("is_error") else {})
        elif [part.raw for part in inner] != blocks_of(block.get("content")) or isinstance(block["content"], list):
            block = block | {"content": [part.raw for part in inner]}
        return Part(
            Kind.RESULT,
            Role.TOOL,
            "\n".join(part.text for part in inner if part.text),
            call_id=field(block, "tool_use_id", str),
            media=tuple(item for part in inner for item in part.media),
            raw=block,
            surcharge=4 * len(inner),
            failed=bool(block.get("is_error")) or block.get("status") == "failed",
            loads=_references(block),
        )

    def encode(self, parts: Sequence[Part], *, breakpoint: bool = False) -> list[Json]:
        replied = [part for part in parts if part.role is Role.ASSISTANT]
        while replied and replied[-1].kind is Kind.REASONING:  # left by a reply that was cut off
            replied.pop()
        sides = ((Role.ASSISTANT, replied), (Role.USER, [part for part in parts if part.role is not Role.ASSISTANT]))
        return [self._message(role, side, breakpoint) for role, side in sides if side]

    def _message(self, role: Role, parts: Sequence[Part], breakpoint: bool) -> Json:
        message = envelope(parts, "role", "content") | {"role": role}
        blocks = [_encoded(part, self.rules.max_tool_name) for part in parts]
        if breakpoint:
            blocks[-1] = blocks[-1] | {"cache_control": self._claude_marker}
        elif isinstance(message.get("content"), str) and [part.kind for part in parts] == [Kind.TEXT]:
            return message | {"content": blocks[0]["text"]}
        return message | {"content": blocks}

    def encode_system(self, text: str, prompt: Sequence[Part]) -> tuple[Slot, list[Any]]:
        return Slot.SYSTEM, [[{"type": "text", "text": text, "cache_control": self._claude_marker}]]

    def build_request(self, options: Json, slots: Sequence[tuple[Slot, bytes]], messages: bytes) -> bytes:
        """System blocks among the caller's parameters go before Tercet's own."""
        body = dict(slots).get(Slot.SYSTEM)
        if body and "system" in options:
            own = json.loads(body)  # An erased system text is a string.
            joined = jsontext.dump(options["system"] + (blocks_of(own) if isinstance(own, str) else own))
            options, slots = without(options, "system"), list((dict(slots) | {Slot.SYSTEM: joined}).items())
        return super().build_request(options, slots, messages)

    def system_texts(self, value: Any) -> list[str]:
        return [block["text"] for block in blocks_of(value)]

    def bridge(self, before: Neighbour, after: Neighbour) -> Role | None:
        starts_wrong = before in (Edge.START, Edge.PROMPT) and after in (Role.ASSISTANT, Edge.END)
        return Role.USER if starts_wrong or (before, after) == (Role.ASSISTANT, Edge.END) else None

    def accepts(self, image_sides: Sequence[int], size_bytes: int) -> bool:
        small_enough = len(image_sides) <= _MANY_IMAGES or max(image_sides) <= _SIDE_OF_MANY
        return small_enough and super().accepts(image_sides, size_bytes)

    def toolset(self, given: Sequence[Any], loaded: Collection[str]) -> Toolset:
        defined = tools.in_order(given, _declare, "input_schema", self.rules.max_tool_name)
        searchable = any(tools.name_of(tool).startswith(_SEARCH_NAMES) for tool in defined)
        if any(map(tools.is_deferred, defined)) and not searchable:
            defined.append(_SEARCH)
        read = [tool for tool in defined if not tools.is_deferred(tool) or tools.name_of(tool) in loaded]
        return tools.billed(defined, read, _HIDDEN_TOOL_PROMPT)

    def options(self, max_output: int, cache_key: str, container: str = "") -> Json:
        # At the top level the marker stands for the last block, so no message has to change as it moves on.
        marker = self.rules.takes_top_level_marker and self._claude_marker
        return {
            "model": self.model.name,
            "max_tokens": max_output or 4096,
            "container": container,
            "cache_control": marker,
        }

    def closing_marker(self) -> Json | None:
        return None if self.rules.takes_top_level_marker else {"marker": self._claude_marker}

    def uses_container(self, given: Sequence[Json]) -> bool:
        return any(str(tool.get("type")).startswith("code_execution") for tool in given)

    def call_block(self, id: str, name: str, arguments: str) -> Json:
        return {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}

    def media_block(self, attachment: Attachment) -> Json | None:
        if attachment.kind != "image" and attachment.media_type != PDF:
            return None
        inline = {"type": "base64", "media_type": attachment.media_type, "data": attachment.data}
        return {
            "type": attachment.kind,
            "source": inline if attachment.data else {"type": "url", "url": attachment.url},
        }


def _declare(name: str, description: str, schema: Any, strict: bool) -> Json:
    return {"name": name, "description": description, "input_schema": schema, **({"strict": True} if strict else {})}


def _calling_code(call: Json) -> str:
    return field(field(call, "caller", dict, {}), "tool_id", str, "")


def _references(block: Json) -> tuple[str, ...]:
    content = block.get("content")
    found = content.get("tool_references") if isinstance(content, dict) else content
    listed = found if isinstance(found, list) else []
    return tuple(str(item["tool_name"]) for item in listed if isinstance(item, dict) and "tool_name" in item)


def _encoded(part: Part, longest_name: int) -> Json:
    raw: Json = part.raw or {}
    if part.kind is Kind.TEXT:
        # The SDK's parsing helpers add `parsed_output`, which the API refuses.
        return {"type": "text", **({} if part.whole else without(raw, "parsed_output")), "text": as_instruction(part)}
    if part.kind is Kind.CALL:
        if _calling_code(raw) != part.called_by:  # the code that made the call is no longer shown as a call
            raw = without(raw, "caller")
        names = {"id": part.call_id, "name": tools.sent_name(part.name, longest_name)}
        return raw | names | ({"input": json.loads(part.text)} if part.whole else {})
    if part.kind is Kind.RESULT:
        block = {"type": "tool_result", **raw, "tool_use_id": part.call_id}
        if raw and not part.whole:
            return block
        content = [*blocks_of(part.text), *(item.raw for item in part.media)] if part.media else part.text
        return block | {"content": content} | ({"is_error": True} if part.failed and not raw else {})
    return raw
