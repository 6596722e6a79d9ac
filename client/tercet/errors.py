"""Every error that Tercet raises, each with the gRPC status that carries it."""

from collections.abc import Sequence

MINIMUM_TRAILER = "tercet-minimum"


class TercetError(Exception):
    """The root of all Tercet errors."""

    status = "INTERNAL"


class InvalidInput(TercetError):
    """The request is malformed or past a limit. Nothing was stored."""

    status = "INVALID_ARGUMENT"


class BudgetTooSmall(TercetError):
    """What may not be dropped does not fit. Every budget from `minimum` up does. Nothing was stored."""

    status = "OUT_OF_RANGE"

    def __init__(self, message: str, minimum: int = 0) -> None:
        super().__init__(message)
        self.minimum = minimum


class NotFound(TercetError):
    """There is no such thing, as far as this token can see."""

    status = "NOT_FOUND"


class PermissionDenied(TercetError):
    """The token's role or grants do not allow the call."""

    status = "PERMISSION_DENIED"


class Unauthenticated(PermissionDenied):
    """The token is missing, unknown, expired or revoked."""

    status = "UNAUTHENTICATED"


class Conflict(TercetError):
    """The write was based on something that has since changed. Read again, then decide."""

    status = "ABORTED"


class Unavailable(TercetError):
    """The server, or something it needs, is down or overloaded. A later try may succeed."""

    status = "UNAVAILABLE"


class ReplyCutOff(TercetError):
    """The model's reply was cut off at its output limit again and again. `replies` holds the pieces."""

    status = ""  # raised by the SDK alone

    def __init__(self, message: str, replies: Sequence[object] = ()) -> None:
        super().__init__(message)
        self.replies = replies


class MissingExtra(TercetError, ModuleNotFoundError):
    """A feature needs the packages of an extra, such as `tercet[mcp]`, which is not installed."""

    status = ""  # raised by the SDK alone


class StreamBroken(TercetError):
    """The model's stream ended before its reply did. The text that had come is in the log."""

    status = ""  # raised by the SDK alone
