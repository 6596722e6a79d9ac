"""Reduces a history to a list of short keys, so that the proxy can compare histories without keeping their text.

A client never sends back exactly what it was given. It moves cache markers, rewrites JSON, drops reasoning, and has
not seen the calls that the proxy answered. The keys are made from what stays the same through all of that.
"""

import hashlib
import itertools
import marshal
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tercet_server.context.tokens import token_counter
from tercet_server.formats import format_for
from tercet_server.formats.endpoints.base import Endpoint
from tercet_server.formats.parts import Json, Kind, Part, Role

_REMEMBERED = 200_000


class Outline(NamedTuple):
    """What is compared of one step of a history: a whole reply of the model's, or any other single message."""

    key: bytes
    is_reply: bool = False
    # Of a reply's calls. It is None until the client has sent the reply back, since clients tidy arguments.
    arguments: bytes | None = None
    has_calls: bool = False
    written_tokens: int = 0  # of what the user or the system wrote, as opposed to tools' results
    is_system: bool = False
    is_setting: bool = False  # a system message that is not text, such as more tools or another reasoning effort

    def matches(self, sent: Outline) -> bool:
        return self.key == sent.key and self.arguments in (None, sent.arguments)


@dataclass(frozen=True)
class Step:
    outline: Outline
    messages: list[Json]


class Outliner:
    """Remembers outlines by a hash of their JSON, since each request repeats all of the last one."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], Outline] = {}

    def steps(self, endpoint: Endpoint, messages: Sequence[Json]) -> list[Step]:
        steps = []
        for is_reply, run in itertools.groupby(messages, endpoint.is_reply):
            for group in [list(run)] if is_reply else ([message] for message in run):
                steps.append(Step(self.outline(endpoint, group, is_reply), group))
        return steps

    def outline(self, endpoint: Endpoint, messages: list[Json], is_reply: bool = False) -> Outline:
        # Version 2 of marshal is the quickest exact serialisation that does not depend on objects' identity.
        quick = endpoint.format, hash(marshal.dumps(messages, 2))
        if (known := self._known.get(quick)) is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            parts = decoded(endpoint, messages)
            known = self._known[quick] = outline_of_reply(parts) if is_reply else _outline_of_message(parts)
        return known


def decoded(endpoint: Endpoint, messages: Sequence[Json]) -> list[Part]:
    return [part for message in messages for part in format_for(endpoint.format).decode(message)]


def outline_of_reply(parts: Sequence[Part], hidden: Collection[str] = ()) -> Outline:
    """Its text without white space, and the calls that the client sees."""
    text = "".join(word for part in parts if part.kind is Kind.TEXT for word in part.text.split())
    calls = [part for part in parts if part.kind in (Kind.CALL, Kind.HOSTED_CALL) and part.name not in hidden]
    arguments = ["".join(call.text.split()) for call in calls if call.kind is Kind.CALL]
    return Outline(digest([text, [(call.call_id, call.name) for call in calls]]), True, digest(arguments), bool(calls))


def _outline_of_message(parts: Sequence[Part]) -> Outline:
    content: list[object] = [
        (p.role.value, p.text, p.call_id, p.failed, [media.raw for media in p.media]) for p in parts
    ]
    content += [part.raw for part in parts if part.kind is Kind.OTHER]
    written = [part for part in parts if part.role in (Role.USER, Role.SYSTEM)]
    system = [part.kind for part in parts if part.role is Role.SYSTEM]
    return Outline(
        digest(content),
        written_tokens=token_counter().parts(written),
        is_system=bool(system),
        is_setting=Kind.OTHER in system,
    )


def digest(value: object) -> bytes:
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).digest()
