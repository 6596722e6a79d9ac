"""When each claim runs out. Renewing a lease writes no event, because it does not change the task."""

import json
import time
from typing import NamedTuple

from tercet.task_records import Step
from tercet_server.tasks import plan
from tercet_server.tasks.draft import TaskDraft
from tercet_server.tasks.state import TaskItems
from tercet_server.tasks.tables import TaskRow

# A lease is a little longer than the step's `lapse_seconds`, so that it need not be renewed on every turn.
_SLACK = 1.25


class Claim(NamedTuple):
    step: Step
    ends_at: float  # seconds since 1970


def held(row: TaskRow, task: TaskItems) -> list[Claim]:
    ends = json.loads(row.leases) if row.leases else {}
    return [Claim(step, end) for id, end in ends.items() if isinstance(step := task.records[id].item, Step)]


def due(claims: list[Claim], agent: str | None) -> bool:
    """Whether any claim has run out, or one of this agent's claims must be renewed."""
    now = time.time()
    return any(end - now < ((step.lapse_seconds or 0) if step.owner == agent else 0) for step, end in claims)


def lapse_overdue(draft: TaskDraft, claims: list[Claim]) -> None:
    for step, end in claims:
        if end < time.time():
            plan.lapse(draft, step.id)


def renewed(draft: TaskDraft, claims: list[Claim], agent: str | None) -> str | None:
    """The leases after the draft's changes, with this agent's renewed."""
    before, ends = {step.id: end for step, end in claims}, {}
    for id in dict.fromkeys([*before, *(record.item.id for _, record in draft.events)]):
        if isinstance(step := draft.records[id].item, Step) and step.lapse_seconds:
            ends[id] = time.time() + step.lapse_seconds * _SLACK if step.owner == agent else before[id]
    return json.dumps(ends) if ends else None
