"""Refs written into a task: their form, who may offer one, and what it opens."""

import re
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, select

from tercet.errors import InvalidInput, NotFound
from tercet.task_records import Evidence
from tercet_server.access.caller import Caller, Role
from tercet_server.sessions.tables import entries, sessions
from tercet_server.tasks.events import WITH_TEXTS, record_of
from tercet_server.tasks.items import describe
from tercet_server.tasks.state import Snapshot
from tercet_server.tasks.tables import task_events

_SHORT = r"m([1-9][0-9]{0,8})(?:\.[1-9][0-9]{0,4})?"  # a message, or one of its parts
_FULL = re.compile(rf"(ses_[a-z0-9]{{1,40}}):{_SHORT}")
# A ref as a word of its own in a sentence. That leaves out the likes of m5.large, 50 m2, /srv/m1 and app-m2.
_IN_PROSE = re.compile(rf"(?<![A-Za-z0-9_:/\\.@$-])(?<![0-9] ){_SHORT}(?![A-Za-z0-9_/@-]|\.[A-Za-z0-9_])")
_NOT_PROSE = ("key", "ref", "step", "criterion", "before", "replaces", "status")  # among the tools' arguments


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


def with_session(connection: Connection, tenant: str, arguments: Mapping[str, Any], session_id: str) -> dict[str, Any]:
    """A tool's arguments with the session's id before each ref in their texts, since every agent has its own m1."""

    def full(match: re.Match[str]) -> str:
        kind = select(entries.c.kind).filter_by(tenant=tenant, session_id=session_id, number=int(match[1]))
        return f"{session_id}:{match[0]}" if connection.scalar(kind) == "message" else match[0]

    def rewritten(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: rewritten(item) for key, item in value.items()}
        if isinstance(value, list):
            return [rewritten(item) for item in value]
        return _IN_PROSE.sub(full, value) if isinstance(value, str) else value

    return {key: value if key in _NOT_PROSE else rewritten(value) for key, value in arguments.items()}


def of_other_sessions(arguments: Mapping[str, Any], session_id: str) -> set[str]:
    """The full refs in a tool's texts. The argument `ref` has a check of its own."""
    texts = str([value for key, value in arguments.items() if key != "ref"])
    return {match[0] for match in _FULL.finditer(texts) if match[1] != session_id}


def cited_in(connection: Connection, tenant: str, task: Snapshot, ref: str) -> bool:
    """Whether the ref is given as evidence, or stands in an item into which the message's own agent first wrote it."""
    if any(_opens(evidence.ref, ref) for evidence in task.all(Evidence)):
        return True
    owner = connection.scalar(select(sessions.c.agent).filter_by(tenant=tenant, id=ref.partition(":")[0]))
    for id, record in task.records.items():
        if task.reader.sees(record.item) and _mentions(f"{describe(record.item)} {record.reason}", ref):
            # Anyone can write a ref, and the item's last author need not be the one who did.
            of_item = (task_events.c.tenant == tenant, task_events.c.task_id == task.id, task_events.c.item == id)
            versions = map(record_of, connection.execute(WITH_TEXTS.where(*of_item).order_by(task_events.c.version)))
            authors = (old.author for old in versions if old and _mentions(f"{describe(old.item)} {old.reason}", ref))
            if next(authors, "") == owner:
                return True
    return False


def _mentions(text: str, ref: str) -> bool:
    return any(_opens(match[0], ref) for match in _FULL.finditer(text))


def _opens(offered: str | None, ref: str) -> bool:
    """Whether citing `offered` gives access to `ref`. Citing a message gives access to its parts too."""
    return offered in (ref, ref.partition(".")[0])
