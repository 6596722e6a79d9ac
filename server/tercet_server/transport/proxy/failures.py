"""Logs a failure of Tercet's own, without users' text."""

import logging

from tercet.errors import TercetError

logger = logging.getLogger(__name__)


def log_failure(what: str, error: Exception) -> None:
    if isinstance(error, TercetError):
        logger.warning("%s: %s", what, error)
    else:
        logger.error("%s.", what, exc_info=error)  # The log's format shows only the type and the stack.
