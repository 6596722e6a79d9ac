"""The task archive."""

from tercet.operation import Handle, Mode


class TaskCalls(Handle[Mode]):
    pass
