"""A space's row: finding it, making it, and checking its model."""

import uuid
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from tercet.errors import Conflict, PermissionDenied
from tercet_server.access.caller import Caller
from tercet_server.common import checks
from tercet_server.knowledge.tables import spaces
from tercet_server.models.embedder import ModelInfo
from tercet_server.models.loading import StoredModel
from tercet_server.storage.database import Database, insert_if_new
from tercet_server.storage.schema import new_id, now

MIN_COLLECTION_PASSAGES = 256  # With fewer, comparing every vector is quicker than asking Chroma.


class SpaceRow(NamedTuple):
    """The table `spaces` explains each field."""

    tenant: str
    name: str
    id: str
    version: int
    size: int
    shared_version: int
    shared_size: int
    erasures: int
    next_expiry: datetime | None
    model: str
    model_name: str
    collection: str

    @property
    def uses_chroma(self) -> bool:
        return self.shared_size >= MIN_COLLECTION_PASSAGES

    @property
    def has_expired_notes(self) -> bool:
        return self.next_expiry is not None and self.next_expiry <= now()

    def check_model(self, model: ModelInfo) -> None:
        if self.model != model.fingerprint:
            state = "was embedded" if self.model else "is partly re-embedded"
            raise Conflict(
                f"The stored knowledge {state} with {self.model_name}, and this server's model is {model.name}. "
                "Vectors of two models cannot be mixed. Serve with the model that made them, or stop the server and "
                "run `tercet reindex --model MODEL`."
            )


SPACE_COLUMNS = spaces.c[SpaceRow._fields]
SPACE_ROWS = select(*SPACE_COLUMNS)
_NAMED = SPACE_ROWS.where(spaces.c.tenant == bindparam("tenant"), spaces.c.name.in_(bindparam("names", expanding=True)))


def find_spaces(connection: Connection, tenant: str, names: Sequence[str]) -> list[SpaceRow]:
    return [SpaceRow(*row) for row in connection.execute(_NAMED, {"tenant": tenant, "names": list(names)})]


def find_space(connection: Connection, tenant: str, name: str) -> SpaceRow | None:
    return next(iter(find_spaces(connection, tenant, [name])), None)


def space_by_id(connection: Connection, tenant: str, id: str, *, lock: bool = False) -> SpaceRow | None:
    query = SPACE_ROWS.filter_by(tenant=tenant, id=id)
    row = connection.execute(query.with_for_update() if lock else query).first()
    return SpaceRow(*row) if row else None


def ensure_space(connection: Connection, tenant: str, name: str, model: ModelInfo) -> SpaceRow:
    while (space := find_space(connection, tenant, name)) is None:
        empty = SpaceRow(
            tenant, name, new_id("space"), 0, 0, 0, 0, 0, None, model.fingerprint, model.name, new_collection_name()
        )
        insert_if_new(connection, spaces, **empty._asdict())
    return space


def stored_model(database: Database) -> StoredModel | None:
    with database.read() as connection:
        row = connection.execute(select(spaces.c.model_name, spaces.c.model).limit(1)).first()
    return StoredModel(*row) if row else None


def granted(caller: Caller, space: str) -> str:
    """Returns the name, if it is valid and the caller may use that space."""
    if not caller.may_use(checks.name(space, "A space's name")):
        raise PermissionDenied(f"This token was not granted the space {space!r}.")
    return space


def new_collection_name() -> str:
    return f"tercet-{uuid.uuid4().hex}"
