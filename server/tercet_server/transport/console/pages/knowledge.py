"""A space's notes, and one note."""

from flask import render_template
from flask.typing import ResponseReturnValue

from tercet.errors import NotFound
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.storage.pages import MAX_SIZE, Page
from tercet_server.transport.console.links import Links
from tercet_server.transport.console.pages.common import backend, blueprint, caller, given, page


@blueprint.get("/knowledge")
def knowledge() -> str:
    service, query, where = backend().knowledge, given("query"), NoteFilter(subject=given("subject"))
    spaces, _ = service.spaces(caller(), Page(MAX_SIZE))
    space = given("space") or next((space.name for space in spaces), None)
    hits = service.recall(caller(), [space], query, 20, where) if space and query else None
    notes, more = service.notes(caller(), space, where, False, page()) if space and not query else ([], "")
    return render_template("knowledge.html", spaces=spaces, space=space, hits=hits, notes=notes, more=more)


@blueprint.get("/notes/<id>")
def note(id: str) -> ResponseReturnValue:
    service, audit = backend().knowledge, backend().audit
    try:
        found = service.get(caller(), id)
    except NotFound:
        if erasure := audit.erasure_of_note(caller(), id):
            return render_template("erased_note.html", id=id, erasure=erasure), 410
        raise
    versions, more = service.versions(caller(), id, page())
    return render_template("note.html", note=found, versions=versions, more=more, links=Links(audit.messages, caller()))
