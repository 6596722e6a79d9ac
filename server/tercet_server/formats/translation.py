"""Carries a message's parts over to another provider's format, for a session that was forked into it."""

import json
from dataclasses import replace
from enum import StrEnum

from tercet_server.common.delimit import delimited
from tercet_server.formats.attachments import attachment_in
from tercet_server.formats.base import MessageFormat
from tercet_server.formats.fields import json_text
from tercet_server.formats.parts import Kind, Media, Part, Role


class Loss(StrEnum):
    """What could not be carried over. The value says so in the report."""

    REASONING = "reasoning is left out, as only the provider that wrote it can read it"
    HOSTED = "what the other provider's own tools did is shown as text"
    BLOCK = "a block that only the other provider knows is shown as text"
    MEDIA = "a file or sound that this provider cannot be sent is left out"
    TOOLS = "tools that only the other provider has are no longer offered"


def translated(parts: list[Part], target: MessageFormat) -> tuple[list[Part], list[Loss]]:
    """The parts keep their refs. Nothing of the old provider's JSON stays in them."""
    losses: list[Loss] = []
    kept = [new for part in parts if (new := _part(part, target, losses))]
    role = next((part.role for part in kept if part.role is not Role.TOOL), Role.TOOL)
    origin = parts[0].origin if parts else None
    if origin:
        origin = replace(origin, raw={"role": role})
    return [replace(part, origin=origin) for part in kept], losses


def _part(part: Part, target: MessageFormat, losses: list[Loss]) -> Part | None:
    if part.kind is Kind.REASONING:
        losses.append(Loss.REASONING)
        return None
    media = tuple(filter(None, (_media(item, target) for item in part.media)))
    plain = Part(part.kind, part.role, part.text, part.name, part.call_id, media, ref=part.ref, sources=part.sources)
    plain = replace(plain, joins=part.joins, failed=part.failed)
    if len(media) < len(part.media):
        losses.append(Loss.MEDIA)
        plain = replace(plain, text=f"{part.text}\n[A file or sound is not shown. It is at ref {part.ref}]".strip())
    match part.kind:
        case Kind.TEXT | Kind.RESULT:
            return plain
        case Kind.MEDIA:
            return replace(plain, raw=media[0].raw) if media else replace(plain, kind=Kind.TEXT)
        case Kind.CALL:
            arguments = _as_object(part.text)
            return replace(plain, text=arguments, raw=target.call_block(part.call_id, part.name, arguments))
    losses.append(Loss.HOSTED if part.role is Role.ASSISTANT else Loss.BLOCK)
    return replace(plain, kind=Kind.TEXT, text=delimited("tool-record", part.text), name="", call_id="", media=())


def _media(item: Media, target: MessageFormat) -> Media | None:
    """The same file, as the target sends and prices it."""
    attachment = attachment_in(item.raw)
    block = attachment and target.media_block(attachment)
    return target.decode({"role": "user", "content": [block]})[0].media[0] if block else None


def _as_object(arguments: str) -> str:
    """Some tools take free text, but only a JSON object is valid as arguments everywhere."""
    try:
        if isinstance(value := json.loads(arguments), dict):
            return json_text(value)
    except ValueError, RecursionError:
        pass
    return json_text({"input": arguments})
