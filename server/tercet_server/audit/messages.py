"""One message, with what someone who followed a ref to it needs to know."""

import itertools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import batched

from sqlalchemy import select

from tercet.errors import NotFound
from tercet_server.access.caller import Caller, Role
from tercet_server.common.masking import masked
from tercet_server.formats import format_for
from tercet_server.formats.parts import Kind, Media, Part, Ref
from tercet_server.sessions import log, store
from tercet_server.sessions.service import Sessions
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import EntryKind, entries
from tercet_server.storage.database import Database
from tercet_server.tasks.items import APPLICATION
from tercet_server.tasks.service import Tasks

_CALLS = (Kind.CALL, Kind.HOSTED_CALL)
_MESSAGES_TO_A_CALL = 200  # how far back the call of a result is looked for


@dataclass(frozen=True)
class Message:
    session_id: str
    agent: str
    ref: Ref
    role: str
    tools: list[str]  # those that it calls, or whose results it holds
    time: datetime
    rewound: bool
    text: str
    media: tuple[Media, ...]
    only_cited: bool  # The caller may read it because a task cites it, and may not read the rest of its session.


class Messages:
    def __init__(self, database: Database, sessions: Sessions, tasks: Tasks) -> None:
        self._database, self._sessions, self._tasks = database, sessions, tasks

    def read(self, caller: Caller, session_id: str, ref: str, task_id: str | None = None) -> Message:
        """A message of a session that the caller may read, or a teammate's message that the task cites."""
        with self._database.read() as connection:
            session = store.load(connection, caller.tenant, session_id)
        only_cited = bool(session and not _may_read(caller, session) and self._cites(caller, task_id, session_id, ref))
        reader = replace(caller, role=Role.AUDITOR) if only_cited else caller
        session = self._sessions.find(reader, session_id)
        if not (place := Ref.parse(ref)):
            raise NotFound(f"There is no ref {ref[:60]!r} in this session. A ref looks like m12 or m12.1.")
        original = self._sessions.read(reader, session_id, ref)
        [stored] = log.numbered(self._database, session, [place.number])
        parts = stored.parts(stored.own_format(format_for(session.format)))
        parts = parts[place.part - 1 : place.part] if place.part else parts
        text = masked(original.text) if only_cited else original.text
        return Message(
            session_id=session.id,
            agent=session.agent,
            ref=place,
            role=parts[0].role if parts else "",
            tools=self._tools(session, place.number, parts),
            time=stored.time,
            rewound=not stored.live,
            text=text.encode(errors="replace").decode(),
            media=original.media,
            only_cited=only_cited,
        )

    def readable(
        self, caller: Caller, refs: Collection[tuple[str, Ref]], task_id: str | None = None
    ) -> set[tuple[str, Ref]]:
        """Those of the refs, each with its session's id, that name a message which `read` would give."""
        by_session = defaultdict(list)
        for session_id, ref in refs:
            by_session[session_id].append(ref)
        found = set()
        for session_id, wanted in by_session.items():
            session, numbers = self._numbers(caller.tenant, session_id, {ref.number for ref in wanted})
            for ref in (ref for ref in wanted if ref.number in numbers):
                if session and (_may_read(caller, session) or self._cites(caller, task_id, session_id, str(ref))):
                    found.add((session_id, ref))
        return found

    def _numbers(self, tenant: str, session_id: str, wanted: set[int]) -> tuple[Session | None, set[int]]:
        """The session, and those of the numbers that are its messages."""
        with self._database.read() as connection:
            session = store.load(connection, tenant, session_id)
            if session is None or session.erasure:
                return None, set()
            query = select(entries.c.number).where(log.in_session(session), entries.c.kind == EntryKind.MESSAGE)
            batches = (query.where(entries.c.number.in_(batch)) for batch in batched(sorted(wanted), 1000))
            return session, {number for batch in batches for number in connection.scalars(batch)}

    def _cites(self, caller: Caller, task_id: str | None, session_id: str, ref: str) -> bool:
        try:
            return task_id is not None and self._tasks.cites(caller, task_id, f"{session_id}:{ref}", APPLICATION)
        except NotFound:  # An erased task cites nothing.
            return False

    def _tools(self, session: Session, number: int, parts: list[Part]) -> list[str]:
        names = [part.name for part in parts if part.kind in _CALLS]
        unnamed = {part.call_id for part in parts if part.kind in (Kind.RESULT, Kind.HOSTED_RESULT)}
        earlier = log.newest_first(self._database, replace(session, length=number))
        for message in itertools.islice(earlier, _MESSAGES_TO_A_CALL if unnamed else 0):
            for part in message.parts(message.own_format(format_for(session.format))):
                if part.kind in _CALLS and part.call_id in unnamed:
                    names.append(part.name)
                    unnamed.remove(part.call_id)
            if not unnamed:
                break
        return list(dict.fromkeys(names))


def _may_read(caller: Caller, session: Session) -> bool:
    return caller.role != Role.AGENT or session.agent == caller.agent
