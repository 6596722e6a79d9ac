"""POST /v1/messages."""

import re
from collections.abc import Collection, Sequence

from tercet_server.formats.endpoints.base import (
    ClientRequest,
    Endpoint,
    Event,
    NotATurn,
    StreamEditor,
    objects,
    output_limit,
)
from tercet_server.formats.fields import blocks_of, field, without
from tercet_server.formats.parts import Json

_BILLING = "x-anthropic-billing-header:"
_IDENTITY_CHARACTERS = 200


class MessagesEditor(StreamEditor):
    ping = Event.of("ping", {"type": "ping"})

    def edit(self, event: Event, data: Json) -> list[Event]:
        if data.get("type") == "message_start":
            return [event] if self._is_first else []
        if data.get("type") in ("message_delta", "message_stop"):
            return self.hold(event)
        if "index" not in data:
            return [event]
        self.has_output = True
        index = self._position(data["index"], _is_call(data.get("content_block") or {}, self._hidden))
        return [] if index is None else [event.with_data(data | {"index": index})]

    def closing(self, joined: Json) -> list[Event]:
        def closed(event: Event) -> Event:
            if not event.data or event.data.get("type") != "message_delta":
                return event
            data = event.data | {"delta": event.data.get("delta", {}) | {"stop_reason": joined.get("stop_reason")}}
            # The client saw only the first stream's opening, whose input tokens are now outdated.
            return event.with_data(data if self._is_first else data | {"usage": joined.get("usage")})

        return list(map(closed, self._closing))

    def failure(self, error: Json) -> Event:
        return Event.of("error", {"type": "error", "error": error})


class MessagesEndpoint(Endpoint):
    format, path, editor = "anthropic", re.compile(r"(^|/v1)/messages$"), MessagesEditor

    def split(self, request: Json) -> ClientRequest:
        messages, parameters = objects(request, "messages"), without(request, "messages", "system", "tools")
        if messages and _is_prefill(messages[-1]):
            raise NotATurn("it ends with the start of the model's reply")
        system = request.get("system") or []
        blocks = objects(request, "system") if isinstance(system, list) else blocks_of(system)
        leading = _checked_by_the_api(blocks)
        return ClientRequest(
            [{"role": "system", "content": blocks[len(leading) :]}] if blocks[len(leading) :] else [],
            messages,
            objects(request, "tools"),
            parameters | ({"system": leading} if leading else {}),
            output_limit(request, "max_tokens"),
            end_user=field(request, "metadata", dict, {}).get("user_id"),
            template="system_messages" if any(message.get("role") == "system" for message in messages) else "auto",
            uncounted_tokens=sum(len(block["text"]) for block in leading) // 2,
        )

    def joined(self, replies: Sequence[Json], hidden: Collection[str]) -> Json:
        content = [block for reply in replies for block in reply["content"] if not _is_call(block, hidden)]
        joined = replies[-1] | {"content": content}
        if joined.get("stop_reason") == "tool_use" and all(block.get("type") != "tool_use" for block in content):
            joined["stop_reason"] = "end_turn"
        return joined


def _is_call(block: Json, names: Collection[str]) -> bool:
    return block.get("type") == "tool_use" and block.get("name") in names


def _is_prefill(message: Json) -> bool:
    """A paused turn also ends on the assistant, but there it holds a server's tool call."""
    kinds = {block["type"] for block in blocks_of(message.get("content"))}
    return message.get("role") == "assistant" and kinds <= {"text", "thinking"}


def _checked_by_the_api(system: list[Json]) -> list[Json]:
    """Claude Code's first blocks, which name the client. They must stay first, separate and unchanged."""
    texts = [field(block, "text", str, "") for block in system[:2]]
    if not texts or not texts[0].startswith(_BILLING):
        return []
    count = 2 if len(system) > 2 and len(texts[1]) <= _IDENTITY_CHARACTERS else 1
    return blocks_of(system[:count])
