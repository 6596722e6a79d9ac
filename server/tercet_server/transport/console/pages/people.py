"""The people whom sessions, tasks and notes are about."""

from dataclasses import dataclass

from flask import render_template, request

from tercet.errors import InvalidInput
from tercet.notes import Note
from tercet_server.audit.search import SessionFilter
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.storage.pages import MAX_SIZE, Page
from tercet_server.tasks.search import TaskFilter
from tercet_server.transport.console.pages.common import backend, blueprint, caller, given, page

_SHOWN = Page(20)


@dataclass(frozen=True)
class _SpaceNotes:
    name: str
    profile: list[Note]
    notes: list[Note]  # the first of those that are not pinned
    count: int  # of all those that are not pinned


@blueprint.get("/people")
def people() -> str:
    found, more = backend().audit.subjects(caller(), given("name") or "", page(100))
    return render_template("people.html", subjects=found, more=more)


@blueprint.get("/person")
def person() -> str:
    """The subject is an argument and not a part of the path, since it can be any text."""
    if not (subject := request.args.get("subject")):
        raise InvalidInput("Name the person with the argument `subject`, or choose one under People.")
    audit = backend().audit
    sessions, more_sessions = audit.find_sessions(caller(), SessionFilter(subject=subject), _SHOWN)
    tasks, more_tasks = backend().tasks.audit.find_tasks(caller(), TaskFilter(subject=subject), _SHOWN)
    spaces = [_notes_in(name, subject, count) for name, count in audit.spaces_about(caller(), subject).items()]
    return render_template(
        "person.html",
        subject=subject,
        sessions=sessions,
        more_sessions=more_sessions,
        tasks=tasks,
        more_tasks=more_tasks,
        spaces=spaces,
    )


def _notes_in(space: str, subject: str, count: int) -> _SpaceNotes:
    knowledge = backend().knowledge
    profile, _ = knowledge.notes(caller(), space, NoteFilter(subject=subject, pinned=True), False, Page(MAX_SIZE))
    notes, _ = knowledge.notes(caller(), space, NoteFilter(subject=subject, pinned=False), False, _SHOWN)
    return _SpaceNotes(space, profile, notes, count - len(profile))
