"""Embeds every live note with another model. Each batch commits, so an interrupted run resumes."""

import contextlib
from collections.abc import Callable, Iterator

from sqlalchemy import func, select

from tercet.errors import InvalidInput
from tercet_server.knowledge import catalogue
from tercet_server.knowledge.changes import SpaceWrite
from tercet_server.knowledge.passages import prepare
from tercet_server.knowledge.spaces import SPACE_ROWS, SpaceRow
from tercet_server.knowledge.tables import NoteState, notes, spaces
from tercet_server.models.embedder import Embedder
from tercet_server.models.loading import open_embedder
from tercet_server.runtime.settings import Settings
from tercet_server.storage.database import Database
from tercet_server.storage.migrate import migrate
from tercet_server.storage.pages import Page

_BATCH_NOTES, _BATCH_BYTES = 100, 100_000


def reindex(settings: Settings, progress: Callable[[int, int], None]) -> int:
    """Gives the number of notes embedded. The next server drops the old collections and builds new ones."""
    if not settings.database and not (settings.data / "tercet.db").exists():
        raise InvalidInput(f"There is no database in {settings.data}; pass the server's --data or --database.")
    with contextlib.ExitStack() as stack:
        database = stack.enter_context(contextlib.closing(Database(settings.database_url)))
        migrate(database)
        embedder = stack.enter_context(contextlib.closing(open_embedder(settings)))
        target = embedder.info.fingerprint
        with database.read() as connection:
            pending = [SpaceRow(*row) for row in connection.execute(SPACE_ROWS.where(spaces.c.model != target))]
            left = select(func.count()).where(notes.c.state == NoteState.LIVE, notes.c.model != target)
            done, total = 0, connection.execute(left).scalar_one()
        for space in pending:
            for count in _reindex_space(database, embedder, space):
                done += count
                progress(done, total)
        return done


def _reindex_space(database: Database, embedder: Embedder, space: SpaceRow) -> Iterator[int]:
    model = embedder.info
    with database.write() as connection:
        # With no model on record, no server will use the space until it is done.
        SpaceWrite(connection, space.tenant, space.id).save(model="", model_name=model.name)
    which = [notes.c.tenant == space.tenant, notes.c.space_id == space.id, notes.c.state == NoteState.LIVE]
    which.append(notes.c.model != model.fingerprint)
    token = None
    while token != "":
        with database.read() as connection:
            found, token = catalogue.page(
                connection, space.tenant, which, Page(_BATCH_NOTES, token or ""), _BATCH_BYTES
            )
        prepared = dict(
            zip((n.id for n in found), prepare(embedder, [n.text for n in found], space.tenant), strict=True)
        )
        with database.write() as connection:
            change = SpaceWrite(connection, space.tenant, space.id)
            marking = notes.update().where(*which, notes.c.id.in_(prepared)).values(model=model.fingerprint)
            still_live = set(connection.scalars(marking.returning(notes.c.id)))
            change.remove_passages(still_live)
            change.add_passages((note.id, note.subject, prepared[note.id]) for note in found if note.id in still_live)
            change.save()
        yield len(found)
    with database.write() as connection:
        change = SpaceWrite(connection, space.tenant, space.id)
        change.discard_collection()
        change.save(model=model.fingerprint)
