"""Chroma inside the server's process."""

import contextlib
import logging
import shutil
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path

from tercet_server.knowledge.chroma.collection import Collection, Lost, connect, get_or_create

logger = logging.getLogger(__name__)

_SEAL = "seal"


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
            api = connect(is_persistent=True, persist_directory=str(folder))
            return Collection(name, api, get_or_create(api, name), self.failures, threading.Lock())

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
