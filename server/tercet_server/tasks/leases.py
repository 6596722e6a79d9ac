"""When each claim runs out. A lease is renewed in place, since a sign of life is no change to the task."""

import json
import time
from typing import Any

from sqlalchemy import Row

from tercet.task_records import Step
from tercet_server.tasks import plan
from tercet_server.tasks.draft import Draft
from tercet_server.tasks.state import Contents

# A lease outlasts the silence that is allowed, so that a busy owner need renew it only now and then.
_SLACK = 1.25


def held(row: Row[Any], task: Contents) -> list[tuple[Step, float]]:
    """Each claimed step, with the end of its lease."""
    ends = json.loads(row.leases) if row.leases else {}
    return [(step, end) for id, end in ends.items() if isinstance(step := task.entries[id].item, Step)]


def due(claims: list[tuple[Step, float]], agent: str | None) -> bool:
    """Whether one has run out, or one of this agent's must be renewed."""
    now = time.time()
    return any(end - now < ((step.lapse_seconds or 0) if step.owner == agent else 0) for step, end in claims)


def lapse_overdue(draft: Draft, claims: list[tuple[Step, float]]) -> None:
    for step, end in claims:
        if end < time.time():
            plan.lapse(draft, step.id)


def renewed(draft: Draft, claims: list[tuple[Step, float]], agent: str | None) -> str | None:
    """The leases after the draft's changes, with this agent's renewed."""
    before, ends = {step.id: end for step, end in claims}, {}
    for id in dict.fromkeys([*before, *(entry.item.id for _, entry in draft.events)]):
        if isinstance(step := draft.entries[id].item, Step) and step.lapse_seconds:
            ends[id] = time.time() + step.lapse_seconds * _SLACK if step.owner == agent else before[id]
    return json.dumps(ends) if ends else None
