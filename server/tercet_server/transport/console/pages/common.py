"""What every page takes from its request."""

from flask import Blueprint, g, request

from tercet_server.access.caller import Caller
from tercet_server.runtime.backend import Backend
from tercet_server.storage.pages import Page

blueprint = Blueprint("pages", __name__)


def backend() -> Backend:
    found: Backend = g.backend
    return found


def caller() -> Caller:
    found: Caller = g.caller
    return found


def given(name: str) -> str | None:
    return request.args.get(name, "").strip() or None


def page(size: int = 50) -> Page:
    return Page(size, request.args.get("page", ""))
