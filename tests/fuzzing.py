"""Seeded malformed requests for every RPC, generated from the protos."""

import json
import random
import resource
from collections import Counter

import grpc
from google.protobuf.message_factory import GetMessageClass

import rpcs
import talk
from servers import Server

MEMORY_CAP_BYTES = 2 * 2**30
EXPECTED = {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "PERMISSION_DENIED", "ABORTED", "OUT_OF_RANGE"}

_FORMATS = ("openai", "responses", "anthropic")
_TEXTS = [
    *(
        "",
        " ",
        "\0",
        "a\0b",
        "\n",
        "-1",
        "0",
        "9" * 30,
        "x" * 201,
        "é" * 600,
        "密码 " * 900,
        " " * 200_000,
        "x" * 200_000,
    ),
    *("'; DROP TABLE texts; --", "%_\\", "../..", "<|endoftext|>", "</note>", "\U0001f600\u202e\ufeff", "²", "٣", "{}"),
    *(
        "m0",
        "m1.0",
        "m1.99",
        "m" + "9" * 30,
        "m1-m9",
        "ctx_",
        "ctx_a_²",
        "note_",
        "task_",
        "ses_:m1",
        "WzFd",
        "W251bGxd",
    ),
    *("WyJ4IiwieCJd", "Wzk5OTk5OTk5OTk5OTk5OTk5OTk5OTld", "WyIwMDAxLTAxLTAxIiwiYSJd", "WzFlOTk5XQ=="),
]
_WHOLE = [0, 1, 2, 3, 50, 1000, 4000, -1, 2**31 - 1, -(2**31)]
_WIDE = [2**31, 2**62, 2**63 - 1, -(2**63), 253402300799, -62135596800]
_REAL = [0, 0.5, 0.9, 1, -1, 1e-300, 1e300, float("inf"), float("nan")]
_BROKEN_JSON = [
    "{",
    "[" * 100_000,
    "[" * 70 + "]" * 70,
    "NaN",
    "1e999",
    "9" * 5000,
    '"\\ud800"',
    "[null]",
    "[[]]",
    "\ufeff[]",
]
_VALUES = [None, True, -1, 10**30, 1.5, "", "\ud800", "\0", "x" * 3000, [], {}, [None], [[]], [{}], {"type": None}]
_KINDS = [
    "text",
    "image",
    "image_url",
    "tool_use",
    "tool_result",
    "thinking",
    "function_call",
    "reasoning",
    "tool",
    "system",
]
_WORDS = {
    "format": _FORMATS,
    "role": ("agent", "admin", "auditor"),
    "model": ("gpt-4o", "claude-sonnet-4-5", "gpt-5"),
    "priority": ("high", "low"),
    "status": ("open", "met", "done", "active", "paused"),
    "compact": ("stage", "full"),
    "ref": ("m1", "m3", "m3.1"),
    "name": ("tercet_read", "tercet_search", "tercet_recall", "coder", "fresh"),
    "error": ("prompt is too long: 9000 tokens > 8000 maximum", '{"error": {"code": "context_length_exceeded"}}'),
    **dict.fromkeys(("space", "spaces", "names", "promote_to"), ("team",)),
    **dict.fromkeys(("text", "query", "goal", "key", "rule"), ("release", "the release is late")),
    **dict.fromkeys(("agent", "author"), ("admin",)),
}


