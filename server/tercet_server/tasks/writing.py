"""Stores drafts, each in the transaction that holds its task's lock."""

from sqlalchemy import Connection, bindparam

from tercet.defaults import MAX_REQUEST_BYTES
from tercet.errors import InvalidInput
from tercet.task_records import Evidence, TaskStatus
from tercet_server.storage import texts
from tercet_server.storage.database import insert_if_new
from tercet_server.storage.schema import now
from tercet_server.tasks import events, refs
from tercet_server.tasks.draft import TaskDraft
from tercet_server.tasks.items import EventKind, subject_of
from tercet_server.tasks.tables import TaskRow, task_agents, tasks

_UPDATE = tasks.update().where(tasks.c.tenant == bindparam("in_tenant"), tasks.c.id == bindparam("task_id"))


def store_new(connection: Connection, draft: TaskDraft) -> None:
    started = now()
    task = TaskRow(
        tenant=draft.caller.tenant,
        id=draft.task_id,
        parent_id=draft.goal.parent_id,
        subject=draft.goal.subject,
        author=draft.goal.author,
        status=TaskStatus.OPEN,
        goal="",  # The first event sets it.
        created=started,
        updated=started,
        version=0,
        head=draft.task_id,
        leases=None,
    )
    connection.execute(tasks.insert(), _append(connection, task, draft)._asdict())


def store(connection: Connection, before: TaskRow, draft: TaskDraft, leases: str | None) -> None:
    after = _append(connection, before, draft) if draft.events else before
    update(connection, before, after._replace(status=draft.status.status, leases=leases))


def update(connection: Connection, before: TaskRow, after: TaskRow) -> None:
    """Saves the columns that changed. `task_agents` keeps a copy of the status."""
    if changed := {name: new for name, old, new in zip(TaskRow._fields, before, after, strict=True) if old != new}:
        connection.execute(_UPDATE, {"in_tenant": after.tenant, "task_id": after.id, **changed})
    if after.status != before.status:
        writers = task_agents.update().filter_by(tenant=after.tenant, task_id=after.id)
        connection.execute(writers.values(status=after.status))


def _append(connection: Connection, task: TaskRow, draft: TaskDraft) -> TaskRow:
    caller, new_events, sealed, size = draft.caller, [], [], 0
    for kind, record in draft.events:
        if isinstance(record.item, Evidence) and record.item.ref:
            refs.require_own(connection, caller, record.item.ref)
        sealed.append(text := texts.seal(events.body_of(record.item, record.reason)))
        # Each event repeats the reason and its whole item, so a small request can store far more than its own size.
        if (size := size + len(text.body)) > MAX_REQUEST_BYTES:
            raise InvalidInput(f"These changes would store over {MAX_REQUEST_BYTES:,} bytes; send them in parts.")
        item = record.item
        new_events.append(events.NewEvent(kind, record.author, item.id, record.origin, text.id, subject_of(item)))
        if record.item.id == "goal":
            task = task._replace(goal=text.id)
    texts.store(connection, caller.tenant, draft.task_id, sealed)
    if any(kind != EventKind.CLAIM_LAPSED for kind, _ in draft.events):
        writer = {"tenant": caller.tenant, "task_id": draft.task_id, "agent": caller.agent}
        insert_if_new(connection, task_agents, **writer, status=task.status, created=task.created)
    return events.append(connection, task, new_events)
