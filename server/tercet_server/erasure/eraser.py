"""One erasure's transaction, across sessions, tasks and knowledge."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from itertools import batched
from typing import Any

from sqlalchemy import ColumnElement, Connection, exists, select

from tercet.errors import InvalidInput, NotFound
from tercet_server.access import tokens as access
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import retries
from tercet_server.access.tables import tenants, tokens
from tercet_server.common.retention import SPACE_RULE
from tercet_server.erasure.messages import erase_messages
from tercet_server.erasure.names import remove_space_names
from tercet_server.formats.parts import Ref
from tercet_server.knowledge import erasure as knowledge
from tercet_server.knowledge.spaces import find_space
from tercet_server.knowledge.tables import notes, spaces
from tercet_server.sessions import forks
from tercet_server.sessions.sources import Source
from tercet_server.sessions.tables import EntryKind, derived, entries, history_index, holdings, sessions
from tercet_server.storage import texts
from tercet_server.storage.schema import new_id, now
from tercet_server.tasks import promotion
from tercet_server.tasks.erasure import select_ids
from tercet_server.tasks.service import Tasks
from tercet_server.tasks.tables import tasks

_BATCH = 1000
_BLANK_SESSION: dict[str, Any] = {
    "name": sessions.c.id,
    "spaces": [],
    "policy": "{}",
    "writer": "",
    **dict.fromkeys(("subject", "capture", "setup", "digest", "narrative")),
}


class Eraser:
    """Call the method for the scope to erase, and then `finish`. That method returns the id to put on record, if any.

    It locks tasks, then notes, then sessions, in the same order as a turn does, so that the two cannot deadlock.
    """

    def __init__(self, connection: Connection, task_service: Tasks, caller: Caller, tenant: str) -> None:
        self.id, self.counts = new_id("era"), Counter[str]()
        self._connection, self._task_service, self._caller, self._tenant = connection, task_service, caller, tenant
        self._task_ids: list[str] = []
        self._note_ids: list[str] = []
        self._unfollowed: list[Source] = []  # what is erased, while what was derived from it is not yet

    def note(self, id: str) -> str:
        # An erased note has no row, but its emptied text shows that it was there.
        if not (id.startswith("note_") and self._any(select(texts.texts.c.id).filter_by(owner=id))):
            raise NotFound(f"There is no note {id[:40]!r}.")
        self._notes(note=id)
        return id

    def session(self, id_or_name: str) -> str:
        id = self._session_id(id_or_name)
        self._sessions(sessions.c.id == id)
        return id

    def message(self, ref: str) -> str:
        given, _, short = ref.rpartition(":")
        if not given or not (place := Ref.parse(short)) or place.part:
            raise InvalidInput("To erase one message, give its session and the ref of the whole message, such as m12.")
        id = self._session_id(given)
        if not self._any(
            select(entries.c.number).filter_by(session_id=id, number=place.number, kind=EntryKind.MESSAGE)
        ):
            raise NotFound(f"The session has no message {place}.")
        self._notes(sessions=[id], message=place.number)
        self._messages(id, {place.number: ()})
        return f"{id}:{place}"

    def task(self, id: str) -> str:
        self._tasks(select_ids(self._connection, self._tenant, ids=[id]))
        self._promoted_notes()
        return id

    def space(self, name: str) -> str:
        if (space := find_space(self._connection, self._tenant, name)) is None:
            raise NotFound(f"There is no space {name[:60]!r}.")
        self._notes(space=name)
        return str(space.id)

    def subject(self, name: str) -> None:
        about = select(notes.c.space_id).filter_by(tenant=self._tenant, subject=name)
        touched = self._connection.scalars(about.distinct()).all()
        self._tasks(select_ids(self._connection, self._tenant, subject=name))
        shared = self._task_service.erase_items(self._connection, self._tenant, name, self.id, self._caller.agent)
        self.counts["task_items"] = sum(shared.values())
        self._promoted_notes()
        self._notes(subject=name)
        # A space that held nothing else is often named after the person.
        in_use = exists().where(notes.c.tenant == self._tenant, notes.c.space_id == spaces.c.id)
        for id in touched:
            emptied = select(spaces.c.name).filter_by(tenant=self._tenant, id=id).where(~in_use)
            if space := self._connection.scalar(emptied):
                self._notes(space=space)
        self._sessions(sessions.c.subject == name)
        for task_id in shared:
            self._task_in_back_office(task_id)
        self.counts["tokens"] = remove_space_names(self._connection, self._tenant, name)

    def tenant(self, name: str) -> None:
        if not self._connection.scalar(select(tenants.c.name).filter_by(name=name)):
            raise NotFound(f"There is no tenant {name[:60]!r}.")
        others = (tokens.c.tenant == name, ~tokens.c.operator, tokens.c.id != self._caller.token_id)
        self.counts["tokens"] = access.revoke(self._connection, *others)
        self._connection.execute(tokens.update().where(*others, tokens.c.spaces.is_not(None)).values(spaces=[]))
        self._tasks(select_ids(self._connection, name))
        self._notes()
        self._sessions()

    def retention(self, days: Mapping[str, float]) -> None:
        before = {rule: now() - timedelta(days=age) for rule, age in days.items() if age != math.inf}
        if "tasks" in before:
            idle = select_ids(self._connection, self._tenant, idle_since=before["tasks"])
            self._tasks(set(idle) - self._worked_on(before["tasks"]))
        named = [rule.removeprefix(SPACE_RULE) for rule in days if rule.startswith(SPACE_RULE)]
        for space in named:
            if moment := before.get(SPACE_RULE + space):
                self._notes(space=space, stored_before=moment)
        if "notes" in before:
            others = select(spaces.c.id).filter_by(tenant=self._tenant).where(spaces.c.name.not_in(named))
            in_others = select(notes.c.id).filter_by(tenant=self._tenant).where(notes.c.space_id.in_(others))
            self._notes(ids=in_others.correlate(None), stored_before=before["notes"])
        if "sessions" in before:
            self._sessions(sessions.c.updated < before["sessions"], ~self._has_active_fork(before["sessions"]))

    def finish(self) -> None:
        """Erases what was derived from the erased things, and takes them out of the sessions that live on."""
        while self._unfollowed:
            sources, self._unfollowed = set(self._unfollowed), []
            self._derived_from(sources)
        for batch in batched(self._task_ids, _BATCH):
            on_them = sessions.update().filter_by(tenant=self._tenant).where(sessions.c.task_id.in_(batch))
            self._connection.execute(on_them.where(sessions.c.erasure.is_(None)).values(task_id=None))
        for batch in batched([*self._task_ids, *self._note_ids], _BATCH):
            showing = select(holdings.c.text_id).filter_by(tenant=self._tenant).where(holdings.c.source.in_(batch))
            self.counts["fragments"] += self._texts(texts.texts.c.id.in_(showing))
            self._llm_summaries(sessions.c.id.in_(showing.with_only_columns(holdings.c.session_id)))
        self.counts.update(tasks=len(self._task_ids), notes=len(self._note_ids))

    def _tasks(self, ids: Collection[str]) -> None:
        erased = self._task_service.erase(self._connection, self._tenant, ids, self.id, self._caller.agent)
        self._task_ids += erased
        self._unfollowed += map(Source, erased)

    def _task_in_back_office(self, task_id: str) -> None:
        """Sessions with `all_subjects` were shown the erased items, as part of the task."""
        on_it = select(sessions.c.id).filter_by(tenant=self._tenant, task_id=task_id, all_subjects=True, erasure=None)
        for id in self._connection.scalars(on_it).all():
            copies = select(derived.c.target_message).filter_by(tenant=self._tenant, source=task_id, target=id)
            self._messages(id, {number: [task_id] for number in self._connection.scalars(copies)})
            showing = select(holdings.c.text_id).filter_by(tenant=self._tenant, source=task_id, session_id=id)
            self.counts["fragments"] += self._texts(texts.texts.c.id.in_(showing))
            self._llm_summaries(sessions.c.id.in_(showing.with_only_columns(holdings.c.session_id)))

    def _derived_from(self, sources: Collection[Source]) -> None:
        note_ids: set[str] = set()
        copies: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))  # by session and message
        for ids in batched({source.id for source in sources}, _BATCH):
            links = select(derived).filter_by(tenant=self._tenant).where(derived.c.source.in_(ids))
            for link in self._connection.execute(links):
                if (source := Source(link.source, link.source_message)) in sources or Source(source.id) in sources:
                    if link.target_message:
                        copies[link.target][link.target_message].append(str(source))
                    else:
                        note_ids.add(link.target)
        for ids in batched(note_ids, _BATCH):
            self._notes(ids=ids)
        for session_id in sorted(copies):
            self._messages(session_id, copies[session_id])

    def _messages(self, session_id: str, doomed: Mapping[int, Collection[str]]) -> None:
        """A message that forks share goes from each of them, and only then is its text destroyed."""
        waiting = [self._own_messages(session_id, doomed)]  # This locks the session, so no new fork can be missed.
        relatives, gone = forks.relatives(self._connection, self._tenant, session_id), set[str]()
        while waiting:
            erased = waiting.pop()
            gone.update(erased.values())
            for id in (*relatives, session_id) if relatives else ():
                if shared := forks.still_shown(self._connection, self._tenant, id, erased):
                    waiting.append(self._own_messages(id, {number: doomed.get(number, ()) for number in shared}))
        for ids in batched(gone, _BATCH):
            self._texts(texts.texts.c.id.in_(ids))

    def _own_messages(self, session_id: str, doomed: Mapping[int, Collection[str]]) -> dict[int, str]:
        erased, fragments = erase_messages(self._connection, self._tenant, session_id, doomed, self.id)
        self.counts.update(messages=len(erased), fragments=fragments)
        for number in erased:
            self._notes(sessions=[session_id], message=number)
            self._unfollowed.append(Source(session_id, number))
        return erased

    def _promoted_notes(self) -> None:
        for batch in batched(self._task_ids, _BATCH):
            self._notes(keys=promotion.keys_of(self._tenant, batch))

    def _notes(self, **scope: Any) -> None:
        erased = knowledge.erase(self._connection, self._tenant, self.id, **scope)
        self._note_ids += erased
        self._unfollowed += map(Source, erased)

    def _sessions(self, *which: ColumnElement[bool]) -> None:
        capturing = (
            select(sessions.c.id).filter_by(tenant=self._tenant, erasure=None).where(sessions.c.capture.is_not(None))
        )
        self._notes(sessions=capturing.where(*which))
        chosen = sessions.update().filter_by(tenant=self._tenant, erasure=None).where(*which)
        ids = self._connection.scalars(chosen.values(erasure=self.id, **_BLANK_SESSION).returning(sessions.c.id)).all()
        for batch in batched(ids, _BATCH):
            self._notes(sessions=batch)  # A turn may have captured more before its session was locked.
            self._texts(texts.texts.c.owner.in_(batch))
            indexed = history_index.delete().filter_by(tenant=self._tenant)
            self._connection.execute(indexed.where(history_index.c.session_id.in_(batch)))
            self._connection.execute(retries.delete().filter_by(tenant=self._tenant).where(retries.c.owner.in_(batch)))
        self.counts["sessions"] += len(ids)
        self._unfollowed += map(Source, ids)
        for batch in batched(ids, _BATCH):  # A fork shows its parent's texts, so it cannot outlive it.
            self._sessions(sessions.c.forked_from.in_(batch))

    def _llm_summaries(self, which: ColumnElement[bool]) -> None:
        """A model that wrote a session's summary may have drawn on whatever the session was shown."""
        having = (sessions.c.tenant == self._tenant, sessions.c.narrative.is_not(None), which)
        ids = self._connection.scalars(select(sessions.c.narrative).where(*having).with_for_update()).all()
        self._connection.execute(sessions.update().where(*having).values(narrative=None))
        for batch in batched(ids, _BATCH):
            texts.delete(self._connection, self._tenant, batch)

    def _texts(self, which: ColumnElement[bool]) -> int:
        return texts.erase(self._connection, self._tenant, which, self.id)

    def _session_id(self, given: str) -> str:
        ids = select(sessions.c.id)
        for query in (
            ids.filter_by(id=given),
            ids.filter_by(name=given, agent=self._caller.agent),
            ids.filter_by(name=given),
        ):
            found = self._connection.scalars(query.filter_by(tenant=self._tenant).limit(5)).all()
            if len(found) > 1:
                raise InvalidInput(f"Several agents have a session of that name; pass an id: {', '.join(found)}.")
            if found:
                return str(found[0])
        raise NotFound(f"There is no session {given[:60]!r}.")

    def _worked_on(self, since: datetime) -> set[str]:
        """The tasks whose sessions are still active, and their ancestors, since erasing a task erases its subtasks."""
        active = select(sessions.c.task_id).filter_by(tenant=self._tenant).where(sessions.c.updated >= since)
        busy: set[str] = set()
        level = set(self._connection.scalars(active.where(sessions.c.task_id.is_not(None))))
        while level:
            busy |= level
            parents = select(tasks.c.parent_id).filter_by(tenant=self._tenant).where(tasks.c.parent_id.is_not(None))
            batches = (self._connection.scalars(parents.where(tasks.c.id.in_(ids))) for ids in batched(level, _BATCH))
            level = {id for found in batches for id in found} - busy
        return busy

    def _has_active_fork(self, since: datetime) -> ColumnElement[bool]:
        active = select(sessions.c.id).filter_by(tenant=self._tenant, erasure=None).where(sessions.c.updated >= since)
        ids = self._connection.scalars(active.where(sessions.c.forked_from.is_not(None))).all()
        return sessions.c.id.in_(forks.ancestors(self._connection, self._tenant, ids))

    def _any(self, query: Any) -> bool:
        return self._connection.execute(query.filter_by(tenant=self._tenant).limit(1)).first() is not None
