"""POST /v1/responses."""

import re
from collections.abc import Collection, Sequence

from tercet_server.formats.endpoints.base import (
    ClientRequest,
    Endpoint,
    Event,
    NotATurn,
    StreamEditor,
    leading_system,
    objects,
    output_limit,
)
from tercet_server.formats.fields import field, without
from tercet_server.formats.parts import Json

_HELD_BY_THE_PROVIDER = ("previous_response_id", "conversation", "prompt", "background")
_OPENING = ("response.created", "response.queued", "response.in_progress")
_CLOSING = ("response.completed", "response.incomplete")


class ResponsesEditor(StreamEditor):
    def __init__(self, hidden: Collection[str]) -> None:
        super().__init__(hidden)
        self._next_number: int | None = None  # None until an event is left out; the provider's numbers hold till then
        self._last_number = -1
        self._id: Json = {}

    def edit(self, event: Event, data: Json) -> list[Event]:
        kind, is_hidden = data.get("type"), _is_call(data.get("item") or {}, self._hidden)
        if isinstance(data.get("response"), dict):
            # OpenAI's SDK refuses a stream whose response changes its id.
            self._id = self._id or ({"id": data["response"]["id"]} if "id" in data["response"] else {})
            data = data | {"response": _without_tools(data["response"], self._hidden) | self._id}
        if kind in _CLOSING:
            return self.hold(event.with_data(data))
        self.has_output = self.has_output or "output_index" in data or "item" in data
        if "output_index" in data:
            data = data | {"output_index": self._position(data["output_index"], is_hidden)}
            is_hidden = data["output_index"] is None
        if is_hidden or (kind in _OPENING and not self._is_first):
            self._next_number = self._last_number + 1
            return []
        return [event.with_data(self._numbered(data))]

    def next_stream(self) -> None:
        super().next_stream()
        self._next_number = self._last_number + 1

    def closing(self, joined: Json) -> list[Event]:
        def closed(event: Event) -> Event:
            if not event.data:
                return event
            response = event.data["response"]
            if response.get("output"):  # Codex's backend leaves it empty, since the items have been streamed.
                response = response | {"output": joined["output"]}
            return event.with_data(self._numbered(event.data | {"response": response}))

        return list(map(closed, self._closing))

    def failure(self, error: Json) -> Event:
        described = {"code": error.get("code") or error.get("type"), "message": error.get("message")}
        response = {**self._id, "object": "response", "status": "failed", "error": described, "output": []}
        data = {"type": "response.failed", "response": response, "sequence_number": self._last_number + 1}
        return Event.of("response.failed", data)

    def _numbered(self, data: Json) -> Json:
        if not isinstance(data.get("sequence_number"), int):
            return data
        if self._next_number is not None:
            data, self._next_number = data | {"sequence_number": self._next_number}, self._next_number + 1
        self._last_number = data["sequence_number"]
        return data


class ResponsesEndpoint(Endpoint):
    format, path, editor = "responses", re.compile(r"/responses$"), ResponsesEditor

    def split(self, request: Json) -> ClientRequest:
        for key in _HELD_BY_THE_PROVIDER:
            if request.get(key):
                raise NotATurn(f"with `{key}` the provider holds part of the conversation")
        given = request.get("input")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else objects(request, "input")
        tools, template = objects(request, "tools"), "auto"
        if items and items[0].get("type") == "additional_tools":
            tools, items, template = [*tools, *objects(items[0], "tools")], items[1:], "input_items"
        if any(item.get("type") == "item_reference" for item in items):
            raise NotATurn("with an `item_reference` the provider holds part of the conversation")
        prompt, messages = leading_system(items)
        instructions = field(request, "instructions", str, "")
        return ClientRequest(
            [{"role": "system", "content": instructions}, *prompt] if instructions else prompt,
            messages,
            tools,
            without(request, "input", "instructions", "tools"),
            output_limit(request, "max_output_tokens"),
            end_user=request.get("safety_identifier") or request.get("user"),
            template=template,
        )

    def joined(self, replies: Sequence[Json], hidden: Collection[str]) -> Json:
        output = [item for reply in replies for item in reply["output"] if not _is_call(item, hidden)]
        return _without_tools(replies[-1], hidden) | {"output": output}

    def is_reply(self, message: Json) -> bool:
        kind = str(message.get("type"))
        return message.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")

    def for_log(self, reply: list[Json]) -> list[Json]:
        """Drops reasoning whose own follower was a hidden call, since the API refuses reasoning without it."""
        following = [*(item.get("type") for item in reply[1:]), None]
        return [
            item for item, after in zip(reply, following, strict=True) if not item.get("type") == after == "reasoning"
        ]


def _is_call(item: Json, names: Collection[str]) -> bool:
    return item.get("type") == "function_call" and item.get("name") in names


def _without_tools(response: Json, names: Collection[str]) -> Json:
    """A response repeats the request's tools."""
    tools = response.get("tools")
    return response | {"tools": [tool for tool in tools if tool.get("name") not in names]} if tools else response
