"""Adds up what contexts held, and what they would have held with the whole history."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import orjson
from sqlalchemy import Connection, select

from tercet.audit_records import Overview, Usage
from tercet.errors import InvalidInput
from tercet_server.access.caller import Caller
from tercet_server.audit.search import IS_CONTEXT, damaged, sessions_matching, visible_agent
from tercet_server.context.turn import Rewrite
from tercet_server.formats.cache_prices import input_cost
from tercet_server.sessions import store
from tercet_server.sessions.tables import entries, sessions
from tercet_server.storage.queries import within
from tercet_server.storage.schema import now
from tercet_server.tasks.state import task_row


@dataclass(frozen=True)
class OverviewFilter:
    """The fields are described on `GetOverviewRequest` in the proto."""

    since: datetime | None = None
    until: datetime | None = None
    agent: str | None = None
    task_id: str | None = None
    subject: str | None = None
    session_id: str | None = None


@dataclass
class _Totals:
    contexts: int = 0
    compactions: int = 0
    tokens: int = 0
    reused_tokens: int = 0
    whole_tokens: int = 0
    whole_reused_tokens: int = 0

    def add(self, details: Mapping[str, Any]) -> None:
        """A context has no figures for the whole history if it held all of it, or if version 0.1.0 stored it."""
        self.contexts += 1
        self.compactions += details["rewrite"] == Rewrite.COMPACTION
        self.tokens += details["tokens"]
        self.reused_tokens += details["reused"]
        self.whole_tokens += details.get("whole", details["tokens"])
        self.whole_reused_tokens += details.get("whole_reused", details["reused"])


def overview(connection: Connection, caller: Caller, wanted: OverviewFilter) -> Overview:
    if wanted.since and wanted.until and wanted.since >= wanted.until:
        raise InvalidInput("The period ends before it starts.")
    if wanted.task_id:
        task_row(connection, caller.tenant, wanted.task_id)
    if wanted.session_id:
        store.find(connection, caller, wanted.session_id, erased=True)
    agent = visible_agent(caller, wanted.agent)
    which = sessions_matching(caller, id=wanted.session_id, agent=agent, task_id=wanted.task_id, subject=wanted.subject)
    active = select(sessions.c.id).where(*which, *within(sessions.c.updated, wanted.since, None))
    query = select(*entries.c["session_id", "time", "agent", "details"]).where(
        entries.c.tenant == caller.tenant,
        entries.c.session_id.in_(active),
        IS_CONTEXT,
        *within(entries.c.time, wanted.since, wanted.until),
    )
    totals = defaultdict[tuple[str, str, str], _Totals](_Totals)  # by day, agent and model
    for session_id, time, agent, stored in connection.execute(query):
        try:
            details = orjson.loads(stored)
            totals[time.astimezone().date().isoformat(), agent or "", details.get("model", "")].add(details)
        except ValueError, TypeError, KeyError, AttributeError:
            raise damaged(session_id) from None
    by_day, by_agent, by_model = (_grouped(totals, position) for position in range(3))
    return Overview(
        total=_usage("", totals.values()),
        by_day=by_day,
        by_agent=sorted(by_agent, key=lambda usage: -usage.tokens),
        by_model=sorted(by_model, key=lambda usage: -usage.tokens),
        time_zone=f"{now().astimezone():%Z}",
    )


def _grouped(totals: Mapping[tuple[str, str, str], _Totals], position: int) -> list[Usage]:
    groups = defaultdict(list)
    for key, each in totals.items():
        groups[key[position]].append(each)
    return [_usage(name, groups[name]) for name in sorted(groups)]


def _usage(name: str, totals: Iterable[_Totals]) -> Usage:
    summed = _Totals(*map(sum, zip(*(vars(each).values() for each in totals), strict=True)))
    cost, whole_cost = (
        input_cost(summed.tokens, summed.reused_tokens),
        input_cost(summed.whole_tokens, summed.whole_reused_tokens),
    )
    return Usage(
        name=name,
        contexts=summed.contexts,
        compactions=summed.compactions,
        whole_tokens=summed.whole_tokens,
        tokens=summed.tokens,
        reused_tokens=summed.reused_tokens,
        saving=round(1 - cost / whole_cost, 4) if whole_cost else 0,
    )
