"""The Admin service."""

import logging
from collections.abc import Iterator

from tercet import wire
from tercet.errors import InvalidInput, PermissionDenied
from tercet.v1 import admin_pb2 as pb
from tercet_server.access.caller import ADMINS, AUDITORS, Caller, Role
from tercet_server.access.limits import ConcurrencyLimit
from tercet_server.api.routing import allow, idempotency_of, page_of
from tercet_server.backup.writing import Chunk
from tercet_server.common import checks
from tercet_server.erasure.tables import Scope
from tercet_server.runtime.backend import Backend

logger = logging.getLogger(__name__)


class AdminHandlers:
    service = pb.DESCRIPTOR.services_by_name["Admin"]

    def __init__(self, backend: Backend) -> None:
        self._backups, self._tokens, self._erasures = backend.backups, backend.tokens, backend.erasures
        self._exports = ConcurrencyLimit(
            4, "Four backups or exports are running on this server; try again when one has ended."
        )

    @allow(*ADMINS)
    def create_token(self, caller: Caller, request: pb.CreateTokenRequest) -> pb.CreateTokenResponse:
        secret, id = self._tokens.create(
            caller,
            tenant=request.tenant,
            agent=request.agent,
            role=request.role or Role.AGENT,
            spaces=request.spaces.names if request.HasField("spaces") else None,
            expires_at=wire.time(request.expires_at) if request.HasField("expires_at") else None,
            request_id=request.request_id,
        )
        _log("Made a token.", caller, token=id)
        return pb.CreateTokenResponse(secret=secret, id=id)

    @allow(*AUDITORS)
    def list_tokens(self, caller: Caller, request: pb.ListTokensRequest) -> pb.ListTokensResponse:
        tokens, following = self._tokens.page(caller, request.tenant, page_of(request))
        return wire.encode(pb.ListTokensResponse, tokens=tokens, next_page_token=following)

    @allow(*ADMINS)
    def revoke_token(self, caller: Caller, request: pb.RevokeTokenRequest) -> pb.Token:
        token = self._tokens.revoke(caller, request.token)
        _log("Revoked a token.", caller, token=token.id)
        return wire.encode(pb.Token, token)

    @allow(*ADMINS)
    def erase(self, caller: Caller, request: pb.EraseRequest) -> pb.Erasure:
        if (kind := request.WhichOneof("scope")) is None:
            raise InvalidInput("Say what to erase: a note, session, message, task, space, subject or tenant.")
        which = dict(request.retention.days) if kind == "retention" else getattr(request, kind)
        erasure = self._erasures.erase(caller, Scope(kind), which, request.dry_run, idempotency_of(caller, request))
        return wire.encode(pb.Erasure, erasure)

    @allow(*AUDITORS)
    def list_erasures(self, caller: Caller, request: pb.ListErasuresRequest) -> pb.ListErasuresResponse:
        erasures, following = self._erasures.page(caller, request.tenant, page_of(request))
        return wire.encode(pb.ListErasuresResponse, erasures=erasures, next_page_token=following)

    @allow(*AUDITORS)
    def export_tenant(self, caller: Caller, request: pb.ExportTenantRequest) -> Iterator[pb.FileChunk | None]:
        subject = checks.name(request.subject, "A subject") if request.HasField("subject") else None
        tenant = checks.name(caller.tenant_named(request.tenant), "A tenant")
        _log("Exporting a tenant.", caller, tenant=tenant)
        yield from self._file(self._backups.chunks(tenant, subject))

    @allow(*ADMINS)
    def create_backup(self, caller: Caller, request: pb.CreateBackupRequest) -> Iterator[pb.FileChunk | None]:
        if not caller.operator:
            raise PermissionDenied("Only the operator backs up all tenants; an admin can export its own.")
        _log("Making a backup.", caller)
        yield from self._file(self._backups.chunks(None))

    @allow(*AUDITORS)
    def export_subject(self, caller: Caller, request: pb.ExportSubjectRequest) -> Iterator[pb.FileChunk | None]:
        _log("Exporting a subject.", caller, tenant=caller.tenant)
        yield from self._file(self._backups.readable_chunks(caller.tenant, checks.name(request.subject, "A subject")))

    def _file(self, chunks: Iterator[Chunk | None]) -> Iterator[pb.FileChunk | None]:
        with self._exports.share():
            for chunk in chunks:
                yield chunk and pb.FileChunk(**chunk._asdict())


def _log(message: str, caller: Caller, **fields: str) -> None:
    logger.info(message, extra={"fields": {"by": caller.token_id, **fields}})
