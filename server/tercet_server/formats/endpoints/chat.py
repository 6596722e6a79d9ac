"""POST /v1/chat/completions."""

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
from tercet_server.formats.fields import without
from tercet_server.formats.parts import Json

_TEXTS = ("content", "reasoning_content")


class ChatEditor(StreamEditor):
    def __init__(self, hidden: Collection[str]) -> None:
        super().__init__(hidden)
        self._id: Json = {}
        self._call_ids: dict[int | None, str | None] = {}
        self._has_text = self._needs_gap = False

    def edit(self, event: Event, data: Json) -> list[Event]:
        if not data.get("choices"):
            return self.hold(event.with_data(data | self._id)) if data.get("usage") else [event]
        self._id = self._id or ({"id": data["id"]} if data.get("id") else {})
        choice = data["choices"][0]
        delta = self._delta(choice.get("delta") or {})
        chunk = data | self._id | {"choices": [choice | {"delta": delta}]}
        if choice.get("finish_reason"):
            if None not in self._positions.values():
                return self.hold(event.with_data(chunk))
            # Another stream may follow, so the last words go now and only the finish waits.
            self.hold(event.with_data(chunk | {"choices": [choice | {"delta": {}}]}))
            chunk = without(chunk, "usage") | {"choices": [choice | {"delta": delta, "finish_reason": None}]}
            return [event.with_data(chunk)] if delta else []
        if self._closing:
            return self.hold(event.with_data(chunk))
        return [event.with_data(chunk)] if delta or not choice.get("delta") else []

    def _delta(self, given: Json) -> Json:
        delta = dict(given) if self._is_first else without(given, "role")
        self.has_output = self.has_output or any(without(given, "role").values())
        if isinstance(delta.get("content"), str) and delta["content"]:
            delta["content"] = "\n\n" * self._needs_gap + delta["content"]
            self._has_text, self._needs_gap = True, False
        if delta.get("tool_calls"):
            calls = [shown for call in delta.pop("tool_calls") if (shown := self._call(call))]
            delta |= {"tool_calls": calls} if calls else {}
        return delta

    def _call(self, fragment: Json) -> Json | None:
        # Only a call's first fragment has its id. Gemini gives parallel calls one index, or none.
        index = fragment.get("index")
        id = self._call_ids[index] = fragment.get("id") or self._call_ids.get(index)
        if (position := self._position((index, id), _name(fragment) in self._hidden)) is None:
            return None
        return fragment if index is None else fragment | {"index": position}

    def next_stream(self) -> None:
        super().next_stream()
        self._needs_gap = self._has_text

    def closing(self, joined: Json) -> list[Event]:
        def closed(event: Event) -> Event:
            choices = event.data.get("choices") if event.data else None
            if not (event.data and choices and choices[0].get("finish_reason")):
                return event
            finish = {"finish_reason": joined["choices"][0].get("finish_reason")}
            return event.with_data(event.data | {"choices": [choices[0] | finish]})

        return list(map(closed, self._closing))

    def failure(self, error: Json) -> Event:
        return Event.of("", {"error": error})


class ChatEndpoint(Endpoint):
    format, path, editor = "openai", re.compile(r"/chat/completions$"), ChatEditor

    def split(self, request: Json) -> ClientRequest:
        if request.get("n") not in (None, 1):
            raise NotATurn("it asks for several choices")
        if request.get("functions"):
            raise NotATurn("it uses `functions`, which `tools` has replaced")
        prompt, messages = leading_system(objects(request, "messages"))
        return ClientRequest(
            prompt,
            messages,
            objects(request, "tools"),
            without(request, "messages", "tools"),
            output_limit(request, "max_completion_tokens", "max_tokens"),
            end_user=request.get("safety_identifier") or request.get("user"),
        )

    def joined(self, replies: Sequence[Json], hidden: Collection[str]) -> Json:
        messages = [reply["choices"][0]["message"] for reply in replies]
        choice, message = dict(replies[-1]["choices"][0]), dict(messages[-1])
        for key in _TEXTS:
            if texts := [each[key] for each in messages if isinstance(each.get(key), str) and each[key]]:
                message[key] = "\n\n".join(texts)
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [call for call in calls if _name(call) not in hidden]
            if not message["tool_calls"]:
                message = without(message, "tool_calls") | {"content": message.get("content") or ""}
                choice |= {"finish_reason": "stop"} if choice.get("finish_reason") == "tool_calls" else {}
        return replies[-1] | {"choices": [choice | {"message": message}]}


def _name(call: Json) -> str:
    return str((call.get("function") or {}).get("name"))
