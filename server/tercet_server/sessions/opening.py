"""Creates a session, or resumes it."""

import dataclasses
import functools
import json
from collections.abc import Sequence

from sqlalchemy import select

from tercet.errors import Conflict, InvalidInput, PermissionDenied
from tercet_server.access.caller import Caller
from tercet_server.common import checks
from tercet_server.context.policy import Policy
from tercet_server.formats import FORMATS
from tercet_server.knowledge.service import MAX_SPACES
from tercet_server.sessions.store import Session, first_hash
from tercet_server.sessions.tables import sessions
from tercet_server.storage.database import Database, insert_if_new
from tercet_server.storage.schema import new_id, now
from tercet_server.tasks.service import Tasks


@dataclasses.dataclass(frozen=True)
class SessionOptions:
    """None leaves a stored value as it is."""

    name: str
    format: str | None = None
    task_id: str | None = None
    spaces: Sequence[str] | None = None
    subject: str | None = None
    policy: Policy | None = None


def open_session(database: Database, tasks: Tasks, caller: Caller, wanted: SessionOptions) -> Session:
    checks.name(wanted.name, "A session's name")
    given = {
        "format": wanted.format and checks.one_of(wanted.format, FORMATS, "The format"),
        "task_id": wanted.task_id,
        "spaces": None if wanted.spaces is None else _checked_spaces(caller, wanted.spaces),
        "subject": wanted.subject and checks.name(wanted.subject, "A subject"),
    }
    given = {column: value for column, value in given.items() if value is not None}
    subject = tasks.brief(caller, wanted.task_id).subject if wanted.task_id else None
    policy = json.dumps(vars(wanted.policy) if wanted.policy else {})
    id, key = new_id("ses"), {"tenant": caller.tenant, "agent": caller.agent, "name": wanted.name}
    fresh: dict[str, object] = {
        "id": id,
        "format": "openai",
        "spaces": [],
        "subject": subject,
        "policy": policy,
        "created": now(),
    }
    empty = {"length": 0, "hash": first_hash(id, caller.agent), "head": 0, "version": 0, "writer": "", "context": 0}
    with database.write() as connection:
        insert_if_new(connection, sessions, **key, **fresh | given, **empty, updated=fresh["created"])
        session = Session(*connection.execute(select(sessions).filter_by(**key)).one())
        for column, value in given.items():
            if getattr(session, column) != value:
                raise Conflict(
                    f"The session already exists with another {column.removesuffix('_id')}; "
                    "leave that argument out to resume it, or choose a new name."
                )
        if wanted.policy and policy != session.policy:
            connection.execute(sessions.update().filter_by(**key).values(policy=policy))
    return session


def _checked_spaces(caller: Caller, spaces: Sequence[str]) -> list[str]:
    if len(spaces) > MAX_SPACES:
        raise InvalidInput(f"A session recalls from at most {MAX_SPACES} spaces.")
    for space in spaces:
        if not caller.may_use(checks.name(space, "A space")):
            raise PermissionDenied(f"This token is not granted the space {space!r}.")
    return sorted(set(spaces))


@functools.lru_cache(maxsize=256)
def policy_of(stored: str) -> Policy:
    return Policy(**json.loads(stored))
