"""Long-term knowledge."""

from tercet.operation import Handle, Mode


class KnowledgeCalls(Handle[Mode]):
    pass
