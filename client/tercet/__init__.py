"""Tercet: the memory of long-running LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from tercet.errors import (
    BudgetTooSmall,
    Conflict,
    InvalidInput,
    MissingExtra,
    NotFound,
    PermissionDenied,
    ReplyCutOff,
    StreamBroken,
    TercetError,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "AsyncClient",
    "BudgetTooSmall",
    "Client",
    "Conflict",
    "Context",
    "Draft",
    "InvalidInput",
    "MissingExtra",
    "NotFound",
    "PermissionDenied",
    "Policy",
    "ReplyCutOff",
    "Session",
    "StreamBroken",
    "Task",
    "TercetError",
    "Unauthenticated",
    "Unavailable",
    "local",
    "mark",
]

if TYPE_CHECKING:
    from tercet.client import AsyncClient, Client
    from tercet.embedded import local
    from tercet.notes import Draft
    from tercet.session_records import Context, Policy, mark
    from tercet.sessions import Session
    from tercet.task import Task
else:
    # Loaded on first use, so that `tercet --help` and the context engine do not wait for gRPC.
    _MODULES = {
        "AsyncClient": "client",
        "Client": "client",
        "Context": "session_records",
        "Draft": "notes",
        "Policy": "session_records",
        "Session": "sessions",
        "Task": "task",
        "local": "embedded",
        "mark": "session_records",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'tercet' has no attribute {name!r}")
        return getattr(import_module(f"tercet.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
