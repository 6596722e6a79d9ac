"""OpenAI's Chat Completions, and the providers and chat templates that speak it."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from tercet.errors import InvalidInput
from tercet_server.formats import media, tools
from tercet_server.formats.attachments import Attachment
from tercet_server.formats.base import Edge, MessageFormat, Neighbour, Slot, Unwrapped
from tercet_server.formats.fields import (
    MCP_ONLY,
    as_instruction,
    blocks_of,
    envelope,
    extra_tokens,
    field,
    role_of,
    unknown,
    with_extra_tokens,
    without,
    without_blank_text,
    without_broken_calls,
)
from tercet_server.formats.model_table import Model
from tercet_server.formats.parts import Json, Kind, Part, Role
from tercet_server.formats.tools import Toolset

_KNOWN = ("role", "content", "tool_calls", "tool_call_id", "reasoning_content")
# A reply has these, but a request may not: Groq refuses them. An audio reply goes back as its transcript.
_REPLY_ONLY = ("parsed", "annotations", "audio")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
EXPLICIT_BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


class Chat(MessageFormat):
    _own_media: ClassVar[Mapping[str, str]] = {"image_url": "image_url", "file": "file", "input_audio": "input_audio"}

    def __init__(self, model: Model, template: str = "auto") -> None:
        super().__init__(model)
        self._template = template if template in ("free", "alternating", "no_system") else self.rules.template
        self.needs_reasoning = self.rules.keeps_old_reasoning
        self._valid_id = re.compile(self.rules.call_id)
        markers = {"gpt": EXPLICIT_BREAKPOINT, "claude": {"cache_control": self._claude_marker}}
        self._breakpoint = markers.get(self.rules.cache_markers, {})

    @classmethod
    def recognises(cls, request: Json, messages: Sequence[Json]) -> bool:
        return any(m.get("role") == "tool" or m.get("tool_calls") or "choices" in m for m in messages)

    def unwrap(self, element: Json) -> Unwrapped:
        if "choices" not in element:
            return Unwrapped([element])
        choice = next(iter(field(element, "choices", list)), None)
        message = field(choice, "message", dict)
        cut_off = field(choice, "finish_reason", str, "") == "length"
        searched = bool(message.get("annotations") or message.get("executed_tools"))  # the usage covers what it read
        return Unwrapped([message], 0 if searched else self.context_tokens(element.get("usage")), cut_off)

    def decode(self, message: Json) -> list[Part]:
        role = role_of(message)
        if role is None:
            raise InvalidInput("`role` must be system, developer, user, assistant or tool")
        if role is not Role.ASSISTANT and "content" not in message:
            raise InvalidInput("`content` is missing")
        content = message.get("content")
        blocks = self._result_blocks(content) if role is Role.TOOL else map(self._adopted, blocks_of(content))
        parts = [self._block(block, role) for block in blocks]
        if role is Role.TOOL:
            text = "\n".join(part.text for part in parts if part.text)
            pictures = tuple(item for part in parts for item in part.media)
            call_id, surcharge = field(message, "tool_call_id", str), 4 * len(parts) + 20 * bool(pictures)
            parts = [Part(Kind.RESULT, role, text, call_id=call_id, media=pictures, surcharge=surcharge)]
        else:
            parts = without_blank_text(parts)
        if role is Role.ASSISTANT:
            transcript = field(field(message, "audio", dict, {}), "transcript", str, "")
            if not parts and (said := field(message, "refusal", str, "") or transcript):
                parts.append(Part(Kind.TEXT, role, said))
            parts += [_call(call) for call in field(message, "tool_calls", list, [])]
            if parts and (reasoning := field(message, "reasoning_content", str, "")):
                parts.insert(0, Part(Kind.REASONING, role, reasoning))
        return with_extra_tokens(parts, message, *_KNOWN, *_REPLY_ONLY)

    def speaker(self, message: Json) -> str:
        name = message.get("name")
        return name if isinstance(name, str) and message.get("role") != "tool" else ""

    def _block(self, block: Json, role: Role) -> Part:
        match block["type"]:
            case "text":
                return Part(Kind.TEXT, role, field(block, "text", str), raw=block)
            case "image_url":
                source = field(block, "image_url", dict)
                item = media.image(block, field(source, "url", str), source.get("detail"), self.rules)
            case "file":
                data = field(field(block, "file", dict), "file_data", str, "")
                item = media.document(block, data, self.rules, self.model.window)
            case "input_audio":
                item = media.sound(block, field(field(block, "input_audio", dict), "data", str))
            case "tool_use" | "tool_result" | "input_text" | "output_text":
                raise InvalidInput(
                    f"a `{block['type']}` block belongs to another format; open the session with format="
                )
            case _:
                return unknown(block, role)
        return Part(Kind.MEDIA, role, media=(item,), raw=block)

    def encode(self, parts: Sequence[Part], *, breakpoint: bool = False) -> list[Json]:
        parts = without_broken_calls(parts)
        spoken = [part for part in parts if part.kind is not Kind.RESULT]
        results = [part for part in parts if part.kind is Kind.RESULT]
        messages = (
            [self._message(spoken, breakpoint)] if any(part.kind is not Kind.REASONING for part in spoken) else []
        )
        messages += [_result(part) for part in results]
        # A tool message holds text only, so its media follows the results.
        if pictures := [item.raw for part in results for item in part.media]:
            label = {"type": "text", "text": "Media from the tool results above:"}
            bridge = [{"role": "assistant", "content": "Understood."}] if self._template != "free" else []
            messages += [*bridge, {"role": "user", "content": [label, *pictures]}]
        return messages

    def _message(self, parts: Sequence[Part], breakpoint: bool) -> Json:
        # A gateway moves Claude's later system messages into its system prompt, which would break the cache.
        role, free = parts[0].role, self._template == "free" and self.rules.takes_late_system
        given = without(envelope(parts, *_KNOWN, "name"), *_REPLY_ONLY) or {"role": role}
        message = {key: value for key, value in given.items() if value is not None or key == "content"}
        if role is Role.SYSTEM and not free:
            message["role"] = "user"
        blocks = [
            part.raw
            if part.kind is not Kind.TEXT
            else {**(part.raw or {"type": "text"}), "text": part.text if free else as_instruction(part)}
            for part in parts
            if part.kind not in (Kind.CALL, Kind.REASONING)
        ]
        marker = self._breakpoint if breakpoint else {}
        is_string = len(blocks) == 1 and blocks[0]["type"] == "text" and not isinstance(message.get("content"), list)
        if is_string and (not marker or self.rules.takes_message_marker):
            message |= {"content": blocks[0]["text"], **marker}
        elif marker and blocks[-1]["type"] == "text":
            message["content"] = [*blocks[:-1], blocks[-1] | marker]
        elif blocks or message.get("content") not in (None, ""):
            message["content"] = blocks or None
        if calls := [_encoded_call(part, self.rules.max_tool_name) for part in parts if part.kind is Kind.CALL]:
            if self.rules.signs_calls and "extra_content" not in calls[0] and "__thought__" not in calls[0]["id"]:
                calls[0]["extra_content"] = _UNSIGNED
            message["tool_calls"] = calls
        else:
            message.pop("tool_calls", None)
        if parts[0].kind is Kind.REASONING:
            message["reasoning_content"] = parts[0].text
        elif role is Role.ASSISTANT and self.rules.requires_reasoning:
            message["reasoning_content"] = ""
        elif message.get("reasoning_content"):
            del message["reasoning_content"]
        return message

    def results(self, parts: Sequence[Part]) -> list[Json]:
        # Media stays in its result until a context is made, so that the caller's own results may follow these.
        return [
            _result(part)
            | ({"content": [*blocks_of(part.text), *(item.raw for item in part.media)]} if part.media else {})
            for part in parts
        ]

    def encode_system(self, text: str, prompt: Sequence[Part]) -> tuple[Slot, list[Any]]:
        given = prompt[0].origin.raw["role"] if prompt and prompt[0].origin else "system"
        role = {"free": given, "alternating": "system", "no_system": "user"}[self._template]
        if self._breakpoint and not self.rules.takes_message_marker:
            return Slot.MESSAGES, [{"role": role, "content": [{"type": "text", "text": text, **self._breakpoint}]}]
        return Slot.MESSAGES, [{"role": role, "content": text, **self._breakpoint}]

    def bridge(self, before: Neighbour, after: Neighbour) -> Role | None:
        if self._template == "free":
            ends_wrong = not self.rules.takes_reply_last and (before, after) == (Role.ASSISTANT, Edge.END)
            return Role.USER if ends_wrong else super().bridge(before, after)
        # These templates show a late system text as the user's, and one of them the system prompt too.
        prompt = Role.USER if self._template == "no_system" else Edge.START
        spoke = prompt if before is Edge.PROMPT else Role.USER if before is Role.SYSTEM else before
        if after in (Role.USER, Role.SYSTEM):
            return Role.ASSISTANT if spoke in (Role.USER, Role.TOOL) else None
        return Role.USER if spoke in (Edge.START, Role.ASSISTANT) else None

    def toolset(self, given: Sequence[Any], loaded: Collection[str]) -> Toolset:
        defined = tools.in_order(given, _declare, "function", self.rules.max_tool_name)
        shown = tools.by_name_only(defined, loaded, _declare)
        most = self.rules.max_tools or len(shown)
        if len(shown) > most:
            if len(unloaded := tools.by_name_only(defined, (), _declare)) > most:
                raise InvalidInput(
                    f"{self.model.name} takes at most {most} tools, and these are {len(unloaded)}. "
                    'Mark the rarely used ones with "defer_loading": true, or leave them out.'
                )
            # The model has loaded more than fit. The others stay listed by name.
            shown = tools.by_name_only(defined, sorted(loaded)[: most - len(unloaded)], _declare)
        return tools.billed(shown, shown, 12)

    def options(self, max_output: int, cache_key: str, container: str = "") -> Json:
        cache = self.rules.takes_cache_key and cache_key
        return {"model": self.model.name, self.rules.output_key: max_output, "prompt_cache_key": cache}

    def closing_marker(self) -> Json | None:
        if self.rules.cache_markers != "claude":
            return None
        return {"marker": self._claude_marker, "beside_string": self.rules.takes_message_marker}

    def call_block(self, id: str, name: str, arguments: str) -> Json:
        return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}

    def media_block(self, attachment: Attachment) -> Json | None:
        if attachment.kind == "image":
            return {"type": "image_url", "image_url": {"url": attachment.url}}
        if not attachment.data:
            return None
        if attachment.kind == "sound":
            encoding = attachment.media_type.removeprefix("audio/").replace("mpeg", "mp3")
            return {"type": "input_audio", "input_audio": {"data": attachment.data, "format": encoding}}
        return {"type": "file", "file": {"filename": attachment.name, "file_data": attachment.url}}


def _declare(name: str, description: str, schema: Any, strict: bool) -> Json:
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function | ({"strict": True} if strict else {})}


def _keys(call: Any) -> tuple[str, str]:
    return ("custom", "input") if field(call, "type", str, "") == "custom" else ("function", "arguments")


def _call(call: Any) -> Part:
    outer, inner = _keys(call)
    function = field(call, outer, dict)
    name, arguments = field(function, "name", str), field(function, inner, str)
    surcharge, loads = extra_tokens(call, "id", "type", "index", outer), tools.requested(name, arguments)
    return Part(
        Kind.CALL, Role.ASSISTANT, arguments, name, field(call, "id", str), raw=call, surcharge=surcharge, loads=loads
    )


def _encoded_call(part: Part, longest_name: int) -> Json:
    outer, inner = _keys(part.raw)
    # The OpenAI SDK's parsing helpers add a copy of the arguments, which the API refuses.
    function = without(part.raw[outer], "parsed_arguments") | {inner: part.text}
    function["name"] = tools.sent_name(part.name, longest_name)
    return {**without(part.raw, "index"), "id": part.call_id, "type": outer, outer: function}


def _result(part: Part) -> Json:
    message = envelope([part], *_KNOWN, "name") | {"role": "tool", "tool_call_id": part.call_id}
    given = message.get("content")
    as_given = isinstance(given, list) and given and not (part.whole or part.media)
    if as_given and all(block["type"] == "text" for block in blocks_of(given)):
        return message | {"content": [without(block, *MCP_ONLY) for block in blocks_of(given)]}
    return message | {"content": part.text}
