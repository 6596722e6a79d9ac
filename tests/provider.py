"""A local stand-in for the providers' HTTP APIs. It enforces their rules, and answers from a script."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import rules

_FORMATS = {"completions": "openai", "responses": "responses", "messages": "anthropic"}


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)
    cut_off: bool = False


class Refusal(Exception):
    def __init__(self, message, status=400, **fields):
        self.status, self.error = status, {"type": "invalid_request_error", "message": message, **fields}


def reply(format, say, request, number, input_tokens=0):
    """A whole reply, with reasoning where the format has it."""
    calls = [(f"call_{number}_{i}", name, arguments) for i, (name, arguments) in enumerate(say.calls)]
    common = {"id": f"reply_{number}", "model": request.get("model", "")}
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
        return reply(format, say, request, len(self.requests), tokens)

    def __enter__(self):
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                try:
                    status, body = 200, answer(_FORMATS[self.path.partition("?")[0].rpartition("/")[2]], request)
                except Refusal as refusal:
                    status, body = refusal.status, {"type": "error", "error": refusal.error}
                content = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("content-type", "application/json")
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
