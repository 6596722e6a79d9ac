"""Collections of vectors in Chroma, embedded or on a server. They hold numbers and vectors, and never text."""

import contextlib
import logging
import shutil
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tercet.errors import InvalidInput
from tercet_server.knowledge.embedder import Vectors

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 3
_SEAL = "seal"
# What Chroma has not synced it adds again on opening, all at once, and in an empty graph that strands some vectors.
_HNSW = {"space": "cosine", "max_neighbors": 32, "sync_threshold": 256, "num_threads": 1}


class Lost(Exception):
    """The collection was closed, dropped or damaged. SQL still has its vectors."""


class Down(Exception):
    """The Chroma server does not answer."""


class Collection:
    """`progress` says how far it follows SQL. Calls raise `Lost` or `Down`."""

    def __init__(self, store: "Embedded | Remote", name: str, api: Any, model: Any) -> None:
        from chromadb.api.models.Collection import Collection as ChromaCollection

        self.name, self.api, self.used_at, self.closed = name, api, time.monotonic(), False
        self.progress: dict[str, Any] = {"reached": 0, "removed": 0, "last_note": "", **(model.metadata or {})}
        self._store, self._chroma = store, ChromaCollection(api, model, embedding_function=None)
        self.lock = threading.Lock() if isinstance(store, Embedded) else contextlib.nullcontext()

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
        with self._store.failures(self.name), self.lock:
            if self.closed:
                raise Lost
            yield


class Embedded:
    """A folder for each collection, so that one can be closed, checked or destroyed without touching the others."""

    max_open = 32  # each holds 11 files, some threads and 6 MB
    down = False

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._damaged: set[str] = set()

    def open(self, name: str, create: bool) -> Collection | None:
        """A damaged index can crash the process, so only one that was sealed on closing is opened again."""
        folder = self._folder / name
        with self.failures(name):
            if folder.exists() and (name in self._damaged or not _unseal(folder)):
                logger.warning("The vector index %s is damaged or was not closed; rebuilding it from SQL.", name)
                shutil.rmtree(folder)
            self._damaged.discard(name)
            if not folder.exists() and not create:
                return None
            api = _connect(is_persistent=True, persist_directory=str(folder))
            return Collection(self, name, api, _get_or_create(api, name))

    def close(self, collection: Collection) -> None:
        with collection.lock:
            collection.closed = True
            collection.api._system.stop()
        folder = self._folder / collection.name
        with contextlib.suppress(OSError):  # with no seal it is rebuilt
            if collection.name not in self._damaged:
                (folder / _SEAL).write_text(_checksum(folder))

    def drop(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._folder / name)

    def probe(self) -> None:
        pass

    @contextlib.contextmanager
    def failures(self, name: str) -> Iterator[None]:
        try:
            yield
        except Lost:
            raise
        except Exception as error:
            logger.warning("The vector index %s failed: %s", name, error)
            self._damaged.add(name)
            raise Lost from error


class Remote:
    max_open = 10_000  # only handles

    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        try:
            host, port = address.hostname, address.port or (443 if address.scheme == "https" else 80)
        except ValueError:
            host = None
        if address.scheme not in ("http", "https") or not host:
            raise InvalidInput("--chroma must be a URL such as http://chroma:8000.")
        self._api = _connect(
            chroma_api_impl="chromadb.api.fastapi.FastAPI",
            chroma_server_host=host,
            chroma_server_http_port=port,
            chroma_server_ssl_enabled=address.scheme == "https",
        )
        self._api._session.timeout = _TIMEOUT_SECONDS  # the client has none, and no setting for one
        self.down = False

    def open(self, name: str, create: bool) -> Collection | None:
        with contextlib.suppress(Lost), self.failures(name):
            model = _get_or_create(self._api, name) if create else self._api.get_collection(name)
            return Collection(self, name, self._api, model)
        return None

    def close(self, collection: Collection) -> None:
        collection.closed = True

    def drop(self, name: str) -> None:
        with contextlib.suppress(Lost), self.failures(name):
            self._api.delete_collection(name)

    def probe(self) -> None:
        """Once it is down no call waits for it, until this finds it up again."""
        try:
            self._api.heartbeat()
        except Exception as error:
            self._went_down(error)
        else:
            if self.down:
                logger.info("Chroma answers again.")
            self.down = False

    @contextlib.contextmanager
    def failures(self, name: str) -> Iterator[None]:
        from chromadb.errors import InternalError, NotFoundError

        if self.down:
            raise Down
        try:
            yield
        except (Lost, NotFoundError) as error:
            raise Lost from error
        except Exception as error:
            if isinstance(error, InternalError) and self._deleted(name):
                logger.warning("The vector index %s is damaged (%s); rebuilding it from SQL.", name, error)
                raise Lost from error
            self._went_down(error)
            raise Down from error

    def _deleted(self, name: str) -> bool:
        try:
            self._api.delete_collection(name)
        except Exception:  # then the fault is the server's, not the collection's
            return False
        return True

    def _went_down(self, error: Exception) -> None:
        if not self.down:
            logger.error("Chroma does not answer (%s: %s); recall goes on with keywords.", type(error).__name__, error)
        self.down = True


def _connect(**options: Any) -> Any:
    """Below Chroma's own client, which is cached for ever and calls its server before a timeout can be set."""
    from chromadb.api import ServerAPI  # a second to import, which a server with only small spaces never needs
    from chromadb.config import Settings, System

    options |= {"anonymized_telemetry": False, "_env_file": None}  # else it reads the working folder's .env
    system = System(Settings(**options))
    api = system.instance(ServerAPI)  # type: ignore[type-abstract]
    system.start()
    return api


def _get_or_create(api: Any, name: str) -> Any:
    return api.create_collection(name, configuration={"hnsw": _HNSW}, get_or_create=True)


def _unseal(folder: Path) -> bool:
    seal = folder / _SEAL
    intact = seal.is_file() and seal.read_bytes() == _checksum(folder).encode()
    seal.unlink(missing_ok=True)
    return intact


def _checksum(folder: Path) -> str:
    total = 0
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != _SEAL:
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    total = zlib.crc32(block, total)
    return str(total)
