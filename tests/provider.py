"""A local stand-in for the providers' HTTP APIs. It enforces their rules, and answers from a script."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai

import rules

_FORMATS = {"completions": "openai", "responses": "responses", "messages": "anthropic", "invoke": "anthropic"}


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)
    cut_off: bool = False
    breaks_after: int | None = None  # a stream ends after this many events; a negative number counts from its end
    whole: dict | None = None  # the reply itself, where the others cannot say it


class Refusal(Exception):
    def __init__(self, message, status=400, **fields):
        self.status, self.error = status, {"type": "invalid_request_error", "message": message, **fields}


def reply(format, say, request, number, input_tokens=0):
    """A whole reply, with reasoning where the format has it."""
    calls = [(f"call_{number}_{i}", name, arguments) for i, (name, arguments) in enumerate(say.calls)]
    common = {"id": f"reply_{number}", "model": request.get("model") or ""}
    if format == "openai":
        message = {"role": "assistant", "content": say.text or None}
        if calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
                for id, name, arguments in calls
            ]
        finish = "length" if say.cut_off else "tool_calls" if calls else "stop"
        usage = {"prompt_tokens": input_tokens, "completion_tokens": 9, "total_tokens": input_tokens + 9}
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return {**common, "object": "chat.completion", "created": 1, "choices": choices, "usage": usage}
    if format == "anthropic":
        content = [{"type": "thinking", "thinking": "Weighing the next step.", "signature": rules.signature(request)}]
        content += [{"type": "text", "text": say.text}] if say.text else []
        content += [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
        cached = input_tokens // 2
        usage = {"input_tokens": input_tokens - cached, "cache_read_input_tokens": cached, "output_tokens": 9}
        stop = "max_tokens" if say.cut_off else "tool_use" if calls else "end_turn"
        return {
            **common,
            "type": "message",
            "role": "assistant",
            "content": content,
            "stop_reason": stop,
            "usage": usage,
        }
    output = [{"type": "reasoning", "id": f"rs__{number}", "summary": [], "encrypted_content": "c2VhbGVk"}]
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        output.append(
            {"type": "message", "id": f"msg__{number}", "role": "assistant", "status": "completed", "content": content}
        )
    output += [
        {
            "type": "function_call",
            "id": f"fc_{i}__{number}",
            "call_id": id,
            "name": name,
            "arguments": json.dumps(arguments),
        }
        for i, (id, name, arguments) in enumerate(calls)
    ]
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    usage = {"input_tokens": input_tokens, "output_tokens": 9, "total_tokens": input_tokens + 9, **details}
    ending = (
        {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        if say.cut_off
        else {"status": "completed"}
    )
    return {**common, "object": "response", "created_at": 1, "output": output, "usage": usage, **ending}


def events(format, whole):
    """The events in which the provider would stream this reply."""
    return list({"openai": _chat_events, "responses": _responses_events, "anthropic": _anthropic_events}[format](whole))


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def _chat_events(whole):
    [choice] = whole["choices"]
    message = choice["message"]
    common = {"id": whole["id"], "model": whole["model"], "created": 1, "object": "chat.completion.chunk"}
    deltas = [{"role": "assistant"}]
    deltas += [{key: piece} for key in ("reasoning_content", "content") for piece in _pieces(message.get(key) or "")]
    for index, call in enumerate(message.get("tool_calls", [])):
        fragments = [call | {"function": call["function"] | {"arguments": ""}}]
        fragments += [{"function": {"arguments": piece}} for piece in _pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in fragments]
    for delta in deltas:
        yield common | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield common | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield common | {"choices": [], "usage": whole["usage"]}


def _anthropic_events(whole):
    usage = whole["usage"] | {"output_tokens": 1}
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None, "usage": usage}}
    for index, block in enumerate(whole["content"]):
        start, deltas = dict(block), []
        for key in ("text", "thinking"):
            if key in block:
                start[key], deltas = "", [{"type": f"{key}_delta", key: piece} for piece in _pieces(block[key])]
        if "signature" in block:
            start["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        if "input" in block:
            start["input"] = {}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in _pieces(json.dumps(block["input"]))]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"output_tokens": whole["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": ending}
    yield {"type": "message_stop"}


def _responses_events(whole):
    yield {"type": "response.created", "response": whole | {"output": [], "status": "in_progress", "usage": None}}
    for index, item in enumerate(whole["output"]):
        at, within = {"output_index": index}, {"output_index": index, "item_id": item.get("id")}
        empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        yield {"type": "response.output_item.added", **at, "item": item | empty}
        for position, block in enumerate(item.get("content", [])):
            place = within | {"content_index": position}
            yield {"type": "response.content_part.added", **place, "part": block | {"text": ""}}
            yield from ({"type": "response.output_text.delta", **place, "delta": p} for p in _pieces(block["text"]))
        for piece in _pieces(item.get("arguments", "")):
            yield {"type": "response.function_call_arguments.delta", **within, "delta": piece}
        yield {"type": "response.output_item.done", **at, "item": item}
    yield {"type": f"response.{whole['status']}", "response": whole}


def _server_sent(format, listed, complete):
    names = ["" if format == "openai" else f"event: {event['type']}\n" for event in listed]
    lines = [f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, listed, strict=True)]
    return "".join([*lines, "data: [DONE]\n\n" * (complete and format == "openai")])


def creator(format, provider, asynchronous=False):
    """The method of the provider's own SDK that sends a request of this format."""
    options = {"api_key": "unused", "max_retries": 0}
    if format == "anthropic":
        sdk = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
        return sdk(base_url=provider.url, **options).messages.create
    sdk = (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(base_url=f"{provider.url}/v1", **options)
    return sdk.chat.completions.create if format == "openai" else sdk.responses.create


class Provider:
    """`script(request, number)` gives a Say or raises a Refusal; `number` counts the replies so far.

    The model counts `factor` tokens for each o200k_base token, and refuses more than `window`.
    OpenAI's SDK takes `url + "/v1"` as its base URL, and Anthropic's `url`.
    """

    def __init__(self, script, window=10**9, factor=1):
        self.requests, self.faults = [], []  # the requests answered, and why any was invalid
        self._script, self._window, self._factor = script, window, factor

    def _answer(self, format, request):
        try:
            rules.check(format, request, bound=True)
        except rules.Invalid as fault:
            self.faults.append(str(fault))
            raise Refusal(str(fault)) from None
        tokens = int(rules.tokens(request) * self._factor)
        if tokens > self._window:
            wording = {
                "openai": f"This model's maximum context length is {self._window} tokens. "
                f"However, your messages resulted in {tokens} tokens.",
                "responses": "Your input exceeds the context window of this model.",
                "anthropic": f"prompt is too long: {tokens} tokens > {self._window} maximum",
            }
            raise Refusal(wording[format], code="context_length_exceeded")
        say = self._script(request, len(self.requests))
        self.requests.append(request)
        whole = say.whole or reply(format, say, request, len(self.requests), tokens)
        if not request.get("stream"):
            return whole
        return _server_sent(format, events(format, whole)[: say.breaks_after], say.breaks_after is None)

    def __enter__(self):
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                try:
                    status, body = 200, answer(_FORMATS[self.path.partition("?")[0].rpartition("/")[2]], request)
                except Refusal as refusal:
                    status, body = refusal.status, {"type": "error", "error": refusal.error}
                streamed = isinstance(body, str)
                content = (body if streamed else json.dumps(body)).encode()
                self.send_response(status)
                self.send_header("content-type", "text/event-stream" if streamed else "application/json")
                self.send_header("content-length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
