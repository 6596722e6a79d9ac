"""An auditor's questions: what an agent was told, which contexts held something, and whether a chain is sound."""

from datetime import datetime

from flask import render_template

from tercet.errors import InvalidInput, NotFound
from tercet_server.access.caller import AUDITORS
from tercet_server.api.routing import allow
from tercet_server.audit.rules import RuleUnclear
from tercet_server.audit.told import Question
from tercet_server.storage.pages import Page
from tercet_server.tasks.search import EventFilter
from tercet_server.transport.console.links import Links
from tercet_server.transport.console.pages.common import backend, blueprint, caller, given, page


@blueprint.get("/told")
def told() -> str:
    audit = backend().audit
    if not (agent := given("agent")):
        return render_template("told.html")
    try:
        answer = audit.told(caller(), Question(agent, _moment(), given("rule") or ""))
    except RuleUnclear as error:
        return render_template("told.html", problem=error.problem, choices=error.choices)
    except (InvalidInput, NotFound) as error:
        return render_template("told.html", problem=str(error), choices=[])
    links = Links(audit.messages, caller(), answer.context.session_id, answer.context.task_id)
    return render_template("told.html", told=answer, links=links)


def _moment() -> datetime | None:
    try:
        time = datetime.fromisoformat(text).astimezone() if (text := given("at")) else None
    except ValueError, OverflowError:
        raise InvalidInput("Write the moment with the year first, as in 2027-01-31 14:05.") from None
    return time and time.replace(microsecond=time.microsecond or 999_999)  # a time copied from a page covers its second


@blueprint.get("/holdings/<id>")
@allow(*AUDITORS)
def holdings(id: str) -> str:
    held = {"yes": True, "no": False}.get(given("held") or "")
    found, more = backend().audit.holdings(caller(), id, held, page(100))
    wanted = EventFilter(item=id, newest_first=True)
    events = backend().tasks.audit.find_events(caller(), wanted, Page())[0] if id.startswith("con_") else []
    return render_template("holdings.html", id=id, holdings=found, events=events, more=more)


@blueprint.get("/verify/<id>")
def verify(id: str) -> str:
    return render_template("verify.html", result=backend().audit.verify(caller(), id, given("head") or ""))
