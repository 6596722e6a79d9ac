"""Changes to a space in SQL, inside one transaction that holds the space's lock."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from tercet.errors import Conflict
from tercet_server.knowledge import filters
from tercet_server.knowledge.passages import NewPassage
from tercet_server.knowledge.spaces import (
    MIN_COLLECTION_PASSAGES,
    SPACE_COLUMNS,
    SpaceRow,
    new_collection_name,
    space_by_id,
)
from tercet_server.knowledge.tables import (
    NoteRow,
    NoteState,
    erased_vectors,
    note_fields,
    notes,
    passages,
    spaces,
    stale_collections,
)
from tercet_server.storage import texts
from tercet_server.storage.schema import now, recorded_time

_MOST_ERASED_IN_PLACE = 0.2  # as a share of the passages that stay
_UPDATE_PASSAGE = passages.update().where(
    passages.c.tenant == bindparam("of_tenant"),
    passages.c.space_id == bindparam("of_space"),
    passages.c.number == bindparam("of_number"),
)
_NEXT_EXPIRY = select(func.min(notes.c.expires_at)).where(
    notes.c.tenant == bindparam("of_tenant"),
    notes.c.space_id == bindparam("of_space"),
    notes.c.state == NoteState.LIVE,
    notes.c.expires_at.is_not(None),
)
_SAVE = (
    spaces.update()
    .where(spaces.c.tenant == bindparam("of_tenant"), spaces.c.id == bindparam("of_space"))
    .values(next_expiry=_NEXT_EXPIRY.scalar_subquery())
    .returning(*SPACE_COLUMNS)
)


class SpaceWrite:
    """Call `save` before the transaction ends."""

    def __init__(self, connection: Connection, tenant: str, space_id: str) -> None:
        self.connection, self.tenant, self.space_id = connection, tenant, space_id
        if (space := space_by_id(connection, tenant, space_id, lock=True)) is None:
            raise Conflict("The space was erased during the call; try again.")
        self.space = space
        self.in_space = (notes.c.tenant == tenant) & (notes.c.space_id == space_id)
        self._version, self._size = space.version, space.size
        self._shared_version, self._shared_size = space.shared_version, space.shared_size
        self._collection = space.collection
        self._key = {"of_tenant": tenant, "of_space": space_id}

    def next_number(self) -> int:
        self._version += 1
        return self._version

    def add_notes(self, new: Sequence[tuple[NoteRow, texts.Text]]) -> None:
        self.connection.execute(notes.insert(), [vars(note) for note, _ in new])
        owned = [{"tenant": self.tenant, "owner": note.id, **text._asdict()} for note, text in new]
        self.connection.execute(texts.texts.insert(), owned)
        fields = [
            {"tenant": self.tenant, "space_id": self.space_id, "note_id": note.id, "position": position, **field}
            for note, _ in new
            for position, field in enumerate(filters.fields(json.loads(note.metadata_json)))
        ]
        if fields:
            self.connection.execute(note_fields.insert(), fields)

    def add_passages(self, of_notes: Iterable[tuple[str, str | None, Sequence[NewPassage]]]) -> None:
        """Takes each note's id, subject and passages."""
        rows: list[dict[str, Any]] = []
        for note_id, subject, new in of_notes:
            for passage in new:
                number = self._count_change(subject, growth=1)
                place = {"tenant": self.tenant, "space_id": self.space_id, "number": number, "change": number}
                rows.append({**place, "note_id": note_id, "subject": subject, **passage._asdict()})
        if rows:
            self.connection.execute(passages.insert(), rows)

    def add_vectors(self, embedded: dict[int, tuple[int, bytes]]) -> None:
        """Takes windows and vectors by passage number, and gives them to the passages that still lack them."""
        waiting = select(passages.c.number, passages.c.subject).filter_by(tenant=self.tenant, space_id=self.space_id)
        waiting = waiting.where(passages.c.number.in_(embedded), filters.LACKS_VECTORS)
        for number, subject in self.connection.execute(waiting).all():
            windows, vectors = embedded[number]
            values = {"change": self._count_change(subject, growth=0), "windows": windows, "vectors": vectors}
            self.connection.execute(_UPDATE_PASSAGE, {**self._key, "of_number": number, **values})

    def remove_passages(self, note_ids: Iterable[str]) -> None:
        live = select(passages.c.number, passages.c.subject).filter_by(tenant=self.tenant)
        live = live.where(passages.c.terms.is_not(None))
        emptied = {**self._key, "terms": None, "vectors": None}
        for batch in batched(note_ids, 1000):
            rows = [
                {**emptied, "of_number": number, "change": self._count_change(subject, growth=-1)}
                for number, subject in self.connection.execute(live.where(passages.c.note_id.in_(batch))).all()
            ]
            if rows:
                self.connection.execute(_UPDATE_PASSAGE, rows)

    def end(self, which: ColumnElement[bool], state: NoteState, agent: str | None) -> int:
        """Ends the live notes that `which` selects, and counts them."""
        when = notes.c.expires_at if state is NoteState.EXPIRED else recorded_time()
        ending = notes.update().where(self.in_space, notes.c.state == NoteState.LIVE, which)
        ending = ending.values(state=state, ended_at=when, ended_by=agent)
        ended = self.connection.scalars(ending.returning(notes.c.id)).all()
        self.remove_passages(ended)
        return len(ended)

    def expire(self) -> None:
        if self.space.has_expired_notes:
            self.end(notes.c.expires_at <= now(), NoteState.EXPIRED, None)

    def erase_vectors(self, windows_by_passage: Mapping[int, int]) -> None:
        """Lists the vectors that Chroma must destroy. For a large part of the space, a new collection costs less."""
        if len(windows_by_passage) > self._shared_size * _MOST_ERASED_IN_PLACE:
            self.discard_collection()
        elif windows_by_passage and self._shared_version >= MIN_COLLECTION_PASSAGES:
            rows = [{"number": number, "windows": windows} for number, windows in windows_by_passage.items()]
            self.connection.execute(erased_vectors.insert().values(collection=self._collection), rows)

    def discard_collection(self) -> None:
        if self._shared_version >= MIN_COLLECTION_PASSAGES:
            self.connection.execute(stale_collections.insert().values(name=self._collection))
        self._collection = new_collection_name()

    def save(self, **columns: object) -> SpaceRow:
        """Returns the space's row as it now stands."""
        columns |= {"version": self._version, "size": self._size, "collection": self._collection}
        columns |= {"shared_version": self._shared_version, "shared_size": self._shared_size}
        return SpaceRow(*self.connection.execute(_SAVE, self._key | columns).one())

    def _count_change(self, subject: str | None, growth: int) -> int:
        """Numbers a change to one passage, which adds `growth` to the live ones."""
        number = self.next_number()
        self._size += growth
        if subject is None:
            self._shared_version, self._shared_size = number, self._shared_size + growth
        return number
