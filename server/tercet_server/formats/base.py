"""What the formats share."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet_server.context.delimit import delimited
from tercet_server.context.format import Toolset
from tercet_server.context.models import Model
from tercet_server.context.parts import Part

T = TypeVar("T")
Json = dict[str, Any]

ERASED = "[erased]"
ERASED_MESSAGE = {"role": "user", "content": ERASED}
MARK = "tercet"  # the key under which a caller marks a message
CACHE_KEYS = ("cache_control", "prompt_cache_breakpoint")  # the callers' own would exceed the providers' limit of four

_TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}


@dataclass(frozen=True)
class Unwrapped:
    """One element of a batch: a message, or all those of a whole reply."""

    messages: list[Any]
    usage: int = 0
    cut_off: bool = False
    paused: bool = False  # the provider wants the conversation sent again as it is


class MessageFormat(ABC):
    """The engine's `Format`, and the way in for messages."""

    messages_key = "messages"
    system_key = ""
    resumes_hosted_calls = False
    binds_reasoning = False
    needs_reasoning = False
    max_unstreamed_output = 10**9
    _valid_id = re.compile(r".{1,40}")
    _max_images, _max_bytes = 500, 45_000_000

    def __init__(self, model: Model, template: str = "auto") -> None:
        self.model = model

    @abstractmethod
    def unwrap(self, element: Json) -> Unwrapped: ...

    @abstractmethod
    def decode(self, message: Json) -> list[Part]:
        """Raises InvalidInput for a message that the provider would never take."""

    @abstractmethod
    def encode(self, parts: Sequence[Part], *, breakpoint: bool = False) -> list[Any]: ...

    @abstractmethod
    def encode_system(self, text: str, prompt: Sequence[Part]) -> tuple[str, list[Any]]: ...

    @abstractmethod
    def toolset(self, tools: Sequence[Any], loaded: Collection[str]) -> Toolset: ...

    @abstractmethod
    def options(self, max_output: int, cache_key: str) -> Json:
        """The request's other fields."""

    def results(self, parts: Sequence[Part]) -> list[Any]:
        """Results as a caller would send them."""
        return self.encode(parts) if parts else []

    def is_system(self, message: Json) -> bool:
        return message.get("role") in ("system", "developer")

    def call_id(self, given: str, spare: str, taken: Collection[str]) -> str:
        while given in taken or not self._valid_id.fullmatch(given):
            # Nine letters and digits, which is the one form that every provider takes.
            given = hashlib.blake2b(f"{spare} {given}".encode()).hexdigest()[:9]
        return given

    def bridge(self, before: str, after: str) -> str | None:
        return "user" if before in ("start", "prompt") and after in ("system", "end") else None

    def accepts(self, image_sides: Sequence[int], size_bytes: int) -> bool:
        return len(image_sides) <= self._max_images and size_bytes <= self._max_bytes


def input_tokens(usage: Any) -> int:
    """The whole prompt's tokens, from any provider's usage. Only Anthropic counts cached tokens apart."""
    if not isinstance(usage, dict):
        return 0
    counts = [usage.get("prompt_tokens")]
    if counts == [None]:
        counts = [usage.get(key) for key in ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")]
    return sum(count for count in counts if isinstance(count, int) and 0 < count < 10**9)


def field(holder: Any, key: str, kind: type[T], default: T | None = None) -> T:
    """`holder[key]`, which must be of this kind. It may be missing or null only where there is a default."""
    if not isinstance(holder, dict):
        raise InvalidInput(f"what holds `{key}` must be an object")
    value = holder.get(key)
    if value is None and default is not None:
        return default
    if not isinstance(value, kind):
        raise InvalidInput(f"`{key}` must be {_TYPE_NAMES[kind]}")
    return value


def blocks_of(content: Any, text_type: str = "text") -> list[Json]:
    if content is None or isinstance(content, str):
        return [{"type": text_type, "text": content}] if content else []
    if not isinstance(content, list) or not all(
        isinstance(b, dict) and isinstance(b.get("type"), str) for b in content
    ):
        raise InvalidInput("`content` must be a string, or a list of objects that each have a `type`")
    return [without(block, *CACHE_KEYS) for block in content]


def without(mapping: Mapping[str, Any], *keys: str) -> Json:
    return {key: value for key, value in mapping.items() if key not in keys}


def json_text(value: Any) -> str:
    return jsontext.dump(value).decode()


def unknown(block: Json, role: str) -> Part:
    """A block that Tercet does not know is kept, and priced as all of its JSON."""
    return Part("other", role, json_text(block), raw=block, surcharge=16)


def extra_tokens(holder: Json, *known: str) -> int:
    """A cautious price for fields that Tercet does not know."""
    return sum(len(json_text(value)) // 3 + 2 for key, value in holder.items() if value and key not in (MARK, *known))


def envelope(parts: Sequence[Part], *known: str) -> Json:
    """The fields of the message that the parts came from. Unknown ones go once it is shortened, as their price does."""
    origin = next((part.origin for part in parts if part.origin), None)
    if origin is None:
        return {}
    if any(part.whole for part in parts):
        return {key: value for key, value in origin.raw.items() if key in known}
    return without(origin.raw, MARK)


def as_instruction(part: Part) -> str:
    """A late system text, for a model that takes the system role only at the start."""
    return delimited("instruction", part.text) if part.role == "system" else part.text
