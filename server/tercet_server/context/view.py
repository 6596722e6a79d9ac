"""A context as a list of fragments, and what the engine remembers between turns."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tercet_server.context.digest import Digest
from tercet_server.context.tokens import REQUEST_TOKENS


@dataclass(frozen=True)
class Cut:
    """Something that was shortened or left out."""

    source: str  # a ref, a range of refs, or the id of a constraint, note or piece of progress
    stage: str  # offload, replace, snip, clear, collapse, fold or omit
    tokens: int  # saved


@dataclass(frozen=True)
class Fragment:
    """A run of the request's JSON that enters and leaves as one."""

    kind: str  # tools, system, opening, summary, progress, round, note, section, instruction or bridge
    zone: str  # tools, system, plan, knowledge, summary, evidence or history
    bodies: tuple[bytes, ...]
    tokens: int
    sources: tuple[str, ...] = ()
    slot: str = "messages"  # or system, or tools
    first_role: str = ""
    last_role: str = ""
    by_role: dict[str, int] = field(default_factory=dict)
    by_tool: dict[str, int] = field(default_factory=dict)
    call_ids: tuple[str, ...] = ()
    image_sides: tuple[int, ...] = ()
    cuts: tuple[Cut, ...] = ()
    passage: str = ""  # a note's, as recalled

    @property
    def is_round(self) -> bool:
        return self.kind in ("opening", "round")

    @property
    def held(self) -> list[str]:
        """The ids of the task, constraints or note that it shows. Its other sources are refs."""
        return [source for source in self.sources if "_" in source]


@dataclass(frozen=True)
class State:
    prompt: tuple[int, ...] = ()  # the messages that make up the caller's system prompt
    opening: tuple[str, ...] = ()  # refs of the opening request
    signature: dict[str, str] = field(default_factory=dict)  # of what forces a rewrite when it changes
    sections: dict[str, str] = field(default_factory=dict)  # of each dynamic section as last shown
    task_version: int = 0
    loaded_tools: tuple[str, ...] = ()
    open_hosted: tuple[str, ...] = ()
    factor: float = 1.0
    ceiling: int = 0  # a smaller window that the provider has named in an error
    refused_tokens: int = 0  # the local size of a context that the provider refused without giving figures
    media_from: int = 0  # media in earlier messages was refused by the provider


@dataclass(frozen=True)
class View:
    """The totals are kept as it grows, so that a turn need not walk the fragments."""

    state: State = State()
    fragments: tuple[Fragment, ...] = ()
    omitted: tuple[Cut, ...] = ()  # by the last rewrite
    tokens: int = REQUEST_TOKENS
    size_bytes: int = 0
    by_zone: Counter[str] = field(default_factory=Counter)
    by_role: Counter[str] = field(default_factory=Counter)
    by_tool: Counter[str] = field(default_factory=Counter)
    call_ids: frozenset[str] = frozenset()
    image_sides: tuple[int, ...] = ()
    notes: dict[str, str] = field(default_factory=dict)  # id to passage

    def extended(self, tail: Sequence[Fragment], state: State) -> "View":
        by_zone, by_role, by_tool = self.by_zone.copy(), self.by_role.copy(), self.by_tool.copy()
        for fragment in tail:
            by_zone[fragment.zone] += fragment.tokens
            by_role.update(fragment.by_role)
            by_tool.update(fragment.by_tool)
        return replace(
            self,
            state=state,
            fragments=(*self.fragments, *tail),
            tokens=self.tokens + sum(fragment.tokens for fragment in tail),
            size_bytes=self.size_bytes + sum(len(body) for fragment in tail for body in fragment.bodies),
            by_zone=by_zone,
            by_role=by_role,
            by_tool=by_tool,
            call_ids=self.call_ids.union(*(fragment.call_ids for fragment in tail)),
            image_sides=(*self.image_sides, *(side for fragment in tail for side in fragment.image_sides)),
            notes=self.notes | {fragment.sources[0]: fragment.passage for fragment in tail if fragment.kind == "note"},
        )


@dataclass(frozen=True)
class Outcome:
    view: View
    added: tuple[Fragment, ...]
    rewrite: str = ""  # why the previous context was not simply extended
    omitted: tuple[Cut, ...] = ()  # notes that were recalled on this turn but did not fit
    digest: Digest | None = None  # if a compaction changed it


def mark(value: object) -> str:
    """Stands for a value in a `State`, which is recorded and so holds no text."""
    return hashlib.blake2b(repr(value).encode(), digest_size=8).hexdigest() if value else ""
