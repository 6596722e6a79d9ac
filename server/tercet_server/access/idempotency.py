"""Records of writes by request id, so that a retried write happens once."""

import json
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import Column, Connection, Index, Table, Text, bindparam, select

from tercet.errors import Conflict
from tercet_server.access.caller import Caller
from tercet_server.storage.schema import Name, metadata
from tercet_server.storage.texts import digest

retries = Table(
    "retries",
    metadata,
    Column("tenant", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("owner", Name, nullable=False),  # deleted when this session, task or space is erased
    Column("fingerprint", Name, nullable=False),
    Column("result", Text, nullable=False),  # ids and numbers as JSON, never users' text
    Index(None, "tenant", "owner"),
    sqlite_with_rowid=False,
)

_INSERT = retries.insert()
_FIND = select(retries.c.fingerprint, retries.c.result).where(
    retries.c.tenant == bindparam("tenant"), retries.c.key == bindparam("key")
)


@dataclass(frozen=True)
class IdempotencyKey:
    """One write's identity. With no request id it is never found and never recorded."""

    tenant: str
    key: str
    fingerprint: str
    options: str = ""  # a digest of the settings that change the reply, but not what is stored

    @classmethod
    def of(cls, caller: Caller, scope: str, request_id: str, content: bytes) -> Self:
        key = digest(f"{caller.agent}\0{scope}\0{request_id}".encode())[:22] if request_id else ""
        return cls(caller.tenant, key, digest(request_id.encode() + content)[:11])

    def first_result(self, connection: Connection) -> Any:
        """What the write returned the first time, or None if this is the first time."""
        row = connection.execute(_FIND, {"tenant": self.tenant, "key": self.key}).first() if self.key else None
        if row is None:
            return None
        if row.fingerprint != self.fingerprint:
            raise Conflict("This key was already used for a different write; give each write its own.")
        return json.loads(row.result)

    def record(self, connection: Connection, owner: str, result: object) -> None:
        if self.key:
            identity = {"tenant": self.tenant, "key": self.key, "fingerprint": self.fingerprint}
            connection.execute(_INSERT, {**identity, "owner": owner, "result": json.dumps(result)})


NO_KEY = IdempotencyKey("", "", "")
