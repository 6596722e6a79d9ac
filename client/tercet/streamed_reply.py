"""Puts the events of a streamed reply together into the reply that the unstreamed API would have given.

The SDK and the proxy both use it, so it needs only the standard library.
"""

import json
from abc import ABC, abstractmethod
from typing import Any

Json = dict[str, Any]


class StreamedReply(ABC):
    """`add` takes the JSON of each event, and never changes it."""

    def __init__(self) -> None:
        self.finished = False  # the provider said that the reply is over
        self.error: Json | None = None  # what the provider reported in place of the rest

    @staticmethod
    def of(format: str) -> StreamedReply:
        kinds: dict[str, type[StreamedReply]] = {"openai": _Chat, "responses": _Responses, "anthropic": _Anthropic}
        return kinds[format]()

    def add(self, event: Json) -> None:
        if event.get("error") or event.get("type") == "error":
            self.error, self.finished = event, False
        else:
            self._add(event)

    def whole(self) -> Json | None:
        """The reply. Of a stream that broke, it is a message with the text so far, or None if there was no text.

        Nobody runs the calls of a broken reply, and providers refuse half a call or half a thought.
        """
        if self.finished:
            return self._reply()
        text = self._text()
        return {"role": "assistant", "content": text} if text.strip() else None

    @abstractmethod
    def _add(self, event: Json) -> None: ...

    @abstractmethod
    def _reply(self) -> Json: ...

    @abstractmethod
    def _text(self) -> str: ...


class _Pieces(list[str]):
    """A string that is still arriving. Joining it once at the end keeps a long reply's cost linear."""


class _Indexed(list[Json]):
    """A list whose entries arrive in fragments, each of which names its entry by `index`."""


# Some servers repeat these in every chunk, so a later value replaces the earlier one.
_SENT_WHOLE = ("role", "type", "id", "name", "format", "thought_signature")


def _extend(target: Json, delta: Json) -> None:
    for key, value in delta.items():
        known = target.get(key)
        if isinstance(value, str) and key not in _SENT_WHOLE:
            if not isinstance(known, _Pieces):
                known = target[key] = _Pieces()
            known.append(value)
        elif isinstance(value, dict):
            target[key] = known = known if isinstance(known, dict) else {}
            _extend(known, value)
        elif isinstance(value, list):
            target[key] = known = known if isinstance(known, _Indexed) else _Indexed()
            for fragment in value:
                _extend_entry(known, fragment)
        elif value or key not in target:
            target[key] = value


def _extend_entry(entries: _Indexed, fragment: Any) -> None:
    if not isinstance(fragment, dict):
        entries.append(fragment)
        return
    entry = next((entry for entry in reversed(entries) if _continues(entry, fragment)), None)
    if entry is None:
        entries.append(entry := {})
    _extend(entry, fragment)


def _continues(entry: Json, fragment: Json) -> bool:
    """Gemini gives parallel calls one index, or none, so another id or type also starts another entry."""
    if any(fragment.get(key) and entry.get(key) not in (None, "", fragment[key]) for key in ("id", "type")):
        return False
    return entry.get("index") == fragment.get("index") if "index" in fragment else "function" in fragment


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, _Indexed):
        return [_joined(item) for item in value]
    return {key: _joined(item) for key, item in value.items()} if isinstance(value, dict) else value


class _Chat(StreamedReply):
    def __init__(self) -> None:
        super().__init__()
        self._fields: Json = {}
        self._message: Json = {"role": "assistant", "content": None}
        self._finish_reason = ""

    def _add(self, event: Json) -> None:
        self._fields |= {key: event[key] for key in ("id", "model", "created", "usage") if event.get(key)}
        for choice in event.get("choices") or ():
            if not choice.get("index"):  # a conversation goes on from the first choice only
                _extend(self._message, choice.get("delta") or {})
                self._finish_reason = choice.get("finish_reason") or self._finish_reason
        self.finished = self._finish_reason not in ("", "error") and not self.error

    def _reply(self) -> Json:
        message = _joined(self._message)
        for call in message.get("tool_calls") or ():
            call.pop("index", None)
            if call.setdefault("type", "function") == "function":
                call["function"]["arguments"] = call["function"].get("arguments") or "{}"
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason}
        return {**self._fields, "object": "chat.completion", "choices": [choice]}

    def _text(self) -> str:
        content = _joined(self._message["content"])
        return content if isinstance(content, str) else ""


class _Anthropic(StreamedReply):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {}
        self._blocks: dict[int, tuple[Json, Json]] = {}  # by index: how the block started, and its deltas
        self._citations: dict[int, list[Json]] = {}

    def _add(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._message = dict(event["message"])
                # A reply that resumes code execution may come whole in this event.
                self._blocks = {-1 - i: (block, {}) for i, block in enumerate(self._message.get("content") or ())}
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"], {}
            case "content_block_delta" if "citation" in event["delta"]:
                self._citations.setdefault(event["index"], []).append(event["delta"]["citation"])
            case "content_block_delta":
                _extend(self._blocks[event["index"]][1], event["delta"])
            case "message_delta":
                usage = (self._message.get("usage") or {}) | _given(event.get("usage") or {})
                self._message |= _given(event["delta"]) | {"usage": usage}
            case "message_stop":
                self.finished = not self.error

    def _reply(self) -> Json:
        return self._message | {"content": [self._block(index) for index in self._blocks]}

    def _block(self, index: int) -> Json:
        start, deltas = self._blocks[index]
        block = dict(start)
        for key, value in _joined(deltas).items():
            if key == "partial_json":
                block["input"] = _parsed(value, default=start.get("input", {}))
            elif key != "type":
                block[key] = (start.get(key) or "") + value if isinstance(value, str) else value
        if index in self._citations:
            block["citations"] = [*(start.get("citations") or ()), *self._citations[index]]
        return block

    def _text(self) -> str:
        return "".join(self._block(i)["text"] for i, (start, _) in self._blocks.items() if start["type"] == "text")


def _given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _parsed(arguments: str, default: Any) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:  # the call takes no arguments, or the output limit cut them, as `stop_reason` then says
        return default


class _Responses(StreamedReply):
    def __init__(self) -> None:
        super().__init__()
        self._response: Json = {}
        self._items: list[Json] = []
        self._pieces: list[str] = []

    def _add(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self._pieces.append(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._response, self.finished = event["response"], not self.error
            case "response.failed":
                self.error = event["response"].get("error") or self.error or event

    def _reply(self) -> Json:
        # Some servers leave the items out of the closing event.
        return self._response | {"object": "response", "output": self._response.get("output") or self._items}

    def _text(self) -> str:
        return "".join(self._pieces)
