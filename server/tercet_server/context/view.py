"""A view is a context as the engine holds it: fragments of finished JSON, and what it remembers between turns."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from tercet_server.common.ids import IdKind
from tercet_server.context.tokens import REQUEST_TOKENS
from tercet_server.formats.base import Neighbour, Slot
from tercet_server.formats.parts import Ref, Stage


class FragmentKind(StrEnum):
    TOOLS = "tools"
    SYSTEM = "system"
    OPENING = "opening"  # the session's first request
    SUMMARY = "summary"
    PROGRESS = "progress"
    ROUND = "round"
    NOTE = "note"
    EARLIER = "earlier"  # messages that had left the context, brought back for a new request
    NOTICE = "notice"  # says that the last turn's instructions have ended
    SECTION = "section"
    INSTRUCTION = "instruction"
    BRIDGE = "bridge"  # filler between two messages that the provider would refuse side by side


class Zone(StrEnum):
    """The heading under which a fragment's tokens are counted in the report's `by_zone`."""

    TOOLS = "tools"
    SYSTEM = "system"
    PLAN = "plan"
    KNOWLEDGE = "knowledge"
    SUMMARY = "summary"
    EVIDENCE = "evidence"
    HISTORY = "history"


@dataclass(frozen=True)
class Cut:
    """Something that was shortened or left out."""

    source: str  # a ref, a range of refs, or the id of a constraint, note or piece of progress
    stage: Stage
    tokens: int  # saved
    reason: str = ""  # a sentence, where the stage alone does not say why


@dataclass(frozen=True)
class Fragment:
    """A run of the request's JSON that enters and leaves as one."""

    kind: FragmentKind
    zone: Zone
    bodies: tuple[bytes, ...]
    tokens: int
    refs: tuple[Ref, ...] = ()  # the messages that it shows; for a summary, the first and the last that it covers
    held: tuple[str, ...] = ()  # the ids of the task, constraints or note that it shows
    slot: Slot = Slot.MESSAGES
    first_role: Neighbour | None = None
    last_role: Neighbour | None = None
    by_role: Mapping[str, int] = field(default_factory=dict)
    by_tool: Mapping[str, int] = field(default_factory=dict)
    call_ids: tuple[str, ...] = ()
    image_sides: tuple[int, ...] = ()
    cuts: tuple[Cut, ...] = ()
    note_text: str = ""  # a note as the model reads it

    @property
    def is_round(self) -> bool:
        return self.kind in (FragmentKind.OPENING, FragmentKind.ROUND)

    @property
    def sources(self) -> list[str]:
        """What it shows, as the audit names it."""
        if self.kind is FragmentKind.SUMMARY:
            return ["-".join(map(str, self.refs)), *self.held]
        return [*map(str, self.refs), *self.held]


@dataclass(frozen=True)
class State:
    """It is stored with each context and outlives the erasure of a task, so it holds fingerprints and no text."""

    prompt: tuple[int, ...] = ()  # the numbers of the messages that make up the caller's system prompt
    opening: tuple[Ref, ...] = ()
    signature: Mapping[str, str] = field(default_factory=dict)  # of what forces a rewrite when it changes
    sections: Mapping[str, str] = field(default_factory=dict)  # of each dynamic section as last shown
    task_version: int = 0
    hidden_tokens: int = 0  # how many more local tokens the context would have with the whole history
    recalled_for: tuple[str, ...] = ()  # of the goal, steps and errors for which notes were last searched
    subtasks: Mapping[str, str] = field(default_factory=dict)  # of each subtask as last shown, by its id
    loaded_tools: tuple[str, ...] = ()
    open_hosted: tuple[str, ...] = ()  # the ids of hosted calls that have no result yet
    factor: float = 1.0  # the model's tokens for each token counted locally
    overhead: int = 0  # local tokens that the provider adds to every request
    ceiling: int = 0  # a smaller window that the provider has named in an error
    refused_tokens: int = 0  # the local size of a context that the provider refused without giving figures
    media_from: int = 0  # the provider refused media, so that of earlier messages is not shown
    cache_ttl: str = ""  # as the caller's own cache markers asked
    container: str = ""  # the id of the container in which the provider last ran the model's code
    container_expires: str = ""
    criteria: Mapping[str, str] = field(default_factory=dict)  # each one's status as last shown
    instructions: str = ""  # the fingerprint of the last turn's instructions
    limit: int = 0  # the budget at the last rewrite
    slack: int = 0  # the tokens by which the last rewrite fell short of the size that it aimed at
    summariser: str = ""  # who wrote the summary
    summariser_failed: bool = False


@dataclass(frozen=True)
class View:
    """The totals are kept as it grows, so that a turn need not walk the fragments."""

    state: State = State()
    fragments: tuple[Fragment, ...] = ()
    omitted: tuple[Cut, ...] = ()  # by the last rewrite
    counted_tokens: int = REQUEST_TOKENS
    size_bytes: int = 0
    by_zone: Mapping[str, int] = field(default_factory=Counter)
    by_role: Mapping[str, int] = field(default_factory=Counter)
    by_tool: Mapping[str, int] = field(default_factory=Counter)
    call_ids: frozenset[str] = frozenset()
    image_sides: tuple[int, ...] = ()
    copied: frozenset[str] = frozenset()  # the ids of the notes that tools' results show, or that a summary drew on
    notes: Mapping[str, str] = field(default_factory=dict)  # by each note's id, the texts that show it

    @property
    def tokens(self) -> int:
        return self.counted_tokens + self.state.overhead

    @property
    def has_summary(self) -> bool:
        return Zone.SUMMARY in self.by_zone

    @property
    def summarised(self) -> int:
        """The newest message that the summary has taken in, or 0."""
        return next((f.refs[-1].number for f in self.fragments if f.kind is FragmentKind.SUMMARY), 0)

    def extended(self, tail: Sequence[Fragment], state: State) -> View:
        by_zone, by_role, by_tool = Counter(self.by_zone), Counter(self.by_role), Counter(self.by_tool)
        for fragment in tail:
            by_zone[fragment.zone] += fragment.tokens
            by_role.update(fragment.by_role)
            by_tool.update(fragment.by_tool)
        notes = dict(self.notes)
        for fragment in (fragment for fragment in tail if fragment.kind is FragmentKind.NOTE):
            notes |= {id: notes.get(id, "") + fragment.note_text for id in fragment.held}
        summarised = [id for f in tail if f.kind is FragmentKind.SUMMARY for id in f.held if IdKind.NOTE.names(id)]
        return replace(
            self,
            state=state,
            fragments=(*self.fragments, *tail),
            counted_tokens=self.counted_tokens + sum(fragment.tokens for fragment in tail),
            size_bytes=self.size_bytes + sum(len(body) for fragment in tail for body in fragment.bodies),
            by_zone=by_zone,
            by_role=by_role,
            by_tool=by_tool,
            call_ids=self.call_ids.union(*(fragment.call_ids for fragment in tail)),
            image_sides=(*self.image_sides, *(side for fragment in tail for side in fragment.image_sides)),
            copied=self.copied.union(*(fragment.held for fragment in tail if fragment.is_round), summarised),
            notes=notes,
        )


def fingerprint(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=8).hexdigest() if value else ""