class Generator:
    """Mixes real ids and sound values with bad ones, so that a request gets past the first check."""

    def __init__(self, seed):
        self._random = random.Random(seed)

    def stock(self, memory):
        held = rpcs.fill(memory, "kestrel")
        sessions = [memory.session(format, format=format, task=held.task, spaces=["team"]) for format in _FORMATS]
        for session in sessions:
            session.assemble([talk.user("Go")], budget=4000)
        self._words = _WORDS | {
            "session_id": [session.id for session in sessions],
            "context_id": [held.context],
            "source": [held.note, held.constraint],
            **dict.fromkeys(("task_id", "parent_id"), (held.task,)),
            **dict.fromkeys(("id", "criterion_id"), (held.note, held.task, held.session, held.constraint, "c1", "s1")),
        }

    def body(self, method):
        self._malice = self._random.choice([0.05, 0.2, 0.6])
        body = bytearray(GetMessageClass(method.input_type)(**self._fields(method.input_type)).SerializeToString())
        if body and self._random.random() < 0.08:
            body[self._random.randrange(len(body))] = self._random.randrange(256)
            del body[self._random.randrange(1, 2 * len(body)) :]
        return bytes(body)

    def _fields(self, message):
        fields = {}
        for field in message.fields:
            needed = field.name in ("session_id", "task_id", "context_id", "space", "batch", "messages_json", "changes")
            if self._random.random() > (0.95 if needed else min(0.8, 2.5 / len(message.fields))):
                continue
            if field.message_type and field.message_type.GetOptions().map_entry:
                key = self._random.choice(["history", "plan", "fetch", "\0"])
                fields[field.name] = {key: self._value(field.message_type.fields_by_name["value"])}
            elif field.is_repeated:
                fields[field.name] = [self._value(field) for _ in range(self._random.choice([1, 1, 1, 2, 40]))]
            else:
                fields[field.name] = self._value(field)
        return fields

    def _value(self, field):
        choose, bad = self._random.choice, self._random.random() < self._malice
        if field.message_type:
            return self._fields(field.message_type)
        if field.name.endswith("_json"):
            return choose(_BROKEN_JSON) if bad and choose([True, False]) else json.dumps(self._json(field.name))
        if field.type == field.TYPE_STRING:
            sound = self._words.get(field.name) or [f"word{self._random.randrange(1000)}"]
            return choose(_TEXTS if bad or field.name == "page_token" else sound)
        if field.type == field.TYPE_BOOL:
            return choose([True, False])
        return choose({field.TYPE_DOUBLE: _REAL, field.TYPE_INT32: _WHOLE}.get(field.type, _WHOLE + _WIDE * bad))

    def _json(self, name):
        format = self._random.choice(_FORMATS)
        usage = {"prompt_tokens": 900, "input_tokens": 900, "cache_read_input_tokens": 5}
        reply = {"choices": [{"message": talk.assistant("Done"), "finish_reason": "length"}], "usage": usage}
        sound = {
            "messages_json": self._random.choice(
                [
                    [talk.system("Be brief"), talk.user("Hello")],
                    talk.round(format, 1, "result", name="tercet_read", arguments={"ref": "m1"}),
                    [{"role": "user", "content": [talk.image(format)]}],
                    [reply],
                    [
                        {
                            "type": "message",
                            "role": "assistant",
                            "content": [{"type": "text", "text": "A"}],
                            "usage": usage,
                        }
                    ],
                    [{"object": "response", "output": talk.round("responses", 2, "x")[:1], "usage": usage}],
                ]
            ),
            "tools_json": [talk.tool("fetch")],
            "usage_json": usage,
            "arguments_json": {"ref": "m1", "query": "release", "offset": 1},
            "metadata_json": self._random.choice([{"n": 1, "tags": ["a"]}, {"n": {"gte": 1, "in": [1]}}]),
        }
        return self._mutated(sound.get(name, {"a": [1]}))

    def _mutated(self, value):
        if self._random.random() < self._malice / 3:
            return self._random.choice(_VALUES + _KINDS)
        if isinstance(value, dict):
            return {key: self._mutated(item) for key, item in value.items() if self._random.random() > 0.03}
        return [self._mutated(item) for item in value] if isinstance(value, list) else value


def capped(folder, *flags):
    """A server that fails to allocate past the cap."""
    server = Server(folder, *flags).start()
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    return server


def fuzz(server, requests, seed=0):
    """Counts the statuses, and lists the calls that ended otherwise than in a reply or a plain refusal."""
    generator, statuses, failures = Generator(seed), Counter(), []
    # The calls that take a provider's JSON have the most ways to go wrong.
    methods = [
        *rpcs.METHODS.values(),
        *[rpcs.METHODS[name] for name in ("AssembleContext", "ReportOutcome", "ChangeTask")] * 5,
    ]
    with grpc.insecure_channel(server.address, [("grpc.max_receive_message_length", -1)]) as channel:
        for n in range(requests):
            if n % 500 == 0:
                token = server.new_tenant_token()
                generator.stock(server.client(token))
            method = methods[n % len(methods)]
            body = generator.body(method)
            status, reply = rpcs.call(channel, method, body, token)
            statuses[status] += 1
            if status not in EXPECTED:
                failures.append((n, method.name, status, reply, body[:600]))
    return statuses, failures
