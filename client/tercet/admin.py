"""Tokens and tenants."""

from tercet import wire
from tercet.operation import Handle, Mode, Steps, ask, operation
from tercet.v1 import admin_pb2 as pb


class AdminCalls(Handle[Mode]):
    @operation
    def create_token(self, agent: str, role: str = "agent", tenant: str | None = None) -> Steps[str]:
        """Returns the secret of a new token for the role `admin`, `agent` or `auditor`.

        The operator's first token for a tenant creates that tenant.
        """
        request = wire.encode(pb.CreateTokenRequest, agent=agent, role=role, tenant=tenant)
        return (yield from ask(request, pb.CreateTokenResponse)).secret
