import contextlib
import uuid

import anthropic
import httpx
import openai
import pytest

import talk
from servers import Proxy
from tercet import jsontext
from upstream import Upstream

MODELS = {"openai": "gpt-4o", "responses": "gpt-5", "anthropic": "claude-opus-5-5"}
_SCHEMA = {"type": "object", "properties": {"page": {"type": "integer"}}}
_TOOLS = {
    "openai": [{"type": "function", "function": {"name": "fetch", "parameters": _SCHEMA}}],
    "responses": [{"type": "function", "name": "fetch", "parameters": _SCHEMA}],
    "anthropic": [{"name": "fetch", "input_schema": _SCHEMA}],
}


class Agent:
    """A program that knows nothing of Tercet. It has its own history, and sends all of it through a provider's SDK."""

    def __init__(self, url, format, key, stream=False, headers=None, tools=True):
        self.format, self.stream, self.key, self.headers = format, stream, key, headers or {}
        self.system, self.history, self.tools = "You are careful.", [], _TOOLS[format] if tools else []
        self.events, self.response_headers = [], {}
        sdk = anthropic.Anthropic if format == "anthropic" else openai.OpenAI
        self.sdk = sdk(base_url=url if format == "anthropic" else f"{url}/v1", api_key=key, max_retries=0)

    def request(self, history=None):
        history = self.history if history is None else history
        fields = {
            "openai": {"messages": [talk.system(self.system), *history]},
            "responses": {"instructions": self.system, "input": history},
            "anthropic": {"system": self.system, "messages": history, "max_tokens": 500},
        }
        return {"model": MODELS[self.format], **fields[self.format], **({"tools": self.tools} if self.tools else {})}

    def ask(self, history=None, **fields):
        """Gives the whole reply, as the SDK puts it together, and leaves the history as it is."""
        api = {"openai": "chat", "responses": "responses", "anthropic": "messages"}[self.format]
        api = self.sdk.chat.completions if api == "chat" else getattr(self.sdk, api)
        request = self.request(history) | fields | {"extra_headers": self.headers}
        if not self.stream:
            raw = api.with_raw_response.create(**request)
            self.response_headers = raw.headers
            return jsontext.plain(raw.parse())
        if self.format == "openai":
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            self.events = list(api.create(**request, stream=True, stream_options={"include_usage": True}))
            for chunk in self.events:
                state.handle_chunk(chunk)
            return jsontext.plain(state.get_final_completion())
        with api.stream(**request) as stream:
            self.events = list(stream)
            final = stream.get_final_message() if self.format == "anthropic" else stream.get_final_response()
        return jsontext.plain(final)

    def say(self, *messages, result=lambda arguments: "ok"):
        """One step: sends the messages, and adds the reply and the results of its calls to the history."""
        self.history += [talk.user(message) if isinstance(message, str) else message for message in messages]
        reply = self.ask()
        if self.format == "openai":
            written = [reply["choices"][0]["message"]]
            calls = [(call["id"], call["function"]["arguments"]) for call in written[0].get("tool_calls") or []]
        elif self.format == "anthropic":
            written = [{"role": "assistant", "content": reply["content"]}]
            calls = [(block["id"], block["input"]) for block in reply["content"] if block["type"] == "tool_use"]
        else:
            written = reply["output"]
            calls = [(item["call_id"], item["arguments"]) for item in written if item["type"] == "function_call"]
        self.history += written
        self.history += talk.results(self.format, *((id, result(given)) for id, given in calls)) if calls else []
        return reply


@pytest.fixture(scope="package")
def shared_upstream():
    with Upstream() as running:
        yield running


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.__init__()
    yield shared_upstream
    assert shared_upstream.faults == []


@pytest.fixture(scope="package")
def proxy(tmp_path_factory, shared_upstream):
    with Proxy(tmp_path_factory.mktemp("proxy"), shared_upstream.url) as running:
        yield running


@pytest.fixture
def operator(proxy):
    with proxy.operator() as client:
        yield client


@pytest.fixture
def agent(proxy, upstream):
    """Makes agents. Those of one test share an API key that no other test has."""

    def make(format="openai", url=None, **options):
        made = Agent(url or proxy.url, format, **{"key": key} | options)
        stack.enter_context(made.sdk)
        return made

    key = f"sk-{uuid.uuid4().hex}"
    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture
def web(proxy):
    headers = {"Authorization": f"Bearer sk-{uuid.uuid4().hex}"}
    with httpx.Client(base_url=proxy.url, headers=headers, trust_env=False, timeout=30) as client:
        yield client
