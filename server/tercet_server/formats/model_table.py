"""What a model's name tells: its window, its output limit, and how far tiktoken undercounts it."""

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from tercet_server.common.litellm_files import litellm_file

_MILLION = "[1m]"
_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?")
_GPT = re.compile(r"(?:^|[/.:])(?:chat)?gpt-(\d)(?:\.(\d))?|(?:^|[/.:])o\d(?:$|-)")


@dataclass(frozen=True)
class Model:
    name: str = ""  # as the provider takes it
    window: int = 0  # 0 where it is unknown
    window_source: str = ""  # request, server, suffix or table
    output_limit: int = 0

    @functools.cached_property
    def claude(self) -> tuple[int, int] | None:
        """The generation, if this is a Claude model. One with no number is taken for the newest."""
        if match := _CLAUDE.search(self.name.lower()):
            return int(match[1]), int(match[2] or 0)
        return (9, 9) if "claude" in self.name.lower() else None

    @functools.cached_property
    def gpt(self) -> tuple[int, int] | None:
        match = _GPT.search(self.name.lower())
        return (int(match[1] or 4), int(match[2] or 0)) if match else None

    def is_one_of(self, *families: str) -> bool:
        return any(family in self.name.lower() for family in families)

    @property
    def takes_gpt_cache_marks(self) -> bool:
        return (self.gpt or (0, 0)) >= (5, 6)

    @property
    def starting_factor(self) -> float:
        """The model's tokens for each o200k_base token, until reported usage says better."""
        if self.claude:
            return 1.8 if self.claude >= (4, 7) else 1.3
        older_vocabulary = self.is_one_of("gpt-3", "gpt-4-") or self.name.endswith("gpt-4")
        return 1.0 if not self.name or (self.gpt and not older_vocabulary) else 1.25


def find_model(given: str, window: int, configured: Mapping[str, int]) -> Model:
    has_suffix = given.lower().endswith(_MILLION)
    name = given[: -len(_MILLION)] if has_suffix else given
    table = _table() if name else {}
    listed, output_limit = table.get(name) or table.get(name.rpartition("/")[2]) or (0, 0)
    choices = {
        "request": window,
        "server": configured.get(given) or configured.get(name),
        "suffix": 1_000_000 * has_suffix,
        "table": listed,
    }
    source, size = next(((source, size) for source, size in choices.items() if size), ("", 0))
    return Model(name, size, source, output_limit)


@functools.cache
def _table() -> dict[str, tuple[int, int]]:
    rows = json.loads(litellm_file("model_prices_and_context_window_backup.json").read_bytes())
    table = {
        name: (int(row["max_input_tokens"]), int(row.get("max_output_tokens") or 0))
        for name, row in rows.items()
        if row.get("mode") in ("chat", "responses") and row.get("max_input_tokens")
    }
    # Many models are listed only under a host's prefix. The bare name takes the smallest window among the hosts.
    hosted = {name.rpartition("/")[2]: limits for name, limits in sorted(table.items(), key=lambda row: -row[1][0])}
    return hosted | table
