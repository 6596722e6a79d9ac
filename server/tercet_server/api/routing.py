"""What the handlers share: the roles that may call each, and the fields that many requests have."""

from collections.abc import Callable
from typing import Any, Protocol

from tercet_server.access.caller import Caller, Role
from tercet_server.access.idempotency import IdempotencyKey
from tercet_server.storage.pages import Page


class Handlers(Protocol):
    """Has a method `(caller, request)` for each RPC of `service`, named in snake case and marked with `allow`.

    A streaming handler is a generator. It yields None while idle, which lets a call whose client has left end.
    """

    service: Any


def allow[F: Callable[..., Any]](*roles: Role) -> Callable[[F], F]:
    def mark(handler: F) -> F:
        vars(handler)["roles"] = roles
        return handler

    return mark


def idempotency_of(caller: Caller, request: Any) -> IdempotencyKey:
    return IdempotencyKey.of(
        caller, request.DESCRIPTOR.name, request.request_id, request.SerializeToString(deterministic=True)
    )


def page_of(request: Any) -> Page:
    return Page(request.page_size, request.page_token)
