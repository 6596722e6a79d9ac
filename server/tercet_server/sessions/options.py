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
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.redaction import compiled_patterns
from tercet_server.sessions.store import Session, empty_row
from tercet_server.sessions.tables import sessions
from tercet_server.storage.database import insert_if_new
from tercet_server.storage.schema import new_id, now


@dataclasses.dataclass(frozen=True)
class SessionOptions:
    """None leaves a stored value as it is."""

    name: str
    format: str | None = None
    task_id: str | None = None
    spaces: Sequence[str] | None = None
    subject: str | None = None
    policy: Policy | None = None
    capture: str | None = None
    all_subjects: bool | None = None


def open_session(dependencies: Dependencies, caller: Caller, options: SessionOptions) -> Session:
    checks.name(options.name, "A session's name")
    given: dict[str, object] = {
        "format": options.format and checks.one_of(options.format, FORMATS, "The format"),
        "task_id": options.task_id,
        "capture": options.capture,
        "all_subjects": options.all_subjects,
        "subject": options.subject and checks.name(options.subject, "A subject"),
    }
    given = {column: value for column, value in given.items() if value is not None}
    subject = dependencies.tasks.brief(caller, options.task_id).subject if options.task_id else None
    spaces = _checked_spaces(caller, options.spaces or (), options.capture)
    if options.all_subjects and options.capture and not (options.subject or subject):
        raise InvalidInput(
            "With `all_subjects` and no subject, `capture` would show everyone what is said about anyone. "
            "Give the session a subject of its own, such as the name of the team."
        )
    if options.policy:
        compiled_patterns(options.policy.redact_patterns)
    policy = json.dumps(vars(options.policy) if options.policy else {})
    id, key = new_id("ses"), {"tenant": caller.tenant, "agent": caller.agent, "name": options.name}
    fresh: dict[str, object] = {
        "format": "openai",
        "spaces": spaces,
        "subject": subject,
        "policy": policy,
        "created": now(),
    }
    empty = empty_row(id, caller.agent)
    with dependencies.database.write() as connection:
        insert_if_new(connection, sessions, **key, **fresh | given, **empty, updated=fresh["created"])
        session = Session(*connection.execute(select(sessions).filter_by(**key)).one())
        if options.spaces is not None:
            given["spaces"] = _checked_spaces(caller, options.spaces, session.capture)
        for column, value in given.items():
            if getattr(session, column) != value:
                # Resuming it without the subject would show one person another's conversation.
                other_way = "" if column == "subject" else "leave that argument out to resume it, or "
                raise Conflict(
                    f"The session already exists with another {column.removesuffix('_id')}; "
                    f"{other_way}choose a new name."
                )
        if options.policy and policy != session.policy:
            connection.execute(sessions.update().filter_by(**key).values(policy=policy))
    return session


def _checked_spaces(caller: Caller, named: Sequence[str], capture: str | None) -> list[str]:
    spaces = {*named, capture} if capture else set(named)
    if len(spaces) > MAX_SPACES:
        raise InvalidInput(f"A session recalls from at most {MAX_SPACES} spaces.")
    for space in spaces:
        if not caller.may_use(checks.name(space, "A space")):
            raise PermissionDenied(f"This token is not granted the space {space!r}.")
    return sorted(spaces)


def policy_of(session: Session) -> Policy:
    return _parsed_policy(session.policy)


@functools.lru_cache(maxsize=256)
def _parsed_policy(stored: str) -> Policy:
    return Policy(**json.loads(stored))
