"""The list of tasks, and one task now or as it stood."""

from flask import render_template

from tercet.errors import InvalidInput
from tercet.task_records import TASK_STATUSES
from tercet_server.audit.search import SessionFilter
from tercet_server.storage.pages import Page
from tercet_server.tasks.items import EventKind
from tercet_server.tasks.search import EventFilter, TaskFilter
from tercet_server.transport.console.links import Links
from tercet_server.transport.console.pages.common import backend, blueprint, caller, given, page


@blueprint.get("/")
def tasks() -> str:
    wanted = TaskFilter(given("status"), given("agent"), text=given("text"), subject=given("subject"))
    found, more = backend().tasks.audit.find_tasks(caller(), wanted, page())
    return render_template("tasks.html", tasks=found, more=more, statuses=TASK_STATUSES)


@blueprint.get("/tasks/<id>")
def task(id: str) -> str:
    """The argument `at` asks for a version, and `context` for the task as that context had it."""
    archive, audit = backend().tasks.audit, backend().audit
    context = audit.context(caller(), context_id) if (context_id := given("context")) else None
    if context and context.task_id != id:
        raise InvalidInput("That context is not of this task.")
    version = context.task_version if context else _version()
    events, more = archive.find_events(caller(), EventFilter(id, newest_first=True), page())
    erased, _ = archive.find_events(caller(), EventFilter(id, EventKind.TASK_ERASED), Page(1))
    state = None if erased else archive.state(caller(), id, version, context.time if context else None)
    sessions, more_sessions = audit.find_sessions(caller(), SessionFilter(task_id=id), Page(10))
    return render_template(
        "task.html",
        id=id,
        task=state,
        past=version is not None,
        context=context,
        events=events,
        more=more,
        sessions=sessions,
        more_sessions=more_sessions,
        links=Links(audit.messages, caller(), task_id=id),
    )


def _version() -> int | None:
    try:
        return int(text) if (text := given("at")) else None
    except ValueError:
        raise InvalidInput("`at` is the number of a version, as the task's timeline gives it.") from None
