"""One collection, wherever it is."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tercet_server.knowledge.embedder import Vectors

# What Chroma has not synced it adds again on opening, all at once, and in an empty graph that strands some vectors.
_HNSW = {"space": "cosine", "max_neighbors": 32, "sync_threshold": 256, "num_threads": 1}
_Guard = contextlib.AbstractContextManager[Any]


class Lost(Exception):
    """The collection was closed, dropped or damaged. SQL still has its vectors."""


class Down(Exception):
    """The Chroma server does not answer."""


class Collection:
    """`progress` says how far it follows SQL. Calls raise `Lost` or `Down`."""

    def __init__(self, name: str, api: Any, model: Any, failures: Callable[[str], _Guard], lock: _Guard) -> None:
        """`failures` turns Chroma's errors into those two."""
        from chromadb.api.models.Collection import Collection as ChromaCollection

        self.name, self.api, self.used_at, self.closed = name, api, time.monotonic(), False
        self.progress: dict[str, Any] = {"reached": 0, "removed": 0, "last_note": "", **(model.metadata or {})}
        self._failures, self.lock = failures, lock
        self._chroma = ChromaCollection(api, model, embedding_function=None)

    def nearest(self, vector: Vectors, limit: int) -> list[int]:
        """Passages' numbers, one for each window found."""
        with self._calling():
            ids = self._chroma.query(vector, n_results=limit, include=[])["ids"][0]
        return [int(id.partition(".")[0]) for id in ids]

    def add(self, ids: Sequence[str], vectors: Vectors) -> None:
        with self._calling():
            self._chroma.upsert(list(ids), vectors)

    def delete(self, ids: Sequence[str]) -> None:
        with self._calling():
            self._chroma.delete(list(ids))

    def record(self, **progress: Any) -> None:
        with self._calling():
            self._chroma.modify(metadata=progress)
        self.progress = progress

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        self.used_at = time.monotonic()
        with self._failures(self.name), self.lock:
            if self.closed:
                raise Lost
            yield


def connect(**options: Any) -> Any:
    """Below Chroma's own client, which is cached for ever and calls its server before a timeout can be set."""
    from chromadb.api import ServerAPI  # a second to import, which a server with only small spaces never needs
    from chromadb.config import Settings, System

    options |= {"anonymized_telemetry": False, "_env_file": None}  # else it reads the working folder's .env
    system = System(Settings(**options))
    api = system.instance(ServerAPI)  # type: ignore[type-abstract]
    system.start()
    return api


def get_or_create(api: Any, name: str) -> Any:
    return api.create_collection(name, configuration={"hnsw": _HNSW}, get_or_create=True)
