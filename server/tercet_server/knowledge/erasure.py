"""Destroys notes, with their text, terms and vectors."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from itertools import batched

from sqlalchemy import ColumnElement, Connection, Select, and_, or_, select

from tercet.errors import InvalidInput
from tercet_server.access.idempotency import retries
from tercet_server.knowledge.catalogue import versions_of
from tercet_server.knowledge.changes import SpaceWrite
from tercet_server.knowledge.tables import note_fields, notes, passages, spaces
from tercet_server.storage import texts


def erase(
    connection: Connection,
    tenant: str,
    erasure: str,
    *,
    note: str | None = None,
    space: str | None = None,
    subject: str | None = None,
    keys: Select[str] | None = None,
    stored_before: datetime | None = None,
    ids: Collection[str] | None = None,
    sessions: Collection[str] | None = None,
    message: int | None = None,
) -> list[str]:
    """Erases the notes that meet every condition given, or the tenant's, and gives their ids.

    `note` and `subject` take earlier versions too. `sessions` takes what was captured from those sessions, and with
    `message` only from that message. Call `Knowledge.purge` after the commit.
    """
    if "" in (note, space, subject):
        raise InvalidInput("An erasure's scope cannot be empty.")
    scope = select(spaces.c.id).filter_by(tenant=tenant, **({"name": space} if space else {}))
    which = []
    if note:
        which.append(_history(connection, tenant, note))
    if subject:
        which.append(about(tenant, subject))
    if keys is not None:
        which.append(notes.c.key.in_(keys))
    if stored_before:
        which.append(notes.c.stored_at < stored_before)
    if ids is not None:
        which.append(notes.c.id.in_(ids))
    if sessions is not None:
        which.append(notes.c.session_id.in_(sessions))
    if message is not None:
        which.append(notes.c.message == message)
    chosen = select(notes.c.space_id, notes.c.id).where(notes.c.tenant == tenant, *which)
    if space:
        chosen = chosen.where(notes.c.space_id.in_(scope))

    # Spaces are locked first, in one order, so that no note arrives unseen and two erasures cannot deadlock.
    touched = set(connection.scalars(chosen if which else scope))
    changes = [SpaceWrite(connection, tenant, space_id) for space_id in sorted(touched)]
    by_space = defaultdict(list)
    for space_id, id in connection.execute(chosen):
        by_space[space_id].append(id)
    for change in changes:
        _destroy(change, by_space[change.space_id], erasure, whole_space=not which)
    return [id for change in changes for id in by_space[change.space_id]]


def _history(connection: Connection, tenant: str, note: str) -> ColumnElement[bool]:
    """Retention may have taken this version, and left later ones."""
    row = connection.execute(select(notes).filter_by(tenant=tenant, id=note)).first()
    return and_(*versions_of(row)) if row else notes.c.lineage == note


def about(tenant: str | None, subject: str) -> ColumnElement[bool]:
    """With the versions from before a note was given its subject, but none that is about someone else."""
    named = select(notes.c.lineage).filter_by(tenant=tenant, subject=subject).correlate(None)
    return and_(notes.c.lineage.in_(named), or_(notes.c.subject == subject, notes.c.subject.is_(None)))


def _destroy(change: SpaceWrite, note_ids: list[str], erasure: str, whole_space: bool) -> None:
    connection, tenant = change.connection, change.tenant
    for batch in batched(note_ids, 1000):
        texts.erase(connection, tenant, texts.texts.c.owner.in_(batch), erasure)
        connection.execute(note_fields.delete().where(note_fields.c.tenant == tenant, note_fields.c.note_id.in_(batch)))
        connection.execute(notes.delete().where(notes.c.tenant == tenant, notes.c.id.in_(batch)))
    if whole_space:
        change.discard_collection()
        connection.execute(passages.delete().filter_by(tenant=tenant, space_id=change.space_id))
        connection.execute(retries.delete().filter_by(tenant=tenant, owner=change.space_id))
        connection.execute(spaces.delete().filter_by(tenant=tenant, id=change.space_id))
        return
    change.remove_passages(note_ids)
    shared: dict[int, int] = {}
    for batch in batched(note_ids, 1000):
        of_notes = (passages.c.tenant == tenant, passages.c.note_id.in_(batch))
        # A removed passage's row stays for the indexes to follow, but not if it names a person.
        connection.execute(passages.delete().where(*of_notes, passages.c.subject.is_not(None)))
        shared.update(connection.execute(select(passages.c.number, passages.c.windows).where(*of_notes)).all())
    change.erase_vectors(shared)
    change.save(erasures=change.space.erasures + 1)
