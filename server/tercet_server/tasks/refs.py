"""Refs given as evidence: their form, who may offer one, and what it opens."""

import re

from sqlalchemy import Connection, select

from tercet.errors import InvalidInput, NotFound
from tercet_server.access.caller import Caller, Role
from tercet_server.sessions.tables import entries, sessions

_SHORT = r"m([1-9][0-9]{0,8})(?:\.[1-9][0-9]{0,4})?"  # a message, or one of its parts
_FULL = re.compile(rf"(ses_[a-z0-9]{{1,40}}):{_SHORT}")


def qualify(ref: str, session_id: str) -> str:
    """Adds the session's id to a model's ref. A model may cite only its own session, whatever its token can read."""
    short = ref.strip().removeprefix(f"{session_id}:")
    if not session_id or not re.fullmatch(_SHORT, short):
        raise InvalidInput("`ref` must be a message of this session, such as m12; give anything else as `text`.")
    return f"{session_id}:{short}"


def require_own(connection: Connection, caller: Caller, ref: str) -> None:
    """Citing a ref lets every agent on the task read it, so only a caller who can already read it may cite it."""
    if not (match := _FULL.fullmatch(ref)):
        raise InvalidInput("A ref given as evidence names its session and message, like ses_abc123:m12.")
    session_id, number = match[1], int(match[2])
    owner = connection.scalar(select(sessions.c.agent).filter_by(tenant=caller.tenant, id=session_id, erasure=None))
    if owner is None or (owner != caller.agent and caller.role != Role.ADMIN):
        raise NotFound(f"This agent has no session {session_id}; give a ref from one of its own sessions.")
    record = select(entries.c.kind).filter_by(tenant=caller.tenant, session_id=session_id, number=number)
    if connection.scalar(record) != "message":
        raise NotFound(f"The session has no message m{number}.")


def opens(offered: str | None, ref: str) -> bool:
    """Whether citing `offered` gives access to `ref`. Citing a message gives access to its parts too."""
    return offered in (ref, ref.partition(".")[0])
