"""A session's row, and the one transaction that adds to its chain."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, bindparam, select

from tercet.errors import NotFound, PermissionDenied, Unavailable
from tercet_server.access.caller import Caller
from tercet_server.sessions import derived, locking
from tercet_server.sessions.sources import Source
from tercet_server.sessions.tables import EntryKind, entries, holdings, sessions
from tercet_server.storage import chain, texts
from tercet_server.storage.schema import recorded_time

_THIS = (sessions.c.tenant == bindparam("of_tenant"), sessions.c.id == bindparam("of_id"))
_FIND = select(sessions).where(*_THIS)
_UNCHANGED = (sessions.c.length == bindparam("of_length"), sessions.c.writer == bindparam("of_writer"))
_ADVANCE = sessions.update().where(*_THIS, *_UNCHANGED, sessions.c.erasure.is_(None))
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
    capture: str | None
    all_subjects: bool
    forked_from: str | None


def load(connection: Connection, tenant: str, session_id: str) -> Session | None:
    row = connection.execute(_FIND, {"of_tenant": tenant, "of_id": session_id}).first()
    return Session(*row) if row else None


def lock(connection: Connection, tenant: str, session_id: str) -> Session:
    """The row of a session that exists, locked until the transaction ends."""
    return Session(*connection.execute(_FIND.with_for_update(), {"of_tenant": tenant, "of_id": session_id}).one())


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


def entry_hash(previous: str, entry: Mapping[Any, Any]) -> str:
    covered = ("number", "kind", "parent", "time", "text_id", "details", "task_id")
    return chain.link(previous, *(entry[column] for column in covered))


def first_hash(session_id: str, agent: str) -> str:
    return chain.link(session_id, agent)


def empty_row(id: str, agent: str) -> dict[str, object]:
    """The columns of a session that has no entries yet."""
    return {"id": id, "length": 0, "hash": first_hash(id, agent), "head": 0, "version": 0, "writer": "", "context": 0}


class WorkingText(StrEnum):
    """A text that a session keeps only until the next replaces it. The value is the column that holds its id."""

    SETUP = "setup"
    SUMMARY_STATE = "digest"
    LLM_SUMMARY = "narrative"


class SessionWrite:
    """What one call adds to a session. Nothing is stored until `commit`."""

    def __init__(self, session: Session) -> None:
        self.session, self.time = session, recorded_time(session.updated)
        self.rewound_to: int | None = None
        # These columns of the session's row, as they will be after the commit.
        self.length, self.head, self.version = session.length, session.head, session.version
        self.writer, self._hash, self._context = session.writer, session.hash, session.context
        self._working_texts: dict[WorkingText, str | None] = {}
        self._entries: list[dict[str, object]] = []
        self._holdings: list[dict[str, object]] = []
        self._held: set[str] = set()
        self._copies: list[tuple[Source, Source]] = []
        self._texts: list[texts.Text] = []

    def text(self, body: bytes, seed: bytes = b"") -> str:
        self._texts.append(texts.seal(body, packed=True, seed=seed))
        return self._texts[-1].id

    def working_text(self, which: WorkingText, body: bytes | None) -> str | None:
        self._working_texts[which] = self.text(body) if body else None
        return self._working_texts[which]

    def message(self, text_id: str, details: Mapping[str, object], without_media: str | None) -> int:
        self.head = self.version = self._entry(EntryKind.MESSAGE, self.head, text_id, details)
        self._entries[-1]["without_media"] = without_media
        return self.head

    def inherited_message(
        self, number: int, time: datetime, text_id: str, details: Mapping[str, object], without_media: str | None
    ) -> None:
        """A fork's message keeps the number and the time that it has in the parent, so the numbers may leave gaps."""
        written, self.time, self.length = self.time, time, number - 1
        self.message(text_id, details, without_media)
        self.time = written

    def rewind(self, to: int) -> None:
        if to != self.head:
            self.version = self._entry(EntryKind.REWIND, to, None, {})
            self.head = self.rewound_to = to

    def copied(self, number: int, sources: Iterable[str]) -> None:
        """Records that this new message holds text from these sources."""
        for source in filter(None, map(Source.parse, sources)):
            self._copies.append((source, Source(self.session.id, number)))
            self._held.add(source.id)

    def erasure(self, erasure_id: str) -> None:
        """The entry makes a turn that is under way fail, and the next one start afresh on every replica."""
        self._entry(EntryKind.ERASURE, self.head, None, {"erasure": erasure_id})

    def add_context(self, parent: int, text_id: str, details: Mapping[str, object]) -> None:
        self._context = self._entry(EntryKind.CONTEXT, parent, text_id, details)

    def holding(self, source: str, text_id: str | None) -> None:
        """Records that the new context shows this task, constraint or note in that text, or for None leaves it out."""
        where = {"tenant": self.session.tenant, "session_id": self.session.id, "number": self._context}
        what = {"source": source, "held": text_id is not None, "text_id": text_id}
        self._holdings.append({**where, **what, "time": self.time, "place": len(self._holdings)})
        if text_id:
            self._held.add(source)

    def commit(self, connection: Connection) -> None:
        session = self.session
        if not locking.lock_sources(connection, session.tenant, self._held):
            raise Unavailable("A task or note was erased during the call; try again.")
        row = {"of_tenant": session.tenant, "of_id": session.id, "of_length": session.length, "updated": self.time}
        row |= {"length": self.length, "hash": self._hash, "head": self.head, "version": self.version}
        row |= {"of_writer": session.writer, "writer": self.writer, "context": self._context}
        row |= {column.value: id for column, id in self._working_texts.items()}
        if not connection.execute(_ADVANCE, row).rowcount:
            raise Unavailable("The session changed during the call; try again.")
        if self.rewound_to is not None:
            here = (entries.c.tenant == session.tenant, entries.c.session_id == session.id)
            later = (entries.c.kind == EntryKind.MESSAGE, entries.c.number > self.rewound_to)
            connection.execute(entries.update().where(*here, *later).values(live=False))
        if replaced := [id for column in self._working_texts if (id := getattr(session, column))]:
            texts.delete(connection, session.tenant, replaced)
        texts.store(connection, session.tenant, session.id, self._texts)
        for insert, rows in ((_INSERT_ENTRIES, self._entries), (_INSERT_HOLDINGS, self._holdings)):
            if rows:
                connection.execute(insert, rows)
        derived.record(connection, session.tenant, self._copies)

    def _entry(self, kind: EntryKind, parent: int, text_id: str | None, details: Mapping[str, object]) -> int:
        session, is_context = self.session, kind is EntryKind.CONTEXT
        self.length += 1
        entry: dict[str, object] = {
            "tenant": session.tenant,
            "session_id": session.id,
            "number": self.length,
            "kind": kind.value,
            "parent": parent,
            "time": self.time,
            "text_id": text_id,
            "details": json.dumps(details, separators=(",", ":")),
            "task_id": session.task_id if is_context else None,
            "agent": session.agent if is_context else None,
            "live": True,
            "without_media": None,
        }
        self._hash = entry["hash"] = entry_hash(self._hash, entry)
        self._entries.append(entry)
        return self.length
