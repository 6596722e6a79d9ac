"""Stores drafts, each in the transaction that holds its task's lock."""

from typing import Any

from sqlalchemy import Connection, Row, bindparam

from tercet.defaults import MAX_REQUEST_BYTES
from tercet.errors import InvalidInput
from tercet.task_records import Evidence
from tercet_server.storage import texts
from tercet_server.storage.database import insert_if_new
from tercet_server.storage.schema import now
from tercet_server.tasks import events, refs
from tercet_server.tasks.draft import Draft
from tercet_server.tasks.tables import task_agents, tasks

_UPDATE = tasks.update().where(tasks.c.tenant == bindparam("in_tenant"), tasks.c.id == bindparam("task_id"))


def store_new(connection: Connection, draft: Draft) -> None:
    goal, started = draft.goal, now()
    task = {
        "tenant": draft.caller.tenant,
        "id": draft.task_id,
        "parent_id": goal.parent_id,
        "subject": goal.subject,
        "author": goal.author,
        "status": "open",
        "created": started,
        "updated": started,
        "version": 0,
        "head": draft.task_id,
    }
    connection.execute(tasks.insert(), task | _append(connection, task, draft))


def store(connection: Connection, row: Row[Any], draft: Draft, leases: str | None) -> None:
    changed = _append(connection, row._asdict(), draft) if draft.events else {}
    if draft.status.status != row.status:
        set_status(connection, row.tenant, row.id, draft.status.status)
    connection.execute(_UPDATE, {"in_tenant": row.tenant, "task_id": row.id, "leases": leases, **changed})


def set_status(connection: Connection, tenant: str, task_id: str, status: str) -> None:
    connection.execute(_UPDATE, {"in_tenant": tenant, "task_id": task_id, "status": status})
    writers = task_agents.update().where(task_agents.c.tenant == tenant, task_agents.c.task_id == task_id)
    connection.execute(writers.values(status=status))


def _append(connection: Connection, task: dict[str, Any], draft: Draft) -> dict[str, Any]:
    caller, rows, sealed, changed, size = draft.caller, [], [], {}, 0
    for kind, entry in draft.events:
        if isinstance(entry.item, Evidence) and entry.item.ref:
            refs.require_own(connection, caller, entry.item.ref)
        sealed.append(text := texts.seal(events.body_of(entry.item, entry.reason)))
        if (size := size + len(text.body)) > MAX_REQUEST_BYTES:  # each event repeats the reason and its whole item
            raise InvalidInput(f"These changes would store over {MAX_REQUEST_BYTES:,} bytes; send them in parts.")
        rows.append(
            {"kind": kind, "author": entry.author, "item": entry.item.id, "origin": entry.origin, "text_id": text.id}
        )
        if entry.item.id == "goal":
            changed["goal"] = text.id
    texts.store(connection, caller.tenant, draft.task_id, sealed)
    if any(kind != "claim_lapsed" for kind, _ in draft.events):
        writer = {"tenant": caller.tenant, "task_id": draft.task_id, "agent": caller.agent}
        insert_if_new(connection, task_agents, **writer, status=task["status"], created=task["created"])
    return changed | events.append(connection, task, rows)
