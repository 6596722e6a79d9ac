"""Files that hold users' text: backups and exports."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tercet.errors import InvalidInput


@contextlib.contextmanager
def private_file(target: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    """Opens a file for writing that appears whole or not at all, and that only its owner can read."""
    try:
        with tempfile.TemporaryDirectory(prefix=".tercet-", dir=target.parent) as folder:
            partial = Path(folder) / "partial"
            partial.touch(0o600)
            with partial.open(mode, **options) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
    except OSError as error:
        raise InvalidInput(f"{target} cannot be written: {error.strerror}.") from error
