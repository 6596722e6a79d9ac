"""A provider for the proxy's tests. It enforces the rules, and also keeps each request as it arrived."""

import itertools
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import provider
import rules
from provider import Refusal, Say

PATHS = {"openai": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def format(self):
        return next((name for name, path in PATHS.items() if self.path.partition("?")[0].endswith(path)), None)

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def messages(self):
        """Without cache markers, which move."""
        request = rules.without_markers(self.json)
        return request.get("messages", request.get("input"))

    @property
    def text(self):
        return rules.text(self.json)


@dataclass
class Raw:
    """A response as it is. `chunks` is sent piece by piece, and a function among them is called in its turn."""

    chunks: list
    status: int = 200
    headers: tuple = (("content-type", "text/event-stream"),)


def sse(events):
    named = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    done = [b"data: [DONE]\n\n"] if "choices" in events[-1] else []
    return [f"{name}data: {json.dumps(event)}\n\n".encode() for name, event in zip(named, events, strict=True)] + done


class Upstream:
    """`script(received)` gives a Say, a whole reply or a Raw, or raises a Refusal. Tests may replace it at any time."""

    def __init__(self, script=lambda _: Say("Fine."), window=10**9, strict=True):
        self.script, self.window, self.strict = script, window, strict
        self.received, self.faults = [], []

    def reply(self, received, say):
        return provider.reply(received.format, say, received.json, len(self.received), rules.tokens(received.json))

    def _answer(self, received):
        self.received.append(received)
        if received.format and self.strict:
            self._check(received.format, received.json)
        answer = self.script(received) if received.format or not self.strict else Raw([b"Unknown."], 404, ())
        if isinstance(answer, Say):
            answer = self.reply(received, answer)
        if isinstance(answer, Raw):
            return answer
        if received.json.get("stream"):
            return Raw(sse(list(provider.events(received.format, answer))))
        return Raw([json.dumps(answer).encode()], headers=(("content-type", "application/json"),))

    def _check(self, format, request):
        try:
            rules.check(format, request, bound=True)
        except rules.Invalid as fault:
            self.faults.append(str(fault))
            raise Refusal(str(fault)) from None
        if (tokens := rules.tokens(request)) > self.window:
            raise Refusal(f"prompt is too long: {tokens} tokens > {self.window} maximum")

    def __enter__(self):
        answer_to = self._answer

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def respond(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                headers = {name.lower(): value for name, value in self.headers.items()}
                try:
                    answer = answer_to(Received(self.command, self.path, headers, body))
                except Refusal as refusal:
                    error = json.dumps({"type": "error", "error": refusal.error}).encode()
                    answer = Raw([error], refusal.status, (("content-type", "application/json"),))
                self.send_response(answer.status)
                for header in (*answer.headers, ("transfer-encoding", "chunked")):
                    self.send_header(*header)
                self.end_headers()
                try:
                    for chunk in [] if self.command == "HEAD" else itertools.chain(answer.chunks, [b""]):
                        chunk() if callable(chunk) else self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                except ConnectionError:  # The proxy left, or a function among the chunks breaks the connection.
                    self.close_connection = True

            do_GET = do_HEAD = do_POST = do_DELETE = respond

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
