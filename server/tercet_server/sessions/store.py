"""A session's row, and the one transaction that adds to its chain."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, select

from tercet.errors import NotFound, PermissionDenied, Unavailable
from tercet_server.access.caller import Caller
from tercet_server.sessions import locking
from tercet_server.sessions.tables import entries, holdings, sessions
from tercet_server.storage import chain, texts
from tercet_server.storage.schema import now

_THIS = (sessions.c.tenant == bindparam("of_tenant"), sessions.c.id == bindparam("of_id"))
_FIND = select(sessions).where(*_THIS)
_ADVANCE = sessions.update().where(*_THIS, sessions.c.length == bindparam("of_length"), sessions.c.erasure.is_(None))
_INSERT_ENTRIES, _INSERT_HOLDINGS = entries.insert(), holdings.insert()


@dataclass(frozen=True, slots=True)
class Session:
    """A row of `sessions`, in the order of its columns."""

    tenant: str
    id: str
    agent: str
    name: str
    format: str
    task_id: str | None
    spaces: list[str]
    subject: str | None
    policy: str
    created: datetime
    updated: datetime
    length: int
    hash: str
    head: int
    version: int
    writer: str
    context: int
    setup: str | None
    digest: str | None
    narrative: str | None
    erasure: str | None


def load(connection: Connection, tenant: str, session_id: str) -> Session | None:
    row = connection.execute(_FIND, {"of_tenant": tenant, "of_id": session_id}).first()
    return Session(*row) if row else None


def find(
    connection: Connection, caller: Caller, session_id: str, *, own: bool = False, erased: bool = False
) -> Session:
    """The session, if the caller may read it. `own` demands the caller's own, and `erased` admits an erased one."""
    session = load(connection, caller.tenant, session_id)
    if session is None or (caller.role == "agent" and session.agent != caller.agent):
        raise NotFound(f"There is no session {session_id[:60]!r}.")
    if session.erasure and not erased:
        raise NotFound(f"The session {session_id} was erased; open a new one.")
    if own and session.agent != caller.agent:
        raise PermissionDenied("Only a session's own agent writes to it.")
    return session


def entry_hash(previous: str, entry: Any) -> str:
    """`entry` is a mapping of an entry's columns."""
    covered = ("number", "kind", "parent", "time", "text_id", "details", "task_id")
    return chain.link(previous, *(entry[column] for column in covered))


def first_hash(session_id: str, agent: str) -> str:
    return chain.link(session_id, agent)


@dataclass
class SessionWrite:
    """What one call adds to a session. Nothing is stored until `commit`."""

    session: Session
    time: datetime = field(default_factory=now)
    columns: dict[str, Any] = field(default_factory=dict)
    rewound_to: int | None = None
    _entries: list[dict[str, Any]] = field(default_factory=list)
    _holdings: list[dict[str, Any]] = field(default_factory=list)
    _texts: list[texts.Text] = field(default_factory=list)
    _replaced: list[str] = field(default_factory=list)

    def current(self, column: str) -> Any:
        return self.columns[column] if column in self.columns else getattr(self.session, column)

    def text(self, body: bytes, seed: bytes = b"") -> str:
        self._texts.append(texts.seal(body, packed=True, seed=seed))
        return self._texts[-1].id

    def working_text(self, column: str, body: bytes | None) -> None:
        if old := getattr(self.session, column):
            self._replaced.append(old)
        self.columns[column] = body and self.text(body)

    def entry(self, kind: str, parent: int, text_id: str | None, details: dict[str, Any]) -> int:
        session, number = self.session, self.current("length") + 1
        entry = {
            "tenant": session.tenant,
            "session_id": session.id,
            "number": number,
            "kind": kind,
            "parent": parent,
            "time": self.time,
            "text_id": text_id,
            "details": json.dumps(details, separators=(",", ":")),
            "task_id": session.task_id if kind == "context" else None,
            "agent": session.agent if kind == "context" else None,
            "live": True,
        }
        entry["hash"] = entry_hash(self.current("hash"), entry)
        self._entries.append(entry)
        self.columns.update(length=number, hash=entry["hash"])
        return int(number)

    def holding(self, source: str, text_id: str | None) -> None:
        """Records that the newest entry, a context, shows this source in that text, or leaves it out."""
        where = {"tenant": self.session.tenant, "session_id": self.session.id, "number": self.columns["length"]}
        what = {"source": source, "held": text_id is not None, "text_id": text_id}
        self._holdings.append({**where, **what, "time": self.time, "place": len(self._holdings)})

    def commit(self, connection: Connection) -> None:
        session = self.session
        locking.lock_sources(connection, session.tenant, (row["source"] for row in self._holdings if row["held"]))
        row = {"of_tenant": session.tenant, "of_id": session.id, "of_length": session.length, "updated": self.time}
        if not connection.execute(_ADVANCE, row | self.columns).rowcount:
            raise Unavailable("The session changed during the call; try again.")
        if self.rewound_to is not None:
            here = (entries.c.tenant == session.tenant, entries.c.session_id == session.id)
            later = entries.update().where(*here, entries.c.kind == "message", entries.c.number > self.rewound_to)
            connection.execute(later.values(live=False))
        if self._replaced:
            texts.delete(connection, session.tenant, self._replaced)
        texts.store(connection, session.tenant, session.id, self._texts)
        for insert, rows in ((_INSERT_ENTRIES, self._entries), (_INSERT_HOLDINGS, self._holdings)):
            if rows:
                connection.execute(insert, rows)
