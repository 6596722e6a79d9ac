"""Tercet: the memory of long-running LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from tercet.errors import (
    BudgetTooSmall,
    Conflict,
    InvalidInput,
    NotFound,
    PermissionDenied,
    ReplyCutOff,
    TercetError,
    Unavailable,
)

__all__ = [
    "AsyncClient",
    "BudgetTooSmall",
    "Client",
    "Conflict",
    "Context",
    "InvalidInput",
    "NotFound",
    "PermissionDenied",
    "Policy",
    "ReplyCutOff",
    "Session",
    "TercetError",
    "Unavailable",
    "mark",
]

if TYPE_CHECKING:
    from tercet.client import AsyncClient, Client
    from tercet.session_records import Context, Policy, mark
    from tercet.sessions import Session
else:
    # Loaded on first use, so that `tercet --help` and the context engine do not wait for gRPC.
    _MODULES = {
        "AsyncClient": "client",
        "Client": "client",
        "Context": "session_records",
        "Policy": "session_records",
        "Session": "sessions",
        "mark": "session_records",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'tercet' has no attribute {name!r}")
        return getattr(import_module(f"tercet.{_MODULES[name]}"), name)
