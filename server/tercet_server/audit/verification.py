"""Recomputes a session's hash chain, from its entries and the texts that they name."""

import re
from typing import Any

from sqlalchemy import Connection, and_, func, select

from tercet.audit_records import Verification
from tercet.errors import NotFound
from tercet_server.access.caller import Caller
from tercet_server.common.priority import give_way
from tercet_server.erasure.tables import erasures
from tercet_server.sessions import forks, records, store
from tercet_server.sessions.log import in_session
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import entries, holdings, sessions
from tercet_server.storage.queries import unindexed, walk
from tercet_server.storage.texts import digest, texts
from tercet_server.tasks.tables import task_events, tasks

_BATCH = 100
_ERASED_ON_THEIR_OWN = ("system", "progress", "note")  # with the task or note that they show
_TEXT = texts.c["owner", "erasure", "salt", "body"]
_ENTRIES = select(entries, *_TEXT).outerjoin(
    texts, and_(texts.c.tenant == entries.c.tenant, texts.c.id == entries.c.text_id)
)


def next_chain(connection: Connection, tenant: str, subject: str, after: str) -> str:
    """The next id in order, or "". Links count too, so that a chain whose own row was deleted is still found."""
    queries = [
        select(id).filter_by(tenant=tenant).where(id > after).order_by(id).limit(1)
        for id in (sessions.c.id, tasks.c.id, entries.c.session_id, task_events.c.task_id)
    ]
    if subject:
        queries = [
            select(func.min(id)).where(table.c.tenant == tenant, table.c.subject == subject, id > after)
            for table, id in ((table, unindexed(table.c.id)) for table in (sessions, tasks))
        ]
    return min(filter(None, map(connection.scalar, queries)), default="")


def verify(connection: Connection, caller: Caller, session_id: str, kept_head: str) -> Verification:
    try:
        session = store.find(connection, caller, session_id, erased=True)
    except NotFound:
        left = select(entries.c.number).filter_by(tenant=caller.tenant, session_id=session_id).limit(1)
        if caller.role == "agent" or connection.scalar(left) is None:
            raise
        return Verification(session_id, False, 0, "", None, "The session has entries, but its own row is missing.")
    # A rewind or an erasure that runs beside the check looks like tampering, so a failure must show twice.
    result, before = _Check(connection, session).run(kept_head), None
    while not result.ok and (before is None or before.problem != result.problem):
        latest = store.find(connection, caller, session_id, erased=True)
        if latest == session:
            break
        session, before, result = latest, result, _Check(connection, latest).run(kept_head)
    return result


def _partial_erasures(connection: Connection, session: Session) -> set[str]:
    """The ids of the erasures that have an entry in the session's chain."""
    recorded = select(entries.c.details).where(in_session(session), entries.c.kind == "erasure")
    return {id for details in connection.scalars(recorded) for id in re.findall(r"era_\w+", details)}


def _goes_with_its_source(fragment: Any) -> bool:
    """A summary does so only if a model wrote it from a context that showed a task or note."""
    retells = fragment["kind"] == "summary" and any(id.startswith(("task_", "note_")) for id in fragment["sources"])
    return retells or fragment["kind"] in _ERASED_ON_THEIR_OWN


