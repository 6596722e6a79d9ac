"""Users' text, in rows that can be erased.

A text's id is its salted digest. A hash chain that covers the id therefore covers the text, and still verifies once
the text and its salt are destroyed.
"""

import base64
import hashlib
import os
from collections.abc import Collection, Iterable
from itertools import batched
from typing import NamedTuple

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Dialect,
    Index,
    Integer,
    LargeBinary,
    Table,
    TypeDecorator,
    bindparam,
    select,
    type_coerce,
)

from tercet_server.storage import compression
from tercet_server.storage.database import INSERTS
from tercet_server.storage.schema import Name, metadata

texts = Table(
    "texts",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("id", Name, primary_key=True),
    Column("owner", Name, nullable=False),  # the id of the session, task or note with which it is erased
    Column("erasure", Name),  # the id of the erasure that emptied it
    Column("size", Integer),  # in bytes, before any compression
    Column("salt", LargeBinary),
    Column("body", LargeBinary),
    Index(None, "tenant", "owner"),
)


class _Decompressed(TypeDecorator[bytes]):
    impl = LargeBinary
    cache_ok = True

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        return value and compression.unpack(value)


# Select this to read a text. The column `body` holds the stored bytes, which may be compressed.
json_body = type_coerce(texts.c.body, _Decompressed()).label("body")

_INSERT = {name: insert(texts).on_conflict_do_nothing() for name, insert in INSERTS.items()}
_BODIES = select(texts.c.id, texts.c.body).where(
    texts.c.tenant == bindparam("tenant"), texts.c.id.in_(bindparam("ids", expanding=True))
)


class Text(NamedTuple):
    id: str
    size: int
    salt: bytes
    body: bytes


def seal(content: bytes, *, packed: bool = False, seed: bytes = b"") -> Text:
    """`packed` compresses JSON that no query looks into. Read it back with `load_json` or `json_body`.

    The same content and `seed` give the same text, which is stored once. A seed must be as secret as a salt.
    """
    salt = hashlib.sha256(seed + content).digest()[:16] if seed else os.urandom(16)
    body = compression.pack(content) if packed else content
    return Text(digest(salt + body), len(content), salt, body)


def digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def store(connection: Connection, tenant: str, owner: str, sealed: Iterable[Text]) -> None:
    """In the order of their ids, which for a large batch is much quicker than at random."""
    if rows := [{"tenant": tenant, "owner": owner, **text._asdict()} for text in sorted(sealed)]:
        connection.execute(_INSERT[connection.dialect.name], rows)


def load_json(connection: Connection, tenant: str, ids: Iterable[str]) -> dict[str, bytes | None]:
    """The decompressed body of each text, or None where it is erased."""
    return {id: body and compression.unpack(body) for id, body in load(connection, tenant, ids).items()}


def load(connection: Connection, tenant: str, ids: Iterable[str]) -> dict[str, bytes | None]:
    """The body of each text, or None where it is erased."""
    bodies: dict[str, bytes | None] = {}
    for batch in batched(set(ids), 1000):
        bodies.update(connection.execute(_BODIES, {"tenant": tenant, "ids": batch}).all())
    return bodies


def delete(connection: Connection, tenant: str, ids: Collection[str]) -> None:
    """Removes working copies, which no chain covers."""
    connection.execute(texts.delete().where(texts.c.tenant == tenant, texts.c.id.in_(ids)))


def erase(connection: Connection, tenant: str, which: ColumnElement[bool], erasure: str) -> int:
    """Destroys the texts that `which` selects, and counts them."""
    chosen = texts.update().where(texts.c.tenant == tenant, texts.c.erasure.is_(None), which)
    return connection.execute(chosen.values(erasure=erasure, size=None, salt=None, body=None)).rowcount
