"""Sessions, and their contexts and messages."""

from urllib.parse import urlsplit

from flask import Response, render_template, request

from tercet.errors import NotFound
from tercet_server.audit.overview import OverviewFilter
from tercet_server.audit.search import ContextFilter, SessionFilter
from tercet_server.storage.pages import number_in_token
from tercet_server.transport.console.chart import chart
from tercet_server.transport.console.links import Links
from tercet_server.transport.console.pages.common import backend, blueprint, caller, given, page

_TURNS, _REF_CHARACTERS = 120, 200_000
_WAYS_BACK = {"contexts": "the context", "tasks": "the task", "search": "the search", "told": "the audit"}


@blueprint.get("/sessions")
def sessions() -> str:
    wanted = SessionFilter(given("agent"), given("name"), given("task"), given("subject"))
    found, more = backend().audit.find_sessions(caller(), wanted, page())
    return render_template("sessions.html", sessions=found, more=more)


@blueprint.get("/sessions/<id>")
def session(id: str) -> str:
    audit = backend().audit
    contexts, more = audit.find_contexts(caller(), ContextFilter(id, newest_first=True), page(_TURNS))
    return render_template(
        "session.html",
        session=audit.session(caller(), id),
        total=audit.overview(caller(), OverviewFilter(session_id=id)).total,
        contexts=contexts,
        chart=chart(contexts[::-1]) if contexts else None,
        more=more,
    )


@blueprint.get("/sessions/<id>/transcript")
def transcript(id: str) -> str:
    audit = backend().audit
    entries, more = audit.transcript(caller(), id, page(100))
    return render_template("transcript.html", session=audit.session(caller(), id), entries=entries, more=more)


@blueprint.get("/sessions/<id>/refs/<ref>")
def ref(id: str, ref: str) -> str:
    """The argument `task` names a task that cites the message, which opens it to the teammates of its agent."""
    message = backend().audit.messages.read(caller(), id, ref, given("task"))
    start = number_in_token(page().token)
    end = start + _REF_CHARACTERS
    more = str(end) if end < len(message.text) else ""
    return render_template("ref.html", message=message, text=message.text[start:end], more=more, back=_way_back())


def _way_back() -> tuple[str, str] | None:
    """The name and the URL of the console's page that led here."""
    came_from = request.referrer or ""
    if not came_from.startswith(request.host_url):
        return None
    name = _WAYS_BACK.get(urlsplit(came_from).path.split("/")[1])
    return (name, came_from) if name else None


@blueprint.get("/contexts/<id>")
def context(id: str) -> str:
    audit = backend().audit
    explained = audit.explain(caller(), id)
    links = Links(audit.messages, caller(), explained.context.session_id, explained.context.task_id)
    return render_template(
        "context.html", explained=explained, around=audit.neighbours(caller(), explained), links=links
    )


@blueprint.get("/contexts/<id>/request.json")
def replay(id: str) -> Response:
    if (recorded := backend().sessions.replay(caller(), id)) is None:
        raise NotFound("The session was erased, and its requests with it.")
    return Response(recorded.request(), mimetype="application/json")
