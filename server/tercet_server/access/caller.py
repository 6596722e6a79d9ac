"""The identity behind a call."""

import enum
from dataclasses import dataclass, field

from tercet.errors import PermissionDenied


class Role(enum.StrEnum):
    ADMIN = "admin"
    AGENT = "agent"
    AUDITOR = "auditor"


ADMINS = (Role.ADMIN,)
WRITERS = (Role.ADMIN, Role.AGENT)
AUDITORS = (Role.ADMIN, Role.AUDITOR)
EVERYONE = tuple(Role)


@dataclass(frozen=True)
class Caller:
    tenant: str
    agent: str
    role: Role
    operator: bool = False
    spaces: frozenset[str] | None = None  # None grants every space in the tenant
    token_id: str = ""
    key: bytes = field(default=b"", repr=False)  # derived from the token's secret, and never stored

    def may_use(self, space: str) -> bool:
        return self.spaces is None or space in self.spaces

    def tenant_named(self, name: str) -> str:
        """Returns the tenant that a request names, or the caller's own if it names none."""
        if name and name != self.tenant and not self.operator:
            raise PermissionDenied("Only the operator manages another tenant.")
        return name or self.tenant