class _Check:
    def __init__(self, connection: Connection, session: Session) -> None:
        self._connection, self._session = connection, session
        self._length, self._hash = 0, store.first_hash(session.id, session.agent)
        self._owners = {session.id, *forks.ancestors(connection, session.tenant, [session.id])}  # of its texts
        self._sound_texts: set[str] = set()
        self._erasures: set[str] = set()  # those found on record
        self._own_erasures = _partial_erasures(connection, session)
        self._log: list[int] = []  # the messages that the rewinds leave in it
        self._marked_live: set[int] = set()
        self._row = {"head": 0, "version": 0, "context": 0}

    def run(self, kept_head: str) -> Verification:
        session, kept_found = self._session, kept_head in ("", self._hash)
        for entry in walk(self._connection, _ENTRIES.where(in_session(session)), entries.c.number, _BATCH):
            give_way()
            # What a fork inherits leaves gaps. The hashes still show an entry that was taken out.
            if entry.number != self._length + 1 and not (session.forked_from and '"inherited":true' in entry.details):
                return self._broken(f"Entry {self._length + 1} is missing.", self._length + 1)
            if entry.number > session.length:
                latest = store.load(self._connection, session.tenant, session.id)
                if latest and latest.length >= entry.number:
                    break  # written since the check began
                return self._broken(f"Entry {entry.number} lies past the session's recorded head.", entry.number)
            if fault := self._fault(entry):
                return self._broken(f"Entry {entry.number}, a {entry.kind}, {fault}.", entry.number)
            self._take(entry)
            kept_found = kept_found or entry.hash == kept_head
        if self._length < session.length:
            return self._broken(f"Entry {self._length + 1} is missing.", self._length + 1)
        if number := min(self._marked_live.symmetric_difference(self._log), default=0):
            return self._broken(f"Entry {number}, a message, disagrees with the rewinds on being in the log.", number)
        derived = {**self._row, "length": self._length, "hash": self._hash}
        if differing := [name for name, value in derived.items() if getattr(session, name) != value]:
            return self._broken(f"The session's row disagrees with its entries on: {', '.join(differing)}.")
        if not kept_found:
            return self._broken("The given head is not in the chain: it was rewritten or cut off, or is another's.")
        return Verification(session.id, True, self._length, self._hash)

    def _broken(self, problem: str, at: int | None = None) -> Verification:
        return Verification(self._session.id, False, self._length, self._hash, at, problem)

    def _take(self, entry: Any) -> None:
        self._length, self._hash = entry.number, entry.hash
        if entry.kind == "context":
            self._row["context"] = entry.number
            return
        if entry.kind == "erasure":
            return
        if entry.kind == "message":
            self._log.append(entry.number)
            self._marked_live.update([entry.number] if entry.live else [])
        while entry.kind == "rewind" and self._log and self._log[-1] > entry.parent:
            self._log.pop()
        self._row.update(head=self._log[-1] if self._log else 0, version=entry.number)

    def _fault(self, entry: Any) -> str | None:
        agent = self._session.agent if entry.kind == "context" else None
        if store.entry_hash(self._hash, entry._mapping) != entry.hash or entry.agent != agent:
            return "was altered"
        if entry.kind == "context" and self._session.task_id not in (None, entry.task_id):  # None once it is erased
            return "is of another task than the session's row names"
        if entry.text_id is None:
            return None
        if fault := self._text_fault(entry.text_id, entry):
            return f"has a text that {fault}"
        if entry.stand_in and entry.body is not None:
            return "has a stand-in, though it is not erased"
        if entry.body is None:  # A record goes only with its whole session, and a message also by an entry in it.
            alone = entry.kind == "message" and entry.erasure in self._own_erasures
            after_the_fork = self._session.erasure and entry.owner != self._session.id  # the parent's went later
            erased = alone or after_the_fork or entry.erasure == self._session.erasure
            return None if erased else "was emptied, though the session is not erased"
        return self._record_fault(entry, records.unpack(entry.body)) if entry.kind == "context" else None

    def _record_fault(self, entry: Any, record: Any) -> str | None:
        fragments = {id: fragment for fragment in record["fragments"] for id in fragment["texts"]}
        for id in sorted(fragments.keys() - self._sound_texts):
            text = self._connection.execute(select(*_TEXT).filter_by(tenant=entry.tenant, id=id)).first()
            if fault := self._text_fault(id, text):
                return f"shows a text that {fault}"
            emptied = text and text.body is None and text.erasure not in self._own_erasures
            if emptied and not _goes_with_its_source(fragments[id]):
                return "shows a text that was emptied, though the session is not erased"
        held = {(source, True) for fragment in record["fragments"] for source in fragment.get("sources", ())}
        omitted = {(cut[0], False) for cut in (*record["omitted"], *record["frame"]["unshown"])}
        if expected := {pair for pair in held | omitted if pair[0].startswith(("con_", "note_"))}:
            place = {"tenant": entry.tenant, "time": entry.time, "session_id": entry.session_id, "number": entry.number}
            rows = select(holdings.c.source, holdings.c.held).filter_by(**place)
            # Naming both values of `held` lets the rest of the primary key serve.
            rows = rows.where(holdings.c.held.in_([True, False]), holdings.c.held == holdings.c.text_id.is_not(None))
            indexed = self._connection.execute(rows.where(holdings.c.source.in_([source for source, _ in expected])))
            if expected != {tuple(row) for row in indexed}:
                return "disagrees with the index of holdings"
        return None

    def _text_fault(self, id: str, text: Any) -> str | None:
        if text is None or text.owner not in self._owners:
            return "is missing"
        if text.body is None:
            if not self._on_record(text.erasure):
                return "was emptied with no erasure on record"
        elif not (
            isinstance(text.salt, bytes) and isinstance(text.body, bytes) and digest(text.salt + text.body) == id
        ):
            return "was altered"
        self._sound_texts.add(id)
        return None

    def _on_record(self, erasure: str | None) -> bool:
        if erasure not in self._erasures:
            query = select(erasures.c.id).filter_by(tenant=self._session.tenant, id=erasure)
            self._erasures.update(self._connection.scalars(query))
        return erasure in self._erasures
