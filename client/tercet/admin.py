"""Tokens, erasure, backup and export."""

import functools
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from tercet import wire
from tercet.admin_records import Erasure, Token
from tercet.arguments import listed
from tercet.connection import SyncTransport
from tercet.errors import InvalidInput
from tercet.operation import Handle, HasId, Steps, Transport, ask, collect, id_of, operation
from tercet.private_file import private_file
from tercet.v1 import admin_pb2 as pb

Progress = Callable[[int, int], None]  # bytes so far, and in all


class AdminCalls[Mode: Transport](Handle[Mode]):
    @operation
    def create_token(
        self,
        agent: str,
        role: str = "agent",
        tenant: str | None = None,
        *,
        spaces: Iterable[str] | None = None,
        expires_at: datetime | None = None,
    ) -> Steps[str]:
        """Returns the secret of a new token for the role `admin`, `agent` or `auditor`.

        The operator's first token for a tenant creates that tenant. `spaces` keeps an agent to those spaces.
        """
        grant = None if spaces is None else {"names": listed(spaces)}
        request = wire.encode(
            pb.CreateTokenRequest, agent=agent, role=role, tenant=tenant, spaces=grant, expires_at=expires_at
        )
        return (yield from ask(request, pb.CreateTokenResponse)).secret

    @operation
    def tokens(self, tenant: str | None = None) -> Steps[list[Token]]:
        """The tenant's tokens, oldest first, including those that have ended."""
        return (yield from collect(wire.encode(pb.ListTokensRequest, tenant=tenant), "tokens", Token))

    @operation
    def revoke_token(self, token: Token | str) -> Steps[Token]:
        """Ends a token at once, on every replica. Takes the token, its id or its secret."""
        request = wire.encode(pb.RevokeTokenRequest, token=id_of(token))
        return wire.decode(Token, (yield from ask(request, pb.Token)))

    @operation
    def erase(
        self,
        *,
        note: HasId | str | None = None,
        session: HasId | str | None = None,
        task: HasId | str | None = None,
        space: str | None = None,
        subject: str | None = None,
        tenant: str | None = None,
        message: str | None = None,
        retention: Mapping[str, float] | None = None,
        dry_run: bool = False,
    ) -> Steps[Erasure]:
        """Destroys one of these for good, with what Tercet derived from it, and returns the counts. Admins only.

        A session can also be given by name. With `session`, `message="m12"` erases only that message. `retention` takes
        days by "sessions", "tasks", "notes" or "notes:SPACE", and erases what is older. `dry_run` only counts.
        """
        scopes = {"note": note, "session": session, "task": task, "space": space, "subject": subject, "tenant": tenant}
        given: dict[str, Any] = {kind: id_of(value) for kind, value in scopes.items() if value is not None}
        if message is not None:
            given["message"] = f"{given.pop('session')}:{message}" if "session" in given else message
        if retention is not None:
            given["retention"] = {"days": dict(retention)}
        if len(given) != 1:
            raise InvalidInput(f"Say what to erase with exactly one of: {', '.join(scopes)}, retention.")
        return wire.decode(
            Erasure, (yield from ask(wire.encode(pb.EraseRequest, dry_run=dry_run, **given), pb.Erasure))
        )

    @operation
    def erasures(self, tenant: str | None = None, limit: int | None = None) -> Steps[list[Erasure]]:
        """The record of erasures, newest first."""
        return (yield from collect(wire.encode(pb.ListErasuresRequest, tenant=tenant), "erasures", Erasure, limit))

    @operation
    def export_tenant(
        self,
        path: str | Path,
        tenant: str | None = None,
        *,
        subject: str | None = None,
        progress: Progress | None = None,
    ) -> Steps[int]:
        """Writes one moment of the tenant, or only what it holds about `subject`, to a file. Returns its size."""
        return (
            yield from self._save(wire.encode(pb.ExportTenantRequest, tenant=tenant, subject=subject), path, progress)
        )

    @operation
    def export_subject(self, path: str | Path, subject: str, *, progress: Progress | None = None) -> Steps[int]:
        """Writes a person's profile, notes, tasks and conversations to a text file for them. Returns its size."""
        return (yield from self._save(wire.encode(pb.ExportSubjectRequest, subject=subject), path, progress))

    @operation
    def backup(self, path: str | Path, *, progress: Progress | None = None) -> Steps[int]:
        """Writes one moment of all tenants to a file, for `tercet restore`. Returns its size. The operator only."""
        return (yield from self._save(pb.CreateBackupRequest(), path, progress))

    def _save(self, request: Any, path: str | Path, progress: Progress | None) -> Steps[int]:
        target, connection = Path(path).expanduser(), self._connection

        def write(file: IO[bytes], chunk: pb.FileChunk) -> None:
            file.seek(chunk.offset)  # a broken stream starts again
            file.truncate()
            file.write(chunk.content)
            if progress:
                progress(file.tell(), chunk.total_bytes)

        def blocking(file: IO[bytes], chunks: Any) -> None:
            for chunk in chunks:
                write(file, chunk)

        async def awaiting(file: IO[bytes], chunks: Any) -> None:
            async for chunk in chunks:
                write(file, chunk)

        with private_file(target, "wb") as file:
            receive = blocking if isinstance(connection, SyncTransport) else awaiting
            yield functools.partial(receive, file, connection.stream(request))
            return int(file.tell())
