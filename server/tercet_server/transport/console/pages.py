"""The console's pages. Each asks the services that the RPCs ask, as the signed-in caller."""

from datetime import datetime

from flask import Blueprint, Response, g, render_template, request

from tercet.errors import InvalidInput, NotFound
from tercet.task_records import TASK_STATUSES
from tercet_server.access.caller import AUDITORS, Caller
from tercet_server.api.routing import allow
from tercet_server.audit.search import ContextFilter, SessionFilter
from tercet_server.audit.told import Question
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.runtime.backend import Backend
from tercet_server.storage.pages import MAX_SIZE, Page, number_in_token
from tercet_server.tasks.items import EventKind
from tercet_server.tasks.search import EventFilter, TaskFilter
from tercet_server.transport.console.chart import chart, stacked

blueprint = Blueprint("pages", __name__)
blueprint.add_app_template_global(stacked)

_ROWS, _TURNS, _REF_CHARACTERS = 50, 120, 200_000


def _backend() -> Backend:
    backend: Backend = g.backend
    return backend


def _caller() -> Caller:
    caller: Caller = g.caller
    return caller


def _given(name: str) -> str | None:
    return request.args.get(name, "").strip() or None


def _page(size: int = _ROWS) -> Page:
    return Page(size, request.args.get("page", ""))


@blueprint.get("/")
def tasks() -> str:
    wanted = TaskFilter(_given("status"), _given("agent"), text=_given("text"), subject=_given("subject"))
    found, more = _backend().tasks.audit.find_tasks(_caller(), wanted, _page())
    return render_template("tasks.html", tasks=found, more=more, statuses=TASK_STATUSES)


@blueprint.get("/tasks/<id>")
def task(id: str) -> str:
    archive, version = _backend().tasks.audit, _version()
    events, more = archive.find_events(_caller(), EventFilter(id, newest_first=True), _page())
    erased, _ = archive.find_events(_caller(), EventFilter(id, EventKind.TASK_ERASED), Page(1))
    state = None if erased else archive.state(_caller(), id, version)
    sessions, more_sessions = _backend().audit.find_sessions(_caller(), SessionFilter(task_id=id), Page(10))
    lists = {"events": events, "more": more, "sessions": sessions, "more_sessions": more_sessions}
    return render_template("task.html", id=id, task=state, past=version is not None, **lists)


def _version() -> int | None:
    try:
        return int(text) if (text := _given("at")) else None
    except ValueError:
        raise InvalidInput("`at` is the number of a version, as the task's timeline gives it.") from None


@blueprint.get("/sessions")
def sessions() -> str:
    wanted = SessionFilter(_given("agent"), _given("name"), _given("task"), _given("subject"))
    found, more = _backend().audit.find_sessions(_caller(), wanted, _page())
    return render_template("sessions.html", sessions=found, more=more)


@blueprint.get("/sessions/<id>")
def session(id: str) -> str:
    audit = _backend().audit
    contexts, more = audit.find_contexts(_caller(), ContextFilter(id, newest_first=True), _page(_TURNS))
    drawn = chart(contexts[::-1]) if contexts else None
    return render_template(
        "session.html", session=audit.session(_caller(), id), contexts=contexts, chart=drawn, more=more
    )


@blueprint.get("/sessions/<id>/transcript")
def transcript(id: str) -> str:
    entries, more = _backend().audit.transcript(_caller(), id, _page(100))
    return render_template(
        "transcript.html", session=_backend().audit.session(_caller(), id), entries=entries, more=more
    )


@blueprint.get("/sessions/<id>/refs/<ref>")
def ref(id: str, ref: str) -> str:
    start = number_in_token(_page().token)
    whole, end = _backend().sessions.read(_caller(), id, ref), start + _REF_CHARACTERS
    more = str(end) if end < len(whole.text) else ""
    return render_template("ref.html", id=id, ref=ref, whole=whole, text=whole.text[start:end], more=more)


@blueprint.get("/contexts/<id>")
def context(id: str) -> str:
    return render_template("context.html", explained=_backend().audit.explain(_caller(), id))


@blueprint.get("/contexts/<id>/request.json")
def replay(id: str) -> Response:
    if (recorded := _backend().sessions.replay(_caller(), id)) is None:
        raise NotFound("The session was erased, and its requests with it.")
    return Response(recorded.request(), mimetype="application/json")


@blueprint.get("/told")
def told() -> str:
    answer, problem = None, ""
    if agent := _given("agent"):
        try:
            answer = _backend().audit.told(_caller(), Question(agent, _moment(), _given("rule") or ""))
        except (InvalidInput, NotFound) as error:
            problem = str(error)
    return render_template("told.html", told=answer, problem=problem)


def _moment() -> datetime | None:
    try:
        time = datetime.fromisoformat(text).astimezone() if (text := _given("at")) else None
    except (ValueError, OverflowError):
        raise InvalidInput("Write the moment with the year first, as in 2027-01-31 14:05.") from None
    return time and time.replace(microsecond=time.microsecond or 999_999)  # a time copied from a page covers its second


@blueprint.get("/holdings/<id>")
@allow(*AUDITORS)
def holdings(id: str) -> str:
    held = {"yes": True, "no": False}.get(_given("held") or "")
    found, more = _backend().audit.holdings(_caller(), id, held, _page(100))
    wanted = EventFilter(item=id, newest_first=True)
    events = _backend().tasks.audit.find_events(_caller(), wanted, Page())[0] if id.startswith("con_") else []
    return render_template("holdings.html", id=id, holdings=found, events=events, more=more)


@blueprint.get("/verify/<id>")
def verify(id: str) -> str:
    return render_template("verify.html", result=_backend().audit.verify(_caller(), id, _given("head") or ""))


@blueprint.get("/knowledge")
def knowledge() -> str:
    service, query = _backend().knowledge, _given("query")
    spaces, _ = service.spaces(_caller(), Page(MAX_SIZE))
    space = _given("space") or next((space.name for space in spaces), None)
    hits = service.recall(_caller(), [space], query, 20) if space and query else None
    notes, more = service.notes(_caller(), space, NoteFilter(), False, _page()) if space and not query else ([], "")
    return render_template("knowledge.html", spaces=spaces, space=space, hits=hits, notes=notes, more=more)


@blueprint.get("/notes/<id>")
def note(id: str) -> str:
    versions, more = _backend().knowledge.versions(_caller(), id, _page())
    return render_template("note.html", note=_backend().knowledge.get(_caller(), id), versions=versions, more=more)
