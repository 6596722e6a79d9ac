"""Sessions."""

from tercet.operation import Handle, Mode


class SessionCalls(Handle[Mode]):
    pass
