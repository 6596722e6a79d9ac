"""What a model's name tells. Its window comes from litellm's table, and all else from models.toml."""

import functools
import json
import re
import statistics
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tercet_server.common.litellm_files import litellm_file

_MILLION = "[1m]"
# Each family's names, and the generation that is assumed where a name has no number.
_FAMILIES = {
    "claude": (re.compile(r"claude(?:-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?)?"), 9),
    "gpt": (re.compile(r"(?:^|[/.:])(?:chat)?gpt-(\d)(?:\.(\d))?|(?:^|[/.:])o\d(?:$|[-:])"), 4),
}
_CONDITIONS = ("source", "name", "family", "since")


@dataclass(frozen=True)
class Rules:
    """How one model differs. The defaults are for a name that no rule knows, such as an Azure deployment's."""

    maker: str = ""  # the prefix under which litellm lists the maker's own API
    starting_factor: float = 1.25  # its tokens for each o200k_base token, until reported usage says better
    splits_digits: bool = False  # each digit is a token, where o200k_base has one for up to three
    template: str = "free"  # as in a policy
    takes_reply_last: bool = True  # in Chat Completions, a request may end on the assistant's message
    takes_late_system: bool = True  # in Chat Completions, a later system message keeps its place
    call_id: str = ".{1,40}"  # the ids that it takes in Chat Completions

    keeps_old_reasoning: bool = True  # in Chat Completions, a rewrite leaves every reply its reasoning
    requires_reasoning: bool = False  # it refuses a reply that has lost its reasoning
    binds_reasoning: bool = False  # reasoning is valid only after the exact prefix that produced it
    signs_calls: bool = False  # it refuses a reply whose first call has no thought signature

    cache_markers: str = ""  # whose markers it needs in order to cache: "claude" or "gpt"
    takes_top_level_marker: bool = True
    takes_message_marker: bool = False  # in Chat Completions, beside a `content` that is a string
    takes_cache_key: bool = False

    output_key: str = "max_completion_tokens"  # in Chat Completions; OpenAI's reasoning models refuse `max_tokens`
    max_unstreamed_output: int = 10**9  # above this the provider's SDK insists on a stream

    max_tools: int = 0  # in Chat Completions; 0 if no limit is known
    max_tool_name: int = 64  # in letters, digits, dashes and underscores; 0 if it takes any name
    searches_tools: bool = False  # in Responses

    # An image is priced by the first of these that is set.
    image_squares: Sequence[int] = ()  # of 28 pixels: the longest side that is kept, and the most tokens
    image_patches: Mapping[str, int] | None = None  # of 32 pixels: the most for each `detail`
    image_tiles: Sequence[int] = (85, 170)  # of 512 pixels: the tokens for an image, and for each tile
    max_image_tokens: int = 10**9

    page_tokens: int = 765  # for the picture of a PDF's page
    bills_page_text: bool = True
    max_pages: Sequence[int] = (10**9, 10**9)  # below a window of a million tokens, and from there on


@dataclass(frozen=True)
class Model:
    name: str = ""  # as the provider takes it
    window: int = 0  # 0 where it is unknown
    window_source: str = ""  # request, server, suffix or table
    output_limit: int = 0
    cache_ttl: str = ""  # how long the caller wants its prompt cached, where that is not the default

    @property
    def rules(self) -> Rules:
        return rules_for(self.name)

    @property
    def starting_factor(self) -> float:
        return self.rules.starting_factor


class Limits(NamedTuple):
    window: int = 0
    output: int = 0


@functools.lru_cache(maxsize=256)
def rules_for(name: str, usual_family: str = "") -> Rules:
    """`usual_family` is assumed where the name shows none."""
    name = name.lower()
    family, generation = _generation(name) or _generation(usual_family) or ("", [])
    fields: dict[str, Any] = {}
    for rule in _rules():
        in_family = rule.get("family", family) == family
        in_range = rule.get("since", []) <= generation
        if in_family and in_range and re.search(rule.get("name", ""), name):
            fields |= {key: value for key, value in rule.items() if key not in _CONDITIONS}
    return Rules(**fields)


def _generation(name: str) -> tuple[str, list[int]] | None:
    for family, (pattern, assumed) in _FAMILIES.items():
        if match := pattern.search(name):
            return family, [int(match[1] or assumed), int(match[2] or 0)]
    return None


@functools.cache
def _rules() -> list[dict[str, Any]]:
    return list(tomllib.loads(Path(__file__).with_name("models.toml").read_text(encoding="utf-8"))["rule"])


def find_model(given: str, window: int, configured: Mapping[str, int]) -> Model:
    has_suffix = given.lower().endswith(_MILLION)
    name = given[: -len(_MILLION)] if has_suffix else given
    listed = _listed_limits(name.lower()) if name else Limits()
    choices = {
        "request": window,
        "server": configured.get(given) or configured.get(name),
        "suffix": 1_000_000 * has_suffix,
        "table": listed.window,
    }
    source, size = next(((source, size) for source, size in choices.items() if size), ("", 0))
    return Model(name, size, source, listed.output)


@functools.lru_cache(maxsize=256)
def _listed_limits(name: str) -> Limits:
    """By the name as it is given, else on the maker's own API, else as most of the model's hosts serve it."""
    by_name, by_bare_name = _table()
    bare = name.rpartition("/")[2]
    if bare.startswith("ft:"):  # a fine-tuned model is named ft:BASE:OWNER:SUFFIX:ID
        bare = bare.split(":")[1]
    for key in (name, f"{rules_for(name).maker}/{bare}", bare):
        if key in by_name:
            return by_name[key]
    hosted = by_bare_name.get(bare) or [Limits()]
    window = statistics.median_low(limits.window for limits in hosted)
    return min(limits for limits in hosted if limits.window == window)


@functools.cache
def _table() -> tuple[dict[str, Limits], dict[str, list[Limits]]]:
    rows = json.loads(litellm_file("model_prices_and_context_window_backup.json").read_bytes())
    by_name = {
        name.lower(): Limits(int(row["max_input_tokens"]), int(row.get("max_output_tokens") or 0))
        for name, row in rows.items()
        if row.get("mode") in ("chat", "responses") and row.get("max_input_tokens")
    }
    by_bare_name = defaultdict(list)
    for name, limits in by_name.items():
        by_bare_name[name.rpartition("/")[2]].append(limits)
    return by_name, by_bare_name
