"""Keeps deleted bytes out of SQLite's file, at a cost that follows what was written.

`secure_delete` zeroes a deleted row. But when SQLite moves rows between pages it can leave copies of them in a page's
unused middle, and nothing in SQL short of a VACUUM removes those. So Tercet makes every checkpoint itself, and then
zeroes that space in the pages that the log held. The layouts are from https://www.sqlite.org/fileformat2.html.
"""

import contextlib
import mmap
import os
import sqlite3
import struct
import threading
import weakref
from collections.abc import Collection, MutableMapping
from pathlib import Path
from typing import ClassVar

CHECKPOINT_BYTES = 16 * 2**20

_FILE_HEADER, _LOG_HEADER, _FRAME_HEADER = 100, 32, 24  # bytes
_PAGE_HEADERS = {2: 12, 5: 12, 10: 8, 13: 8}  # bytes, by the first byte of each kind of b-tree page
_LAST_POINTER_MAP_KIND = 5
_SCRUBBED = 1  # as the file's `user_version`, it says that every page has been scrubbed once


class _Descriptor:
    """Closing any descriptor of a file drops all the process's locks on it, SQLite's too. So they share this one."""

    _guard = threading.Lock()
    _open: ClassVar[MutableMapping[tuple[int, int], _Descriptor]] = weakref.WeakValueDictionary()

    def __init__(self, path: Path) -> None:
        self.file = path.open("r+b", buffering=0)
        weakref.finalize(self, self.file.close).atexit = False

    @classmethod
    def of(cls, path: Path) -> _Descriptor:
        status = path.stat()
        with cls._guard:
            key = status.st_dev, status.st_ino
            return cls._open.get(key) or cls._open.setdefault(key, cls(path))


class _Layout:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.page_size, self.pages = _pragma(connection, "page_size"), _pragma(connection, "page_count")
        # Other pages start with a page's number, or under `auto_vacuum` with a pointer map's entry. A kind of b-tree
        # page for which those could pass is left alone.
        ambiguous = max(self.pages >> 24, _LAST_POINTER_MAP_KIND if _pragma(connection, "auto_vacuum") else 0)
        self._headers = {kind: size for kind, size in _PAGE_HEADERS.items() if kind > ambiguous}

    def residue(self, number: int, page: bytes) -> range | None:
        """The space between a b-tree page's cell pointers and its cells, if it holds anything but zeros."""
        if len(page) < self.page_size or number > self.pages:
            return None
        at = _FILE_HEADER if number == 1 else 0
        kind, _, cells, first_cell = struct.unpack_from(">BHHH", page, at)
        if kind not in self._headers:
            return None
        start, end = at + self._headers[kind] + 2 * cells, first_cell or 65_536
        return range(start, end) if start < end <= len(page) and page[start:end] != bytes(end - start) else None


class SqliteFile:
    """Keep it until the last connection to the file is closed."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._log = Path(f"{self._path}-wal")
        # While this file exists, pages may have left the log without being scrubbed.
        self._unfinished = Path(f"{self._path}-scrub")
        self._descriptor = _Descriptor.of(path)

    def log_bytes(self) -> int:
        try:
            return self._log.stat().st_size
        except FileNotFoundError:
            return 0

    def checkpoint(self, truncate: bool = False) -> bool:
        """Moves the log into the file, and scrubs its pages. False if a reader or another process's write prevents it.

        Raises `sqlite3.Error` or `OSError`.
        """
        with self._connect() as locking, self._connect() as moving:
            # Under this lock, and with the whole log moved, nothing else can write to the file.
            if not (_begin_writing(locking) and self._move_and_scrub(locking, moving)):
                return False
            before = _pragma(moving, "data_version")
            locking.commit()
            if not truncate:
                return True
            # This also makes every other connection drop the pages that it has cached.
            busy = moving.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            if _pragma(moving, "data_version") != before:  # A write slipped in, and its pages were moved too.
                self._unfinished.touch()
                return False
            return not busy

    def remove_empty_log(self) -> None:
        """Leaves the database as one file. SQLite does that on closing, unless another connection is open."""
        if self._log.exists() and not self.log_bytes():
            with contextlib.suppress(sqlite3.Error), self._connect() as connection:  # An empty log does no harm.
                _pragma(connection, "user_version")
                connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, False)

    def _move_and_scrub(self, locking: sqlite3.Connection, moving: sqlite3.Connection) -> bool:
        is_new = _pragma(locking, "user_version") != _SCRUBBED  # or it is from an earlier release
        was_interrupted = self._unfinished.exists()
        self._unfinished.touch()
        busy, frames, moved = moving.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if busy or moved < frames:  # The log stays, so the next checkpoint finds its pages.
            if not was_interrupted:
                self._unfinished.unlink()
            return False
        layout = _Layout(locking)
        every_page = range(1, layout.pages + 1)
        self._scrub(every_page if is_new or was_interrupted else self._pages_with_residue(frames, layout), layout)
        self._unfinished.unlink()
        if is_new:
            locking.execute(f"PRAGMA user_version={_SCRUBBED}")
        return True

    def _connect(self) -> contextlib.closing[sqlite3.Connection]:
        """It never creates the file, since SQLite would then delete the log of one that was moved away."""
        connection = sqlite3.connect(f"{self._path.as_uri()}?mode=rw", timeout=0, isolation_level=None, uri=True)
        configure(connection)
        return contextlib.closing(connection)

    def _pages_with_residue(self, frames: int, layout: _Layout) -> list[int]:
        if frames <= 0:
            return []
        with self._log.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
            starts = (_LOG_HEADER + i * (_FRAME_HEADER + layout.page_size) for i in range(frames))
            newest = {int.from_bytes(log[start : start + 4]): start + _FRAME_HEADER for start in starts}
            return [number for number, at in newest.items() if layout.residue(number, log[at : at + layout.page_size])]

    def _scrub(self, numbers: Collection[int], layout: _Layout) -> None:
        file = self._descriptor.file
        for number in numbers:
            start = file.seek((number - 1) * layout.page_size)
            if residue := layout.residue(number, file.read(layout.page_size)):
                file.seek(start + residue.start)
                file.write(bytes(len(residue)))
        if numbers:
            os.fsync(file.fileno())


def configure(connection: sqlite3.Connection) -> None:
    """Keeps a connection from making checkpoints of its own."""
    connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
    connection.execute("PRAGMA wal_autocheckpoint=0")
    # The log is cut back to this size when it starts anew, so a longer one shows that a checkpoint is due.
    connection.execute(f"PRAGMA journal_size_limit={CHECKPOINT_BYTES}")


def _begin_writing(connection: sqlite3.Connection) -> bool:
    try:
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):
            return False
        raise
    return True


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])
