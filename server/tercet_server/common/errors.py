"""Errors of the server's own. The SDK raises them as their parent."""

from tercet.errors import Unavailable


class Exhausted(Unavailable):
    """A limit of rate, load or disk is reached. Trying again at once would not help, so the SDK does not."""

    status = "RESOURCE_EXHAUSTED"
