"""Makes tokens, recognises them and ends them."""

import base64
import hashlib
import hmac
import os
import secrets
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, select

from tercet.admin_records import Token
from tercet.errors import Conflict, InvalidInput, NotFound, PermissionDenied, Unauthenticated
from tercet_server.access.caller import EVERYONE, Caller, Role
from tercet_server.access.tables import tenants, tokens
from tercet_server.common import checks
from tercet_server.storage.database import Database, insert_if_new
from tercet_server.storage.pages import Page
from tercet_server.storage.schema import new_id, now

MAX_GRANTS = 1000

_OPERATOR = {"tenant": "default", "agent": "operator", "role": Role.ADMIN, "operator": True}
_COLUMNS = tokens.c["tenant", "agent", "role", "operator", "spaces", "id", "expires_at", "revoked_at"]
_CALLER = select(*_COLUMNS).where(tokens.c.hash == bindparam("hash"))


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def authenticate(self, secret: str) -> Caller:
        """Asks SQL every time, so that a revocation holds at once on every replica."""
        with self._database.read() as connection:
            row = connection.execute(_CALLER, {"hash": _hash(secret)}).first()
        if row is None:
            cause = "This server does not know the token" if secret else "No token was sent"
            raise Unauthenticated(
                f"{cause}. Pass token= or --token, or set TERCET_TOKEN. The first one is admin.token in the server's "
                "data folder, which a local client finds if TERCET_DATA names it."
            )
        tenant, agent, role, operator, spaces, id, expires_at, revoked_at = row
        if (state := _state(expires_at, revoked_at)) != "live":
            raise Unauthenticated(f"The token {id} is {state}; ask an admin for a new one.")
        granted = None if spaces is None else frozenset(spaces)
        key = hashlib.sha256(b"key " + secret.encode()).digest()
        return Caller(tenant, agent, Role(role), operator, granted, id, key)

    def create(
        self,
        caller: Caller,
        *,
        tenant: str,
        agent: str,
        role: str,
        spaces: Collection[str] | None,
        expires_at: datetime | None,
        request_id: str,
    ) -> tuple[str, str]:
        """Returns the secret and the id. The secret is derived from the request's id, so a retry gets the same one."""
        holder = {
            "tenant": checks.name(caller.tenant_named(tenant), "A tenant"),
            "agent": checks.name(agent, "An agent"),
            "role": checks.one_of(role, EVERYONE, "A role"),
            "operator": False,
            "spaces": None if spaces is None else _checked_grant(role, spaces),
            "expires_at": expires_at,
        }
        if expires_at and expires_at <= now():
            raise InvalidInput("expires_at lies in the past.")
        seed = hmac.digest(caller.key, request_id.encode(), "sha256") if request_id else secrets.token_bytes(32)
        secret = _secret(seed)
        with self._database.write() as connection:
            _issue(connection, secret, holder)
            row = connection.execute(select(tokens).filter_by(hash=_hash(secret))).one()
        if any(getattr(row, column) != value for column, value in holder.items()):
            raise Conflict("This request id was already used for a different token; give each its own.")
        return secret, row.id

    def page(self, caller: Caller, tenant: str, page: Page) -> tuple[list[Token], str]:
        query = select(tokens).filter_by(tenant=caller.tenant_named(tenant))
        with self._database.read() as connection:
            rows, following = page.fetch(connection, query, tokens.c.created, tokens.c.id)
        return [_record(row) for row in rows], following

    def revoke(self, caller: Caller, id_or_secret: str) -> Token:
        given = id_or_secret.strip()
        which = tokens.c.id == given[:100] if given.startswith("tok_") else tokens.c.hash == _hash(given)
        with self._database.write() as connection:
            row = connection.execute(select(tokens).where(which)).first()
            if row is None or not (caller.operator or row.tenant == caller.tenant):
                raise NotFound("There is no token with that id or secret; `tercet tokens list` shows the ids.")
            if row.operator:
                raise PermissionDenied("The operator's token is replaced with `tercet tokens reset-operator`.")
            revoke(connection, which)
            return _record(connection.execute(select(tokens).where(which)).one())

    def ensure_operator(self, path: Path) -> None:
        """Writes the operator's token at the first start on a database."""
        with self._database.exclusive() as connection:
            if not connection.execute(select(tokens.c.id).where(tokens.c.operator).limit(1)).first():
                issue_operator(connection, path)


def issue_operator(connection: Connection, path: Path) -> None:
    """Writes the file before the commit, so that a crash cannot leave an operator whose secret is lost."""
    secret = _secret(secrets.token_bytes(32))
    _issue(connection, secret, _OPERATOR)
    path.unlink(missing_ok=True)
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        print(secret, file=file, flush=True)
        os.fsync(file.fileno())


def revoke(connection: Connection, *which: ColumnElement[bool]) -> int:
    return connection.execute(
        tokens.update().where(tokens.c.revoked_at.is_(None), *which).values(revoked_at=now())
    ).rowcount


def _checked_grant(role: str, spaces: Collection[str]) -> list[str]:
    if role != Role.AGENT:
        raise InvalidInput("Spaces are granted to the role agent only; admins and auditors see their whole tenant.")
    if len(spaces) > MAX_GRANTS:
        raise InvalidInput(f"A token is granted at most {MAX_GRANTS:,} spaces by name.")
    return sorted({checks.name(space, "A space") for space in spaces})


def _issue(connection: Connection, secret: str, holder: dict[str, Any]) -> None:
    if not connection.execute(select(tokens.c.id).filter_by(hash=_hash(secret))).first():
        insert_if_new(connection, tenants, name=holder["tenant"], time=now())
        connection.execute(tokens.insert(), {**holder, "hash": _hash(secret), "id": new_id("tok"), "created": now()})


def _record(row: Row[Any]) -> Token:
    columns = {name: value for name, value in row._mapping.items() if name != "hash"}
    return Token(**columns, state=_state(row.expires_at, row.revoked_at))


def _state(expires_at: datetime | None, revoked_at: datetime | None) -> str:
    return "revoked" if revoked_at else "expired" if expires_at and expires_at <= now() else "live"


def _secret(seed: bytes) -> str:
    return f"tct_{base64.urlsafe_b64encode(seed).decode().rstrip('=')}"


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
