"""OpenAI's Responses."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, ClassVar

from tercet.errors import InvalidInput
from tercet_server.formats import media, tools
from tercet_server.formats.attachments import Attachment
from tercet_server.formats.base import MessageFormat, Slot, Unwrapped
from tercet_server.formats.chat import EXPLICIT_BREAKPOINT
from tercet_server.formats.fields import (
    MARK,
    blocks_of,
    envelope,
    field,
    json_text,
    role_of,
    types_in,
    unknown,
    with_extra_tokens,
    without,
    without_blank_text,
    without_broken_calls,
)
from tercet_server.formats.parts import Json, Kind, Part, Role
from tercet_server.formats.tools import Toolset

_ARGUMENTS = {"function_call": "arguments", "custom_tool_call": "input"}
_KNOWN = ("type", "role", "content", "id", "status", "phase")
# Items that are no part of a reply, and so stay or go on their own.
_CLIENT_ITEMS = {
    **dict.fromkeys(("additional_tools", "configuration_update", "compaction", "compaction_trigger"), Role.SYSTEM),
    "agent_message": Role.USER,
}
_CLIENT_CALLS = ("computer_call", "shell_call", "local_shell_call", "apply_patch_call", "tool_search_call")
_NO_ID = "__fake_id__"  # the Agents SDK gives it to every item from a model that is not behind Responses
_OWN_TYPES = {"function_call", "function_call_output", "reasoning", "input_text", "output_text", "input_image"}


class Responses(MessageFormat):
    messages_key = "input"
    system_key = "instructions"
    _valid_id = re.compile(r".{1,64}|.{1,60}__thought__.+")  # the second is litellm's, with Gemini's signature
    _text_type = "input_text"
    _own_media: ClassVar[Mapping[str, str]] = {"input_image": "type", "input_file": "type", "input_audio": "type"}

    @classmethod
    def recognises(cls, request: Json, messages: Sequence[Json]) -> bool:
        whole_replies = any("output" in message for message in messages)
        return "input" in request or whole_replies or not _OWN_TYPES.isdisjoint(types_in(messages))

    def unwrap(self, element: Json) -> Unwrapped:
        if element.get("object") != "response" and not (
            isinstance(element.get("output"), list) and "type" not in element
        ):
            return Unwrapped([element])
        cut_off = field(element, "incomplete_details", dict, {}).get("reason") == "max_output_tokens"
        output = field(element, "output", list)
        calls = {kind for kind in types_in([item for item in output if isinstance(item, dict)]) if "_call" in kind}
        ran_tools = calls.difference(_ARGUMENTS, _CLIENT_CALLS)  # then the usage adds up several passes
        return Unwrapped(output, 0 if ran_tools else self.context_tokens(element.get("usage")), cut_off)

    def decode(self, message: Json) -> list[Part]:
        parts = self._item(without(message, MARK), field(message, "type", str, "message"))
        id = field(message, "id", str, "").removeprefix(_NO_ID)
        return [replace(part, joins=part.role is Role.ASSISTANT, item_id=id) for part in parts]

    def _item(self, item: Json, kind: str) -> list[Part]:
        if kind == "message":
            return self._message(item)
        if kind in _ARGUMENTS:
            name, arguments = field(item, "name", str), field(item, _ARGUMENTS[kind], str)
            call_id, loads = field(item, "call_id", str), tools.requested(name, arguments)
            call = Part(Kind.CALL, Role.ASSISTANT, arguments, name, call_id, raw=item, loads=loads)
            return [] if item.get("status") == "incomplete" else [call]
        if kind.removesuffix("_output") in _ARGUMENTS:
            blocks = self._result_blocks(item.get("output"))
            if blocks != blocks_of(item.get("output"), "input_text"):
                item = item | {"output": blocks}
            inner = [self._block(block, Role.TOOL) for block in blocks]
            text, pictures = "\n".join(p.text for p in inner if p.text), tuple(m for p in inner for m in p.media)
            call_id = field(item, "call_id", str)
            return [
                Part(Kind.RESULT, Role.TOOL, text, call_id=call_id, media=pictures, raw=item, surcharge=4 * len(inner))
            ]
        if kind == "reasoning":
            text = json_text([item.get("summary") or [], item.get("content") or []])
            sealed = field(item, "encrypted_content", str, "")
            return [Part(Kind.REASONING, Role.ASSISTANT, text, raw=item, surcharge=len(sealed) // 5)]
        if kind in _CLIENT_ITEMS:
            text, sealed = json_text(without(item, "encrypted_content")), field(item, "encrypted_content", str, "")
            return [Part(Kind.OTHER, _CLIENT_ITEMS[kind], text, raw=item, surcharge=16 + len(sealed) // 5)]
        return [self._hosted(item, kind)]

    def _hosted(self, item: Json, kind: str) -> Part:
        """An item that Tercet cannot reword or answer. One with an id also depends on the reasoning before it."""
        output, call_id = item.get("output"), field(item, "call_id", str, "")
        part = replace(unknown(item, Role.ASSISTANT), call_id=call_id, follows_reasoning="id" in item)
        if isinstance(output, dict) and isinstance(output.get("image_url"), str):  # a screenshot
            block = {"type": "input_image", "image_url": output["image_url"], "detail": "auto"}
            part = replace(part, text=json_text(without(item, "output")), media=self._block(block, Role.TOOL).media)
        if kind == "image_generation_call" and (data := field(item, "result", str, "")):
            picture = self.media_block(Attachment("image", f"image/{item.get('output_format') or 'png'}", data)) or {}
            part = replace(part, text=json_text(without(item, "result")), media=self._block(picture, Role.TOOL).media)
        if call_id and kind in _CLIENT_CALLS:
            return replace(part, kind=Kind.HOSTED_CALL, name=kind)
        return replace(part, kind=Kind.HOSTED_RESULT) if call_id and kind.endswith("_output") else part

    def _message(self, item: Json) -> list[Part]:
        role = role_of(item)
        if role is None or role is Role.TOOL or item.get("tool_calls"):
            raise InvalidInput("`role` must be system, developer, user or assistant, with calls as items of their own")
        if "content" not in item:
            raise InvalidInput("`content` is missing")
        parts = [self._block(self._adopted(block), role) for block in blocks_of(item["content"], _text_type(role))]
        return with_extra_tokens(without_blank_text(parts), item, *_KNOWN)

    def _block(self, block: Json, role: Role) -> Part:
        if block["type"] in ("input_text", "output_text", "text"):
            return Part(Kind.TEXT, role, field(block, "text", str), raw=block)
        if block["type"] == "input_image":
            item = media.image(block, field(block, "image_url", str, ""), block.get("detail"), self.rules)
        elif block["type"] == "input_file":
            item = media.document(block, field(block, "file_data", str, ""), self.rules, self.model.window)
        else:
            return unknown(block, role)
        return Part(Kind.MEDIA, role, media=(item,), raw=block)

    def encode(self, parts: Sequence[Part], *, breakpoint: bool = False) -> list[Json]:
        parts = without_broken_calls(parts)
        custom = {part.call_id for part in parts if part.kind is Kind.CALL and part.raw["type"] == "custom_tool_call"}
        # A call and a result are items of their own, even where one message of another format held several.
        alone = (Kind.CALL, Kind.RESULT)
        runs = [list(run) for _, run in groupby(parts, lambda part: id(part) if part.kind in alone else part.origin)]
        items: list[Json] = []
        reasoned = False
        for run, following in zip(runs, [*runs[1:], None], strict=True):
            first = run[0]
            if first.kind is Kind.REASONING:
                # Reasoning is refused without the item that followed it.
                reasoned = bool(following and following[0].role is Role.ASSISTANT)
                if reasoned:
                    items.append(first.raw)
                else:
                    while items and items[-1].get("type") == "reasoning":
                        items.pop()
            elif first.kind is Kind.RESULT:
                items.append(_output(first, first.call_id in custom))
            elif first.kind is Kind.CALL:
                call = _without_id(without(first.raw, "parsed_arguments"), keep=reasoned)
                call["name"] = tools.sent_name(first.name, self.rules.max_tool_name)
                items.append(call | {"call_id": first.call_id, _ARGUMENTS[call["type"]]: first.text})
            elif first.raw is not None and first.origin and first.origin.raw.get("type", "message") != "message":
                items.append(first.raw)
            else:
                marked = breakpoint and self.rules.cache_markers == "gpt"
                items.append(_without_id(_message(run, marked), keep=reasoned))
        return items

    def encode_system(self, text: str, prompt: Sequence[Part]) -> tuple[Slot, list[Any]]:
        return Slot.SYSTEM, [text]

    def toolset(self, given: Sequence[Any], loaded: Collection[str]) -> Toolset:
        defined = tools.in_order(given, _declare, "parameters", self.rules.max_tool_name)
        if not self.rules.searches_tools:
            defined = tools.by_name_only(defined, loaded, _declare)
        elif any(map(tools.is_deferred, defined)) and all(tool.get("type") != "tool_search" for tool in defined):
            defined.append({"type": "tool_search"})
        # A loaded schema arrives as an item, and is counted there.
        read = [without(tool, "parameters") if tools.is_deferred(tool) else tool for tool in defined]
        return tools.billed(defined, read, 12)

    def options(self, max_output: int, cache_key: str, container: str = "") -> Json:
        cache = self.rules.takes_cache_key and cache_key
        return {"model": self.model.name, "max_output_tokens": max_output, "prompt_cache_key": cache}

    def call_block(self, id: str, name: str, arguments: str) -> Json:
        return {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}

    def media_block(self, attachment: Attachment) -> Json | None:
        if attachment.kind == "image":
            return {"type": "input_image", "image_url": attachment.url, "detail": "auto"}
        if attachment.kind == "sound":
            return None
        inline = {"filename": attachment.name, "file_data": attachment.url}
        return {"type": "input_file", **(inline if attachment.data else {"file_url": attachment.url})}


def _declare(name: str, description: str, schema: Any, strict: bool) -> Json:
    return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": strict}


def _without_id(item: Json, keep: bool) -> Json:
    """An item that has its id is refused without the reasoning that came before it."""
    return item if keep or item.get("id") == _NO_ID else without(item, "id")


def _text_type(role: Role) -> str:
    return "output_text" if role is Role.ASSISTANT else "input_text"


def _message(parts: Sequence[Part], marked: bool) -> Json:
    role, message = parts[0].role, envelope(parts, *_KNOWN)
    if message.get("type", "message") != "message" or not message:
        message = {"role": role}
    blocks = [
        without(part.raw or {}, "parsed") | {"type": _text_type(role), "text": part.text}
        if part.kind is Kind.TEXT
        else part.raw
        for part in parts
    ]
    if marked and parts[-1].kind is Kind.TEXT:
        blocks[-1] |= EXPLICIT_BREAKPOINT
    elif [part.kind for part in parts] == [Kind.TEXT] and not isinstance(message.get("content"), list):
        return message | {"content": parts[0].text}
    return message | {"content": blocks}


def _output(part: Part, custom: bool) -> Json:
    item = without(part.raw or {}, "id") | {"type": "custom_tool_call_output" if custom else "function_call_output"}
    if part.whole or item.get("output") is None:
        pictures = [picture.raw for picture in part.media]
        item["output"] = [{"type": "input_text", "text": part.text}, *pictures] if pictures else part.text
    return item | {"call_id": part.call_id}
