"""The audit."""

from tercet.operation import Handle, Mode


class AuditCalls(Handle[Mode]):
    pass
