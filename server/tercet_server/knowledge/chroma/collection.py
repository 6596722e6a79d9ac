"""What Tercet needs from Chroma, whether it runs in this process or on a server."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

from tercet_server.models.embedder import Vectors

BATCH_VECTORS = 32  # Embedded Chroma holds the interpreter lock while it changes a batch.
SYNC_THRESHOLD = 256  # changes
# On opening, Chroma adds again whatever it has not synced. Adding many vectors at once to an empty graph leaves some
# of them unreachable, so it syncs often and adds on one thread.
CONFIGURATION: Any = {
    "hnsw": {"space": "cosine", "max_neighbors": 32, "sync_threshold": SYNC_THRESHOLD, "num_threads": 1}
}


class CollectionLost(Exception):
    """The collection was closed, dropped or damaged. SQL still has its vectors."""


class ChromaDown(Exception):
    """The Chroma server does not answer."""


class Progress(NamedTuple):
    """How far a collection has followed SQL. It is stored as the collection's metadata."""

    reached: int = 0  # the number of the last change that it holds
    last_note: str = ""  # the note of that change
    removed: int = 0  # how many passages have been deleted from it
    erasures: int = 0  # the space's count of erasures, when vectors were last erased from it

    @classmethod
    def of(cls, metadata: Mapping[str, Any] | None) -> Self:
        return cls(**(metadata or {}))


class Collection(Protocol):
    """Every call may raise `CollectionLost` or `ChromaDown`."""

    progress: Progress

    def nearest(self, vectors: Vectors, limit: int) -> list[list[str]]:
        """For each of the vectors, the ids of the nearest ones."""

    def get(self, ids: Sequence[str]) -> tuple[list[str], Vectors]:
        """Those of the ids that it has, and their vectors."""

    def add(self, ids: Sequence[str], vectors: Vectors) -> None: ...

    def delete(self, ids: Sequence[str]) -> None: ...

    def record(self, progress: Progress) -> None: ...

    def scrub(self) -> None:
        """Leaves nothing of Chroma's emptied log in its files, where that is in Tercet's power."""


class Chroma(Protocol):
    shared: bool  # whether other replicas write to it too
    down: bool

    def open(self, name: str, create: bool) -> Collection | None: ...

    def opened(self, name: str) -> Collection | None:
        """The collection, if it is open already."""

    def close(self, name: str) -> None: ...

    def close_all(self) -> None: ...

    def drop(self, name: str) -> None: ...

    def private_names(self) -> list[str]:
        """The collections that only this server can drop."""

    def probe(self) -> None:
        """Updates `down`."""
