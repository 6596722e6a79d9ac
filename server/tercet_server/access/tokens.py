"""Makes tokens and recognises them."""

import hashlib
import os
import secrets
from pathlib import Path

from sqlalchemy import Connection, bindparam, select

from tercet.errors import PermissionDenied, Unauthenticated
from tercet_server import checks
from tercet_server.access.caller import EVERYONE, Caller
from tercet_server.access.tables import tenants, tokens
from tercet_server.storage.database import Database, insert_if_new
from tercet_server.storage.schema import now

OPERATOR = Caller("default", "operator", "admin", operator=True)

_CALLER = select(tokens.c.tenant, tokens.c.agent, tokens.c.role, tokens.c.operator).where(
    tokens.c.hash == bindparam("hash")
)


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def authenticate(self, secret: str) -> Caller:
        with self._database.read() as connection:
            row = connection.execute(_CALLER, {"hash": _hash(secret)}).first()
        if row is None:
            cause = "This server does not know the token" if secret else "No token was sent"
            raise Unauthenticated(f"{cause}. Pass token= or set TERCET_TOKEN; the first one is in DATA/admin.token.")
        return Caller(*row)

    def create(self, caller: Caller, agent: str, role: str, tenant: str) -> str:
        if tenant != caller.tenant and not caller.operator:
            raise PermissionDenied("Only the operator makes tokens for another tenant.")
        holder = Caller(
            checks.name(tenant, "A tenant"), checks.name(agent, "An agent"), checks.one_of(role, EVERYONE, "A role")
        )
        with self._database.write() as connection:
            return _issue(connection, holder)

    def ensure_operator(self, path: Path) -> None:
        """Writes the operator's token at the first start."""
        with self._database.write() as connection:
            if connection.execute(select(tokens.c.hash).where(tokens.c.operator).limit(1)).first():
                return
            path.unlink(missing_ok=True)
            with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                print(_issue(connection, OPERATOR), file=file, flush=True)
                os.fsync(file.fileno())


def _issue(connection: Connection, holder: Caller) -> str:
    secret = f"tct_{secrets.token_urlsafe(32)}"
    insert_if_new(connection, tenants, name=holder.tenant, time=now())
    row = {"tenant": holder.tenant, "agent": holder.agent, "role": holder.role, "operator": holder.operator}
    connection.execute(tokens.insert(), {**row, "hash": _hash(secret), "time": now()})
    return secret


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
