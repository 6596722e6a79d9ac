"""The operator's work that opens the database directly, and so needs no token."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from tercet.errors import InvalidInput
from tercet_server.access import tokens
from tercet_server.access.tables import tokens as table
from tercet_server.backup import loading
from tercet_server.runtime.process import claim
from tercet_server.runtime.settings import Settings
from tercet_server.storage import migrate
from tercet_server.storage.database import Database

Progress = Callable[[int, int], None]


def restore(settings: Settings, path: Path, progress: Progress) -> Counter[str]:
    with claim(settings.data), _opened(settings) as database, path.open("rb") as file:
        return loading.restore(database, file, settings.token_file, _advance(file, path, progress))


def import_tenant(settings: Settings, path: Path, progress: Progress) -> tuple[str, Counter[str]]:
    with _opened(settings) as database, path.open("rb") as file:
        return loading.import_tenant(database, file, settings.data, _advance(file, path, progress))


def reset_operator(settings: Settings) -> None:
    with _opened(settings) as database, database.exclusive() as connection:
        if migrate.revision_of(connection) != migrate.NEWEST:
            raise InvalidInput("No server of this version has used that database; pass its --data or --database.")
        tokens.revoke(connection, table.c.operator)
        tokens.issue_operator(connection, settings.token_file)


@contextlib.contextmanager
def _opened(settings: Settings) -> Iterator[Database]:
    try:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.closing(Database(settings.database_url)) as database:
            yield database
    except OSError as error:
        raise InvalidInput(f"{error.filename or settings.data} cannot be used: {error.strerror}.") from None


def _advance(file: IO[bytes], path: Path, progress: Progress) -> Callable[[], None]:
    total = path.stat().st_size
    return lambda: progress(file.tell(), total)
