"""The HTTP status of each of Tercet's errors, as the Connect protocol assigns them."""

from tercet.errors import TercetError

_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "CANCELLED": 499,
    "UNAVAILABLE": 503,
}


def status_of(error: TercetError) -> int:
    return _STATUSES.get(error.status, 500)
