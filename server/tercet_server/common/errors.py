"""Errors that only the server tells apart. The SDK raises both as `Unavailable`."""

from tercet.errors import TercetError, Unavailable


class Exhausted(Unavailable):
    """A limit of rate, load or disk is reached. Trying again at once would not help, so the SDK does not."""

    status = "RESOURCE_EXHAUSTED"


class Cancelled(TercetError):
    """The client left before the call ended."""

    status = "CANCELLED"
