"""Chroma inside the server's process."""

import contextlib
import logging
import shutil
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tercet_server.knowledge.chroma.collection import CONFIGURATION, CollectionLost, Progress
from tercet_server.models.embedder import Vectors

logger = logging.getLogger(__name__)

_CHECKSUM_FILE = "seal"


class EmbeddedCollection:
    """Has a folder and a client of its own, so that it can be closed, checked or destroyed alone."""

    def __init__(self, folder: Path) -> None:
        import chromadb  # This takes a second, which a server with only small spaces never has to spend.
        from chromadb.config import Settings

        self._folder, self._lock = folder, threading.Lock()
        self._closed = self._damaged = False
        self.used_at = time.monotonic()
        # Unless told otherwise, Chroma reads settings from a .env file in the working folder.
        options: dict[str, Any] = {"anonymized_telemetry": False, "_env_file": None}
        with self._calling(), contextlib.ExitStack() as opening:
            client: Any = chromadb.PersistentClient(folder, Settings(**options))
            self._client = client
            opening.callback(client.close)
            self._chroma = self._client.get_or_create_collection(
                folder.name, configuration=CONFIGURATION, embedding_function=None
            )
            self.progress = Progress.of(self._chroma.metadata)
            opening.pop_all()

    def nearest(self, vectors: Vectors, limit: int) -> list[list[str]]:
        with self._calling():
            return list(self._chroma.query(vectors, n_results=limit, include=[])["ids"])

    def get(self, ids: Sequence[str]) -> tuple[list[str], Vectors]:
        with self._calling():
            found = self._chroma.get(list(ids), include=["embeddings"])
        return found["ids"], found["embeddings"]

    def add(self, ids: Sequence[str], vectors: Vectors) -> None:
        with self._calling():
            self._chroma.upsert(list(ids), vectors)

    def delete(self, ids: Sequence[str]) -> None:
        with self._calling():
            self._chroma.delete(list(ids))

    def record(self, progress: Progress) -> None:
        with self._calling():
            self._chroma.modify(metadata=progress._asdict())
        self.progress = progress

    def scrub(self) -> None:
        """The log is a table in a small SQLite file, which holds nothing else but the ids."""
        with self._calling(), contextlib.closing(sqlite3.connect(self._folder / "chroma.sqlite3")) as file:
            if file.execute("SELECT 1 FROM embeddings_queue WHERE vector IS NOT NULL").fetchall():
                raise RuntimeError("Chroma has not emptied its log")
            file.execute("VACUUM")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._client.close()
        if not self._damaged:
            with contextlib.suppress(OSError):  # Without its checksum, the collection is rebuilt.
                (self._folder / _CHECKSUM_FILE).write_text(_checksum(self._folder))

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        self.used_at = time.monotonic()
        with self._lock:
            if self._closed:
                raise CollectionLost
            try:
                yield
            except Exception as error:
                logger.warning("The vector index %s failed: %s", self._folder.name, error)
                self._damaged = True
                raise CollectionLost from error


class EmbeddedChroma:
    shared = down = False
    max_open = 32  # Each open collection holds 11 files, some threads and 6 MB.

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.RLock()
        self._open: dict[str, EmbeddedCollection] = {}

    def open(self, name: str, create: bool) -> EmbeddedCollection | None:
        """A damaged index can crash the process, so one is opened only if it is unchanged since it was closed."""
        folder = self._folder / name
        with self._lock:
            if name in self._open:
                return self._open[name]
            if folder.exists() and not _take_checksum(folder):
                logger.warning("The vector index %s is damaged or was not closed; rebuilding it from SQL.", name)
                shutil.rmtree(folder)
            if not folder.exists() and not create:
                return None
            while len(self._open) >= self.max_open:
                self.close(min(self._open, key=lambda held: self._open[held].used_at))
            self._open[name] = EmbeddedCollection(folder)
            return self._open[name]

    def opened(self, name: str) -> EmbeddedCollection | None:
        return self._open.get(name)

    def close(self, name: str) -> None:
        with self._lock:
            if collection := self._open.pop(name, None):
                collection.close()

    def close_all(self) -> None:
        for name in list(self._open):
            self.close(name)

    def drop(self, name: str) -> None:
        with self._lock, contextlib.suppress(FileNotFoundError):
            self.close(name)
            shutil.rmtree(self._folder / name)

    def private_names(self) -> list[str]:
        return [path.name for path in self._folder.glob("*") if path.is_dir()]

    def probe(self) -> None:
        pass


def _take_checksum(folder: Path) -> bool:
    """Removes the folder's checksum file, and says whether it matched."""
    file = folder / _CHECKSUM_FILE
    intact = file.is_file() and file.read_bytes() == _checksum(folder).encode()
    file.unlink(missing_ok=True)
    return intact


def _checksum(folder: Path) -> str:
    total = 0
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != _CHECKSUM_FILE:
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    total = zlib.crc32(block, total)
    return str(total)
