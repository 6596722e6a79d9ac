"""Changes to a space in SQL, inside one transaction that holds the space's lock."""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from tercet.errors import Conflict
from tercet_server.common.batching import batched
from tercet_server.knowledge.embedder import Card
from tercet_server.knowledge.passages import Prepared
from tercet_server.knowledge.tables import notes, passages, spaces, stale_collections
from tercet_server.storage.database import insert_if_new
from tercet_server.storage.schema import new_id, now

COLLECTION_FROM = 256  # passages; a smaller space is searched straight from its vectors in SQL

_REMOVE = (
    passages.update()
    .where(passages.c.tenant == bindparam("of_tenant"), passages.c.space_id == bindparam("of_space"))
    .where(passages.c.number == bindparam("of_number"))
    .values(terms=None, vectors=None)
)


class SpaceWrite:
    """Call `save` before the transaction ends."""

    def __init__(self, connection: Connection, tenant: str, space_id: str) -> None:
        self.connection, self.tenant, self.space_id = connection, tenant, space_id
        self._row = (spaces.c.tenant == tenant) & (spaces.c.id == space_id)
        self.space = connection.execute(select(spaces).where(self._row).with_for_update()).first()
        if self.space is None:
            raise Conflict("The space was erased during the call; try again.")
        self.version: int = self.space.version
        self.size: int = self.space.size
        self.in_space = (notes.c.tenant == tenant) & (notes.c.space_id == space_id)

    def add_passages(self, of_notes: Iterable[tuple[str, Sequence[Prepared]]]) -> None:
        rows: list[dict[str, Any]] = []
        for note_id, prepared in of_notes:
            for passage in prepared:
                self.version += 1
                place = {"tenant": self.tenant, "space_id": self.space_id, "number": self.version}
                rows.append({**place, "change": self.version, "note_id": note_id, **passage._asdict()})
        self.size += len(rows)
        if rows:
            self.connection.execute(passages.insert(), rows)

    def remove_passages(self, note_ids: Iterable[str]) -> None:
        live = select(passages.c.number).where(passages.c.tenant == self.tenant, passages.c.terms.is_not(None))
        for batch in batched(note_ids, 1000):
            rows = [
                {"of_tenant": self.tenant, "of_space": self.space_id, "of_number": number, "change": change}
                for change, number in enumerate(
                    self.connection.scalars(live.where(passages.c.note_id.in_(batch))).all(), self.version + 1
                )
            ]
            self.version, self.size = self.version + len(rows), self.size - len(rows)
            if rows:
                self.connection.execute(_REMOVE, rows)

    def end(self, which: ColumnElement[bool], state: str, agent: str | None) -> int:
        """Ends the live notes that `which` selects, and counts them."""
        when = notes.c.expires_at if state == "expired" else now()
        ending = notes.update().where(self.in_space, notes.c.state == "live", which)
        ending = ending.values(state=state, ended_at=when, ended_by=agent)
        ended = self.connection.scalars(ending.returning(notes.c.id)).all()
        self.remove_passages(ended)
        return len(ended)

    def expire(self) -> None:
        if is_due(self.space):
            self.end(notes.c.expires_at <= now(), "expired", None)

    def discard_collection(self) -> None:
        """Chroma keeps deleted vectors in its files, so only a new collection is free of them."""
        assert self.space is not None
        if self.version >= COLLECTION_FROM:
            self.connection.execute(stale_collections.insert().values(name=self.space.collection))
        self.connection.execute(spaces.update().where(self._row).values(collection=_collection_name()))

    def save(self, **columns: Any) -> Any:
        """Gives the space's row as it now stands."""
        soonest = select(func.min(notes.c.expires_at)).where(
            self.in_space, notes.c.state == "live", notes.c.expires_at.is_not(None)
        )
        values = {"version": self.version, "size": self.size, "next_expiry": soonest.scalar_subquery(), **columns}
        return self.connection.execute(spaces.update().where(self._row).values(values).returning(spaces)).one()


def find_space(connection: Connection, tenant: str, name: str) -> Any:
    return connection.execute(select(spaces).filter_by(tenant=tenant, name=name)).first()


def ensure_space(connection: Connection, tenant: str, name: str, card: Card) -> Any:
    if found := find_space(connection, tenant, name):
        return found
    fresh = {"id": new_id("space"), "version": 0, "size": 0, "collection": _collection_name()}
    insert_if_new(connection, spaces, tenant=tenant, name=name, model=card.fingerprint, model_name=card.name, **fresh)
    return find_space(connection, tenant, name)


def check_model(space: Any, card: Card) -> None:
    if space.model != card.fingerprint:
        state = "was embedded" if space.model else "is partly re-embedded"
        raise Conflict(
            f"The stored knowledge {state} with {space.model_name}, and this server's model is {card.name}. "
            "Vectors of two models cannot be mixed. Serve with the model that made them, or stop the server and "
            "run `tercet reindex --model MODEL`."
        )


def is_due(space: Any) -> bool:
    return space.next_expiry is not None and bool(space.next_expiry <= now())


def _collection_name() -> str:
    return f"tercet-{uuid.uuid4().hex}"
