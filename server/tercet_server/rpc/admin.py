"""The Admin service."""

from tercet.v1 import admin_pb2 as pb
from tercet_server.access.caller import ADMINS, Caller
from tercet_server.backend import Backend
from tercet_server.rpc.routing import allow


class AdminHandlers:
    service = pb.DESCRIPTOR.services_by_name["Admin"]

    def __init__(self, backend: Backend) -> None:
        self._tokens = backend.tokens

    @allow(*ADMINS)
    def create_token(self, caller: Caller, request: pb.CreateTokenRequest) -> pb.CreateTokenResponse:
        secret = self._tokens.create(caller, request.agent, request.role or "agent", request.tenant or caller.tenant)
        return pb.CreateTokenResponse(secret=secret)
