"""OpenAI's Chat Completions, and the providers and chat templates that speak it."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from tercet.errors import InvalidInput
from tercet_server.formats import media, tools
from tercet_server.formats.base import Edge, MessageFormat, Neighbour, Slot, Unwrapped
from tercet_server.formats.fields import (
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
)
from tercet_server.formats.model_table import Model
from tercet_server.formats.parts import Json, Kind, Part, Role
from tercet_server.formats.tools import Toolset

_KNOWN = ("role", "content", "tool_calls", "tool_call_id", "reasoning_content")
_MISTRAL = ("mistral", "mixtral", "codestral", "devstral", "magistral", "ministral", "pixtral")
_GEMINI_SIGNED = re.compile(r"gemini-[3-9]")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
EXPLICIT_BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


class Chat(MessageFormat):
    def __init__(self, model: Model, template: str = "auto") -> None:
        super().__init__(model)
        if template not in ("free", "alternating", "no_system"):
            strict = model.is_one_of("qwen", "gemma", "llama-2", "llama2", *_MISTRAL)
            template = "no_system" if model.is_one_of("gemma-2", "gemma2") else "alternating" if strict else "free"
        self._template = template
        # DeepSeek refuses a reply without its reasoning, and most others ignore it. Claude's rules are its own.
        self.needs_reasoning = not model.claude
        self.binds_reasoning = (model.claude or (0, 0)) >= (5, 1)
        self._marks_cache = model.takes_gpt_cache_marks
        if model.is_one_of(*_MISTRAL):
            self._valid_id = re.compile(r"[a-zA-Z0-9]{9}")

    @classmethod
    def recognises(cls, request: Json, messages: Sequence[Json]) -> bool:
        return any(m.get("role") == "tool" or m.get("tool_calls") or "choices" in m for m in messages)

    def unwrap(self, element: Json) -> Unwrapped:
        if "choices" not in element:
            return Unwrapped([element])
        choice = next(iter(field(element, "choices", list)), None)
        message = field(choice, "message", dict)
        cut_off = field(choice, "finish_reason", str, "") == "length"
        return Unwrapped([message], self.input_tokens(element.get("usage")), cut_off)

    def decode(self, message: Json) -> list[Part]:
        role = role_of(message)
        if role is None:
            raise InvalidInput("`role` must be system, developer, user, assistant or tool")
        if role is not Role.ASSISTANT and "content" not in message:
            raise InvalidInput("`content` is missing")
        parts = [self._block(block, role) for block in blocks_of(message.get("content"))]
        if role is Role.TOOL:
            text = "\n".join(part.text for part in parts if part.text)
            pictures = tuple(item for part in parts for item in part.media)
            call_id, surcharge = field(message, "tool_call_id", str), 4 * len(parts) + 20 * bool(pictures)
            parts = [Part(Kind.RESULT, role, text, call_id=call_id, media=pictures, surcharge=surcharge)]
        else:
            parts = without_blank_text(parts)
        if role is Role.ASSISTANT:
            if not parts and (refusal := field(message, "refusal", str, "")):
                parts.append(Part(Kind.TEXT, role, refusal))
            parts += [_call(call) for call in field(message, "tool_calls", list, [])]
            if parts and (reasoning := field(message, "reasoning_content", str, "")):
                parts.insert(0, Part(Kind.REASONING, role, reasoning))
        return with_extra_tokens(parts, message, *_KNOWN)

    def speaker(self, message: Json) -> str:
        name = message.get("name")
        return name if isinstance(name, str) and message.get("role") != "tool" else ""

    def _block(self, block: Json, role: Role) -> Part:
        match block["type"]:
            case "text":
                return Part(Kind.TEXT, role, field(block, "text", str), raw=block)
            case "image_url":
                source = field(block, "image_url", dict)
                item = media.image(block, field(source, "url", str), source.get("detail"), self.model, claude=False)
            case "file":
                item = media.document(block, field(field(block, "file", dict), "file_data", str, ""), self.model)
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
        role, free = parts[0].role, self._template == "free"
        message = envelope(parts, *_KNOWN, "name") or {"role": role}
        if role is Role.SYSTEM and not free:
            message["role"] = "user"
        blocks = [
            part.raw
            if part.kind is not Kind.TEXT
            else {**(part.raw or {"type": "text"}), "text": part.text if free else as_instruction(part)}
            for part in parts
            if part.kind not in (Kind.CALL, Kind.REASONING)
        ]
        if breakpoint and self._marks_cache and blocks[-1]["type"] == "text":
            message["content"] = [*blocks[:-1], blocks[-1] | EXPLICIT_BREAKPOINT]
        elif len(blocks) == 1 and blocks[0]["type"] == "text" and not isinstance(message.get("content"), list):
            message["content"] = blocks[0]["text"]
        elif blocks or message.get("content") not in (None, ""):
            message["content"] = blocks or None
        if calls := [_encoded_call(part) for part in parts if part.kind is Kind.CALL]:
            if _GEMINI_SIGNED.search(self.model.name) and "extra_content" not in calls[0]:
                calls[0]["extra_content"] = _UNSIGNED
            message["tool_calls"] = calls
        else:
            message.pop("tool_calls", None)
        if parts[0].kind is Kind.REASONING:
            message["reasoning_content"] = parts[0].text
        elif role is Role.ASSISTANT and self.model.is_one_of("deepseek"):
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
        content = [{"type": "text", "text": text, **EXPLICIT_BREAKPOINT}] if self._marks_cache else text
        return Slot.MESSAGES, [{"role": role, "content": content}]

    def bridge(self, before: Neighbour, after: Neighbour) -> Role | None:
        if self._template == "free":
            return super().bridge(before, after)
        # These templates show a late system text as the user's, and one of them the system prompt too.
        prompt = Role.USER if self._template == "no_system" else Edge.START
        spoke = prompt if before is Edge.PROMPT else Role.USER if before is Role.SYSTEM else before
        if after in (Role.USER, Role.SYSTEM):
            return Role.ASSISTANT if spoke in (Role.USER, Role.TOOL) else None
        return Role.USER if spoke in (Edge.START, Role.ASSISTANT) else None

    def toolset(self, given: Sequence[Any], loaded: Collection[str]) -> Toolset:
        shown = tools.by_name_only(tools.in_order(given, _declare, "function"), loaded, _declare)
        return tools.billed(shown, shown, 12)

    def options(self, max_output: int, cache_key: str) -> Json:
        key = "max_completion_tokens" if self.model.gpt else "max_tokens"
        return {"model": self.model.name, key: max_output, "prompt_cache_key": self.model.gpt and cache_key}


def _declare(name: str, description: str, schema: Any) -> Json:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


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


def _encoded_call(part: Part) -> Json:
    outer, inner = _keys(part.raw)
    # The OpenAI SDK's parsing helpers add a copy of the arguments, which the API refuses.
    function = without(part.raw[outer], "parsed_arguments") | {inner: part.text}
    return {**part.raw, "id": part.call_id, "type": outer, outer: function}


def _result(part: Part) -> Json:
    message = envelope([part], *_KNOWN, "name") | {"role": "tool", "tool_call_id": part.call_id}
    given = message.get("content")
    as_given = isinstance(given, list) and given and not part.whole and all(block["type"] == "text" for block in given)
    return message | {"content": blocks_of(given) if as_given else part.text}
