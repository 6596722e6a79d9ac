"""One erasure's transaction, across sessions, tasks and knowledge."""

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, exists, select

from tercet.errors import InvalidInput, NotFound
from tercet_server.access import tokens as access
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import retries
from tercet_server.access.tables import tenants, tokens
from tercet_server.common.batching import batched
from tercet_server.knowledge import erasure as knowledge
from tercet_server.knowledge.spaces import find_space
from tercet_server.knowledge.tables import notes, spaces
from tercet_server.sessions.tables import holdings, sessions
from tercet_server.storage import texts
from tercet_server.storage.schema import new_id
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
    **dict.fromkeys(("subject", "setup", "digest", "narrative")),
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
        self._promoted_notes()
        self._notes(subject=name)
        # A space that held nothing else is often named after the person.
        in_use = exists().where(notes.c.tenant == self._tenant, notes.c.space_id == spaces.c.id)
        for id in touched:
            emptied = select(spaces.c.name).filter_by(tenant=self._tenant, id=id).where(~in_use)
            if space := self._connection.scalar(emptied):
                self._notes(space=space)
        self._sessions(sessions.c.subject == name)

    def tenant(self, name: str) -> None:
        if not self._connection.scalar(select(tenants.c.name).filter_by(name=name)):
            raise NotFound(f"There is no tenant {name[:60]!r}.")
        others = (tokens.c.tenant == name, ~tokens.c.operator, tokens.c.id != self._caller.token_id)
        self.counts["tokens"] = access.revoke(self._connection, *others)
        self._connection.execute(tokens.update().where(*others, tokens.c.spaces.is_not(None)).values(spaces=[]))
        self._tasks(select_ids(self._connection, name))
        self._notes()
        self._sessions()

    def retention(self, before: Mapping[str, datetime]) -> None:
        if "tasks" in before:
            idle = select_ids(self._connection, self._tenant, idle_since=before["tasks"])
            self._tasks(set(idle) - self._worked_on(before["tasks"]))
        if "notes" in before:
            self._notes(stored_before=before["notes"])
        if "sessions" in before:
            self._sessions(sessions.c.updated < before["sessions"])

    def finish(self) -> None:
        """Takes the erased tasks and notes out of the sessions that live on."""
        for batch in batched(self._task_ids, _BATCH):
            on_them = sessions.update().filter_by(tenant=self._tenant).where(sessions.c.task_id.in_(batch))
            self._connection.execute(on_them.where(sessions.c.erasure.is_(None)).values(task_id=None))
        for batch in batched([*self._task_ids, *self._note_ids], _BATCH):
            showing = select(holdings.c.text_id).filter_by(tenant=self._tenant).where(holdings.c.source.in_(batch))
            self.counts["fragments"] += self._texts(texts.texts.c.id.in_(showing))
        self.counts.update(tasks=len(self._task_ids), notes=len(self._note_ids))

    def _tasks(self, ids: Collection[str]) -> None:
        self._task_ids += self._task_service.erase(self._connection, self._tenant, ids, self.id, self._caller.agent)

    def _promoted_notes(self) -> None:
        for batch in batched(self._task_ids, _BATCH):
            self._notes(keys=promotion.keys_of(self._tenant, batch))

    def _notes(self, **scope: Any) -> None:
        self._note_ids += knowledge.erase(self._connection, self._tenant, self.id, **scope)

    def _sessions(self, *which: ColumnElement[bool]) -> None:
        chosen = sessions.update().filter_by(tenant=self._tenant, erasure=None).where(*which)
        ids = self._connection.scalars(chosen.values(erasure=self.id, **_BLANK_SESSION).returning(sessions.c.id)).all()
        for batch in batched(ids, _BATCH):
            self._texts(texts.texts.c.owner.in_(batch))
            self._connection.execute(retries.delete().filter_by(tenant=self._tenant).where(retries.c.owner.in_(batch)))
        self.counts["sessions"] += len(ids)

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

    def _any(self, query: Any) -> bool:
        return self._connection.execute(query.filter_by(tenant=self._tenant).limit(1)).first() is not None
