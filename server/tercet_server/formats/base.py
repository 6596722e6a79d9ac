"""`MessageFormat`: all that the rest of the server may ask about a provider's JSON."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet_server.formats import tools
from tercet_server.formats.attachments import Attachment, attachment_in, images_in
from tercet_server.formats.errors import Overflow, overflow_in
from tercet_server.formats.fields import CACHE_KEYS, MCP_ONLY, blocks_of, without
from tercet_server.formats.model_table import Model, rules_for
from tercet_server.formats.parts import Json, Part, Role
from tercet_server.formats.tools import Toolset

ERASED = "[erased]"
_TTL = re.compile(r"\d{1,3}[mh]")

LARGEST_REQUEST_BYTES = 45_000_000  # that any provider takes


class Slot(StrEnum):
    """Where in a request something goes."""

    TOOLS = "tools"
    SYSTEM = "system"
    MESSAGES = "messages"


class Edge(StrEnum):
    """What a message can stand next to, other than another message."""

    START = "start"
    PROMPT = "prompt"
    END = "end"


Neighbour = Role | Edge


@dataclass(frozen=True)
class Unwrapped:
    """One element of a batch: a message, or all those of a whole reply."""

    messages: list[Json]
    usage: int = 0
    cut_off: bool = False
    paused: bool = False  # the provider wants the conversation sent again as it is
    container: str = ""  # the id of the container in which the provider ran the model's code
    container_expires: str = ""


class MessageFormat(ABC):
    """One provider's JSON, as one model takes it."""

    messages_key = "messages"
    system_key = ""  # empty where the system text is one of the messages
    resumes_hosted_calls = False  # a request may end on a hosted call that has no result yet
    binds_reasoning = False  # reasoning is valid only after the exact prefix that produced it
    needs_reasoning = False  # every reply must keep its reasoning
    needs_output_limit = False
    _usual_family = ""  # of a model whose name shows none
    _text_type = "text"
    _own_media: ClassVar[Mapping[str, str]] = {}  # by the type of a block, a key that it has in this format
    _valid_id = re.compile(r".{1,40}")
    _max_images, _max_bytes = 500, LARGEST_REQUEST_BYTES

    def __init__(self, model: Model, template: str = "auto") -> None:
        self.model, self.rules = model, rules_for(model.name, self._usual_family)
        self.binds_reasoning, self.needs_reasoning = self.rules.binds_reasoning, self.rules.requires_reasoning
        self._claude_marker = {"type": "ephemeral", **({"ttl": model.cache_ttl} if model.cache_ttl else {})}

    @classmethod
    @abstractmethod
    def recognises(cls, request: Json, messages: Sequence[Json]) -> bool:
        """Whether a saved request has something that only this format has."""

    @abstractmethod
    def unwrap(self, element: Json) -> Unwrapped: ...

    @abstractmethod
    def decode(self, message: Json) -> list[Part]:
        """Raises InvalidInput for a message that the provider would never take."""

    @abstractmethod
    def encode(self, parts: Sequence[Part], *, breakpoint: bool = False) -> list[Json]:
        """The messages for one round. `breakpoint` marks their end for the provider's cache."""

    @abstractmethod
    def encode_system(self, text: str, prompt: Sequence[Part]) -> tuple[Slot, list[Any]]:
        """Where the system text goes, and its JSON values."""

    @abstractmethod
    def toolset(self, given: Sequence[Any], loaded: Collection[str]) -> Toolset: ...

    @abstractmethod
    def options(self, max_output: int, cache_key: str, container: str = "") -> Json:
        """The request's other fields."""

    @abstractmethod
    def media_block(self, attachment: Attachment) -> Json | None:
        """None if the provider takes nothing of the kind."""

    @abstractmethod
    def call_block(self, id: str, name: str, arguments: str) -> Json:
        """A call to a function, as a reply holds it. `arguments` is a JSON object."""

    def renamed_tools(self, given: Sequence[Json]) -> dict[str, str]:
        return tools.renamed(given, self.rules.max_tool_name)

    def uses_container(self, given: Sequence[Json]) -> bool:
        """Whether one of these tools runs code in a container that later requests can name."""
        return False

    def closing_marker(self) -> Json | None:
        """How `with_marker` is to mark the last message for the cache, where no top-level field can stand for that."""
        return None

    def with_marker(self, message: bytes, how: Json) -> bytes:
        """A finished message, with Claude's cache marker at its end."""
        value, marker = json.loads(message), {"cache_control": how["marker"]}
        content = value.get("content")
        if isinstance(content, str) and how.get("beside_string"):
            return jsontext.dump(value | marker)
        blocks = blocks_of(content) if isinstance(content, str) else content
        return jsontext.dump(value | {"content": [*blocks[:-1], blocks[-1] | marker]}) if blocks else message

    def cache_ttl(self, holders: Iterable[Any]) -> str:
        """A lifetime other than the default, if a cache marker on these messages, tools or their blocks has one."""
        if self.rules.cache_markers != "claude":
            return ""
        for holder in holders:
            blocks = holder.get("content") or holder.get("system") if isinstance(holder, dict) else None
            for item in (holder, *(blocks if isinstance(blocks, list) else ())):
                marker = item.get("cache_control") if isinstance(item, dict) else None
                if isinstance(marker, dict) and _TTL.fullmatch(ttl := str(marker.get("ttl"))) and ttl != "5m":
                    return ttl
        return ""

    def encode_tools(self, definitions: list[Json]) -> tuple[Slot, Any]:
        """Where the tools go, and their JSON value."""
        return Slot.TOOLS, definitions

    def with_parameters(self, options: Json, parameters: Json) -> Json:
        """The caller's own fields replace Tercet's, except the cache marker, which goes with Tercet's messages."""
        if owned := sorted({self.messages_key, "tools", "instructions"} & parameters.keys()):
            raise InvalidInput(f"`parameters` cannot hold `{owned[0]}`, which Tercet writes.")
        if not isinstance(parameters.get("system", []), list):
            raise InvalidInput("`system` in `parameters` must be a list of blocks.")
        return {key: value for key, value in options.items() if key in CACHE_KEYS} | parameters

    def build_request(self, options: Json, slots: Sequence[tuple[Slot, bytes]], messages: bytes) -> bytes:
        """Joins finished JSON, so that a stored context gives the same bytes in every later release."""
        members = [jsontext.dump(options)[1:-1]]
        for slot, body in slots:
            members.append(b'"%s":%s' % (self.system_key.encode() if slot is Slot.SYSTEM else b"tools", body))
        head = b"".join(member + b"," for member in members if member)
        return b"".join((b'{%s"%s":[' % (head, self.messages_key.encode()), messages, b"]}"))

    @staticmethod
    def tombstone(slot: Slot) -> bytes:
        """What a replayed request shows in place of something erased."""
        return jsontext.dump({"role": "user", "content": ERASED} if slot is Slot.MESSAGES else ERASED)

    def system_texts(self, value: Any) -> list[str]:
        """The texts in a value that `encode_system` gave for the system slot."""
        return [value]

    def input_tokens(self, usage: Any) -> int:
        """The whole prompt's tokens, or 0. Gateways and frameworks report usage in any provider's terms."""
        if not isinstance(usage, dict):
            return 0
        counts = [usage.get("prompt_tokens")]
        if counts == [None]:  # only Anthropic counts cached tokens apart
            keys = "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"
            counts = [usage.get(key) for key in keys]
        return sum(count for count in counts if isinstance(count, int) and 0 < count < 10**9)

    def context_tokens(self, usage: Any) -> int:
        """The prompt's tokens, or 0 where the provider ran tools itself and added up several passes over it."""
        used = usage.get("server_tool_use") if isinstance(usage, dict) else None
        return 0 if isinstance(used, dict) and any(used.values()) else self.input_tokens(usage)

    def overflow(self, error: str) -> Overflow | None:
        """What a provider's error says about a request that was too large. None for any other error."""
        return overflow_in(error)

    def results(self, parts: Sequence[Part]) -> list[Json]:
        """Results as a caller would send them."""
        return self.encode(parts) if parts else []

    def is_system(self, message: Json) -> bool:
        return message.get("role") in ("system", "developer")

    def speaker(self, message: Json) -> str:
        """The name that a message gives its author, if the format has such names."""
        return ""

    def same_message(self, one: Json, other: Json) -> bool:
        """Callers move cache markers along their list, and an SDK's `model_dump()` spells out unset fields."""
        return bool(one == other or _essentials(one, depth=2) == _essentials(other, depth=2))

    def call_id(self, given: str, spare: str, taken: Collection[str]) -> str:
        """`given` if the provider accepts it after the ids `taken`, else an id made from `spare`."""
        while given in taken or not self._valid_id.fullmatch(given):
            # Nine letters and digits are the one form that every provider takes.
            given = hashlib.blake2b(f"{spare} {given}".encode()).hexdigest()[:9]
        return given

    def bridge(self, before: Neighbour, after: Neighbour) -> Role | None:
        """The role that has to speak between two neighbours, if any."""
        return Role.USER if before in (Edge.START, Edge.PROMPT) and after in (Role.SYSTEM, Edge.END) else None

    def accepts(self, image_sides: Sequence[int], size_bytes: int) -> bool:
        """Whether a request with these images and this size is within the provider's limits."""
        return len(image_sides) <= self._max_images and size_bytes <= self._max_bytes

    def _adopted(self, block: Json) -> Json:
        """An image, document or sound from MCP, LangChain or another provider, as this provider takes it."""
        if self._own_media.get(block["type"]) in block:
            return block
        attachment = attachment_in(block)
        return (attachment and self.media_block(attachment)) or block

    def _result_blocks(self, content: Any) -> list[Json]:
        """The blocks of a tool's result. Tools give images in many shapes, and none may be sent as text."""
        blocks = []
        for block in blocks_of(content, self._text_type):
            if block["type"] in ("text", self._text_type) and isinstance(block.get("text"), str):
                text, images = images_in(block["text"])
                plain = without(block, *MCP_ONLY) | {"type": self._text_type, "text": text}
                blocks += [*([plain] if text or not images else []), *images]
            else:
                blocks.append(block)
        return [self._adopted(block) for block in blocks]


def _essentials(value: Any, depth: int) -> Any:
    """Drops nulls and cache markers from a message and its blocks. Deeper down, a null is data."""
    if isinstance(value, list):
        return [_essentials(item, depth) for item in value]
    if isinstance(value, dict) and depth:
        kept = {key: item for key, item in value.items() if item is not None and key not in CACHE_KEYS}
        return {key: _essentials(item, depth - 1) for key, item in kept.items()}
    return value
