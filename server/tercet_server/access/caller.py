"""The identity behind a call."""

from dataclasses import dataclass, field

from tercet.errors import PermissionDenied

ADMINS = ("admin",)
WRITERS = ("admin", "agent")
AUDITORS = ("admin", "auditor")
EVERYONE = ("admin", "agent", "auditor")


@dataclass(frozen=True)
class Caller:
    tenant: str
    agent: str
    role: str
    operator: bool = False
    spaces: frozenset[str] | None = None  # None grants every space in the tenant
    token_id: str = ""
    key: bytes = field(default=b"", repr=False)  # derived from the token's secret, and never stored

    def may_use(self, space: str) -> bool:
        return self.spaces is None or space in self.spaces

    def tenant_named(self, name: str) -> str:
        """The tenant that an admin's request names, which by default is its own."""
        if name and name != self.tenant and not self.operator:
            raise PermissionDenied("Only the operator manages another tenant.")
        return name or self.tenant
