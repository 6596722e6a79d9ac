"""The task archive."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

from sqlalchemy import Connection

from tercet.errors import Conflict, InvalidInput, PermissionDenied
from tercet_server.access.caller import WRITERS, Caller, Role
from tercet_server.access.idempotency import NO_KEY, IdempotencyKey
from tercet_server.common import checks
from tercet_server.context.sources import Brief
from tercet_server.knowledge.service import Knowledge
from tercet_server.storage.database import Database
from tercet_server.storage.schema import new_id
from tercet_server.tasks import briefs, erasure, leases, promotion, refs, subtasks, terms, tools, writing
from tercet_server.tasks.audit import TaskAudit
from tercet_server.tasks.cache import TaskCache
from tercet_server.tasks.draft import TaskDraft, optional_text, required_text
from tercet_server.tasks.events import SERVER
from tercet_server.tasks.items import EventKind, Goal, Reader, Subtask
from tercet_server.tasks.state import Snapshot, task_row
from tercet_server.tasks.tables import TaskRow
from tercet_server.tasks.watching import Watchers

Edit = Callable[[TaskDraft], list[str]]  # applies rules to a draft, and returns the ids that they gave

MAX_LEVELS = 16
_NO_SUBJECT = Reader()


class Tasks:
    def __init__(self, database: Database, knowledge: Knowledge) -> None:
        self._database, self._knowledge = database, knowledge
        self._cache = TaskCache(database)
        self.watchers = Watchers(database, self.lineage)
        self.audit = TaskAudit(database, self.lineage)

    def create(
        self,
        caller: Caller,
        goal: str,
        edit: Edit,
        *,
        parent_id: str,
        subject: str,
        instructions: str,
        reason: str,
        idempotency: IdempotencyKey,
    ) -> str:
        """`edit` adds what the task starts with."""
        about = checks.name(subject, "A subject") if subject else None
        if parent_id:
            lineage = self.lineage(caller, parent_id)
            if len(lineage) >= MAX_LEVELS:
                raise InvalidInput(f"Subtasks nest at most {MAX_LEVELS} levels deep; choose a parent higher up.")
            about = about or lineage[0].goal.subject
        draft = TaskDraft(caller, new_id("task"), None, reason)
        draft.add(
            EventKind.TASK_CREATED,
            Goal,
            "goal",
            text=required_text(goal, "The goal"),
            summary_instructions=optional_text(instructions, "summary_instructions"),
            parent_id=parent_id or None,
            subject=about,
        )
        edit(draft)
        with self._database.write() as connection:
            if first := idempotency.first_result(connection):
                return str(first)
            if parent_id:
                parent = task_row(connection, caller.tenant, parent_id, lock=True)
                # The reason may be about the subtask's subject, so it stays out of the parent.
                self._edit(
                    connection, caller, parent, lambda up: [up.add(EventKind.SUBTASK_ADDED, Subtask, draft.task_id)]
                )
            writing.store_new(connection, draft)
            idempotency.record(connection, draft.task_id, draft.task_id)
        return draft.task_id

    def change(
        self,
        caller: Caller,
        task_id: str,
        edit: Edit,
        reason: str = "",
        if_version: int | None = None,
        idempotency: IdempotencyKey = NO_KEY,
    ) -> tuple[list[str], int]:
        """Applies `edit` to the newest state, all or nothing. Returns its ids and the new version."""
        if caller.role not in WRITERS:
            raise PermissionDenied("An auditor's token cannot change a task.")
        with self._database.write() as connection:
            row = task_row(connection, caller.tenant, task_id, lock=True)
            if first := idempotency.first_result(connection):
                ids, version = first
                return ids, version
            if if_version is not None and if_version != row.version:
                raise Conflict(f"The task is at version {row.version}, not {if_version}; read it again, then decide.")
            result = self._edit(connection, caller, row, edit, reason)
            idempotency.record(connection, task_id, result)
        self.watchers.wake()
        return result

    def complete(
        self,
        caller: Caller,
        task_id: str,
        override: bool,
        space: str,
        reason: str,
        if_version: int | None,
        idempotency: IdempotencyKey,
    ) -> list[str]:
        """Returns the ids of the notes promoted to `space`, if one is named."""
        if space and not caller.may_use(checks.name(space, "A space's name")):
            raise PermissionDenied(f"This token was not granted the space {space!r}.")

        def finish(draft: TaskDraft) -> list[str]:
            terms.complete(draft, override)
            return []

        self.change(caller, task_id, finish, reason, if_version, idempotency)
        if not space:
            return []
        return promotion.promote(self._database, self._knowledge, caller, self.lineage(caller, task_id)[0], space)

    def lineage(self, caller: Caller, task_id: str) -> list[Snapshot]:
        """Returns the task and then its ancestors, after ending any claims that have run out."""
        lineage, _ = self._current(caller, task_id, None)
        return lineage

    def brief(self, caller: Caller, task_id: str, reader: Reader = _NO_SUBJECT) -> Brief:
        """Returns the task for a context, and renews the agent's claims. An erased task is NotFound."""
        lineage, row = self._current(caller, task_id, caller.agent if caller.role in WRITERS else None)
        held = next((step.id for step, _ in leases.held(row, lineage[0]) if step.owner == caller.agent), "")
        brief = briefs.brief_of(lineage, held, reader)
        below = tuple(map(subtasks.progress_of, self._subtasks(caller, lineage[0], reader)))
        return dataclasses.replace(brief, progress=(*brief.progress, *below), subtasks=below) if below else brief

    def cites(self, caller: Caller, task_id: str, ref: str, reader: Reader) -> bool:
        """Whether the task or a subtask of it opens this ref, in its full form `SESSION_ID:REF`, to its sessions."""
        state = self.lineage(caller, task_id)[0]
        states = [state.seen_by(reader), *self._subtasks(caller, state, reader)]
        with self._database.read() as connection:
            return any(refs.cited_in(connection, caller.tenant, state, ref) for state in states)

    def _subtasks(self, caller: Caller, parent: Snapshot, reader: Reader) -> list[Snapshot]:
        seen = (subtasks.visible(subtask, reader) for subtask in self._cache.subtasks(caller.tenant, parent))
        return [subtask for subtask in seen if subtask]

    def run_tool(
        self,
        caller: Caller,
        task_id: str,
        session_id: str,
        name: str,
        arguments: Mapping[str, Any],
        reader: Reader = _NO_SUBJECT,
    ) -> str:
        """Runs one of `tools.TOOLS` for a session's model. A TercetError's message is shown to the model."""
        # A model may repeat a teammate's ref, but may not open up another session that its agent happens to own.
        for ref in refs.of_other_sessions(arguments, session_id):
            if not self.cites(caller, task_id, ref, reader):
                raise InvalidInput(f"{ref} is not a message of this session, and the task does not cite it.")
        with self._database.read() as connection:
            arguments = refs.with_session(connection, caller.tenant, arguments, session_id)
        edit, reason = tools.prepare(name, arguments, session_id, reader)
        # An admin may take over others' steps; a model that runs on an admin's token may not.
        model = dataclasses.replace(caller, role=Role.AGENT) if caller.role == Role.ADMIN else caller
        [answer], _ = self.change(model, task_id, edit, reason)
        return answer

    def erase(
        self, connection: Connection, tenant: str, task_ids: Collection[str], erasure_id: str, author: str = SERVER
    ) -> list[str]:
        """Erases these tasks and their subtasks inside the caller's transaction, and returns their ids."""
        erased = erasure.erase(connection, tenant, task_ids, erasure_id, author)
        for id in erased:
            self._cache.forget(tenant, id)
        return erased

    def erase_items(
        self, connection: Connection, tenant: str, subject: str, erasure_id: str, author: str
    ) -> dict[str, int]:
        """Erases one person's items from the tasks that are not about them, and counts the items of each task."""
        erased = erasure.erase_items(connection, tenant, subject, erasure_id, author)
        for id in erased:
            self._cache.forget(tenant, id)
        return erased

    def _current(self, caller: Caller, task_id: str, alive: str | None) -> tuple[list[Snapshot], TaskRow]:
        lineage, row = self._cache.lineage(caller.tenant, task_id)
        if row.leases and leases.due(leases.held(row, lineage[0]), alive):
            with self._database.write() as connection:
                row = task_row(connection, caller.tenant, task_id, lock=True)
                self._edit(connection, caller, row, lambda _: [], alive=alive is not None)
            self.watchers.wake()
            return self._cache.lineage(caller.tenant, task_id)
        return lineage, row

    def _edit(
        self, connection: Connection, caller: Caller, row: TaskRow, edit: Edit, reason: str = "", alive: bool = True
    ) -> tuple[list[str], int]:
        draft = TaskDraft(caller, row.id, self._cache.of(connection, row), reason)
        claims = leases.held(row, draft)
        leases.lapse_overdue(draft, claims)
        ids = edit(draft)
        writing.store(connection, row, draft, leases.renewed(draft, claims, caller.agent if alive else None))
        return ids, draft.version
