"""Two variants of the formats, in which coding agents lay out their requests. A policy's `template` chooses them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tercet_server.formats.anthropic import Anthropic
from tercet_server.formats.base import Edge, Neighbour, Slot
from tercet_server.formats.fields import MARK, json_text, without
from tercet_server.formats.parts import Json, Kind, Part, Role
from tercet_server.formats.responses import Responses


class SystemMessages(Anthropic):
    """For the Claude models that take the system role among the messages, as Claude Code sends it.

    Such a message must follow a user's turn, and must be last or be followed by the assistant's turn.
    """

    def decode(self, message: Json) -> list[Part]:
        parts = super().decode(message)
        if not parts and self.is_system(message) and (settings := without(message, "role", "content", MARK)):
            return [Part(Kind.OTHER, Role.SYSTEM, json_text(settings))]  # It has no text, and only changes a setting.
        return parts

    def encode(self, parts: Sequence[Part], *, breakpoint: bool = False) -> list[Json]:
        if any(part.role is not Role.SYSTEM for part in parts):
            return super().encode(parts, breakpoint=breakpoint)
        if blocks := [replace(part, role=Role.USER) for part in parts if part.raw or part.kind is Kind.TEXT]:
            return [message | {"role": "system"} for message in super().encode(blocks, breakpoint=breakpoint)]
        return [without(part.origin.raw, MARK) for part in parts if part.origin]

    def bridge(self, before: Neighbour, after: Neighbour) -> Role | None:
        if after is Role.SYSTEM and before in (Edge.START, Edge.PROMPT, Role.ASSISTANT):
            return Role.USER
        if before is Role.SYSTEM and after is Role.USER:
            return Role.ASSISTANT
        return super().bridge(before, after)


class InputItems(Responses):
    """Responses with the tools and the system text as the first items of `input`, as Codex sends them."""

    def encode_tools(self, definitions: list[Json]) -> tuple[Slot, Any]:
        return Slot.MESSAGES, {"type": "additional_tools", "role": "developer", "tools": definitions}

    def encode_system(self, text: str, prompt: Sequence[Part]) -> tuple[Slot, list[Any]]:
        content = [{"type": "input_text", "text": text}]
        return Slot.MESSAGES, [{"type": "message", "role": "developer", "content": content}]

    def encode(self, parts: Sequence[Part], *, breakpoint: bool = False) -> list[Json]:
        return super().encode(parts)  # Codex marks no cache breakpoints, and its backend may not take any.
