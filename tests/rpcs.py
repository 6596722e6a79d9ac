"""Every RPC in the protos, called without the SDK, and a tenant that holds one of everything."""

import importlib
import json
import pkgutil
from dataclasses import dataclass

import grpc

import tercet.v1

_FILES = [importlib.import_module(f"tercet.v1.{found.name}") for found in pkgutil.iter_modules(tercet.v1.__path__)]
METHODS = {
    method.name: method
    for file in _FILES
    for service in file.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def call(channel, method, body, token, timeout=60):
    """The status's name, and the reply or the error's text. Of a stream it takes the first reply."""
    path = f"/{method.containing_service.full_name}/{method.name}"
    options = {"metadata": [("authorization", f"Bearer {token}")] if token else [], "timeout": timeout}
    try:
        if not method.server_streaming:
            return "OK", channel.unary_unary(path)(body, **options)
        replies = channel.unary_stream(path)(body, **options)
        first = next(replies, b"")
        replies.cancel()
    except grpc.RpcError as refusal:
        return refusal.code().name, refusal.details().encode()
    return "OK", first


@dataclass
class Holdings:
    tenant: str
    token: str
    task: str
    constraint: str
    session: str
    context: str
    note: str


def fill(memory, word):
    """Every text holds `word`. The session is the caller's own, and the space is "team"."""
    task = memory.create_task(f"Ship {word}", criteria=[f"{word} works"], steps=[f"Test {word}"], subject="ann")
    constraint = task.add_constraint(f"Keep {word} safe")
    note = memory.remember(f"The release is called {word}", space="team", subject="ann")
    session = memory.session("coder", task=task, spaces=["team"])
    context = session.assemble([{"role": "user", "content": f"What is the release {word} called?"}], budget=4000)
    memory.create_token("spare")
    token = memory.tokens()[-1]
    return Holdings(token.tenant, token.id, task.id, constraint, session.id, context.id, note)


def batch(text):
    return {"messages_json": json.dumps([{"role": "user", "content": text}])}
