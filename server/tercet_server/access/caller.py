"""The identity behind a call."""

from dataclasses import dataclass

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

    def may_use(self, space: str) -> bool:
        return self.spaces is None or space in self.spaces
