"""The records of long-term knowledge."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from tercet import jsontext
from tercet.errors import InvalidInput

MAX_NOTE_BYTES = 1_000_000
MAX_PINNED_BYTES = 4_000
MAX_LABEL_CHARACTERS = 500
MAX_METADATA_BYTES = 16_000


@dataclass(frozen=True)
class Draft:
    """A note to store. `time` is its date; by default, when it is stored."""

    text: str
    key: str | None = None
    source: str | None = None
    metadata: dict[str, Any] | None = None
    subject: str | None = None
    expires_at: datetime | None = None
    time: datetime | None = None
    pinned: bool = False


@dataclass(frozen=True)
class Note:
    id: str
    space: str
    text: str
    key: str | None
    source: str | None
    metadata: dict[str, Any]
    subject: str | None
    expires_at: datetime | None
    time: datetime
    author: str
    stored_at: datetime
    state: str  # live, superseded, forgotten or expired
    ended_at: datetime | None
    ended_by: str | None
    pinned: bool = False

    def draft(self) -> Draft:
        return Draft(
            self.text, self.key, self.source, self.metadata, self.subject, self.expires_at, self.time, self.pinned
        )


@dataclass(frozen=True)
class NoteHit:
    """`text` is the passage that matched. `score` orders the hits of one call; `relevance`, 0 to 1, is absolute."""

    id: str
    space: str
    text: str
    score: float
    relevance: float
    key: str | None
    source: str | None
    metadata: dict[str, Any]
    author: str
    time: datetime
    subject: str | None = None
    before: str | None = None  # the previous passage of the same source, with `neighbours=True`
    after: str | None = None


class Hits(list[NoteHit]):
    """Best first.

    `degraded` says that Chroma or the embedding endpoint was down, so keywords alone were used. `missing_spaces` are
    the named spaces that do not exist.
    """

    def __init__(
        self, hits: Iterable[NoteHit] = (), degraded: bool = False, missing_spaces: Iterable[str] = ()
    ) -> None:
        super().__init__(hits)
        self.degraded, self.missing_spaces = degraded, list(missing_spaces)


@dataclass(frozen=True)
class Space:
    name: str
    notes: int
    model: str


class Filter(TypedDict, total=False):
    """Conditions on notes, all of which must hold. The time range includes `since` and excludes `until`."""

    metadata: dict[str, Any] | None
    source: str | None
    source_prefix: str | None
    key: str | None
    subject: str | None
    author: str | None
    since: datetime | None
    until: datetime | None
    ids: Sequence[str] | None
    pinned: bool | None


def citation(source: str | None, metadata: dict[str, Any]) -> str | None:
    """A note's source as a model is shown it. For an ingested file that is its relative path, and the place in it."""
    path = metadata.get("relative_path")
    if not (source and path and isinstance(path, str) and source.endswith(path)):
        return source
    places = [f"{name} {metadata[name]}" for name in ("page", "slide", "sheet", "title") if name in metadata]
    return ", ".join([f"{path}:{metadata['lines']}" if "lines" in metadata else path, *places])


def check(draft: Draft, what: str = "A note") -> int:
    """Gives the size of text and metadata. The SDK checks too, so a list sent in parts fails before its first."""
    if not isinstance(draft.text, str) or not draft.text.strip():
        raise InvalidInput(f"{what} needs a text that is not blank.")
    if (size := len(draft.text.encode(errors="replace"))) > MAX_NOTE_BYTES:
        raise InvalidInput(f"{what} has {size:,} bytes and the limit is {MAX_NOTE_BYTES:,}; store it in parts.")
    if not isinstance(draft.pinned, bool):
        raise InvalidInput(f"{what} has a `pinned` that is neither true nor false.")
    if draft.pinned and size > MAX_PINNED_BYTES:
        raise InvalidInput(f"{what} is pinned, so it can have at most {MAX_PINNED_BYTES:,} bytes; it has {size:,}.")
    for name in ("key", "source", "subject"):
        label = getattr(draft, name)
        if label is not None and not (isinstance(label, str) and 0 < len(label) <= MAX_LABEL_CHARACTERS):
            raise InvalidInput(f"{what} has a {name} that is not a string of 1 to {MAX_LABEL_CHARACTERS} characters.")
        if label and "\0" in label:
            raise InvalidInput(f"{what} has a NUL character in its {name}.")
    if draft.metadata is not None and not isinstance(draft.metadata, dict):
        raise InvalidInput(f"{what} has metadata that is not an object of names and values.")
    if (metadata_size := len(jsontext.dump(draft.metadata or {}))) > MAX_METADATA_BYTES:
        raise InvalidInput(f"{what} has more than {MAX_METADATA_BYTES:,} bytes of metadata.")
    return size + metadata_size
