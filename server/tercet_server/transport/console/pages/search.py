"""One search for ids, names, messages, notes and tasks."""

import re
from itertools import batched

from flask import redirect, render_template
from flask.typing import ResponseReturnValue

from tercet.audit_records import MessageHit
from tercet.errors import InvalidInput, Unavailable
from tercet.notes import Hits
from tercet_server.audit.message_search import MessageQuery
from tercet_server.knowledge.service import MAX_SPACES
from tercet_server.storage.pages import MAX_SIZE, Page
from tercet_server.tasks.search import EventFilter, TaskFilter
from tercet_server.transport.console.links import id_url
from tercet_server.transport.console.pages.common import backend, blueprint, caller, given

_MAX_QUERY = 500
_HITS, _MESSAGE_HITS = 10, 30
_NOTE_SEARCHES = 8  # With this many spaces or more, several are searched as one.
_MIN_RELEVANCE = 0.35  # A search by meaning always has a nearest note, however far it is.
_PART_OF_ID = re.compile(r"(?:task_|note_)?[a-z2-7]{4,13}")


@blueprint.get("/search")
def search() -> ResponseReturnValue:
    if not (query := given("q")):
        return render_template("search.html", query="")
    if len(query) > _MAX_QUERY or "\0" in query:
        raise InvalidInput(f"A search takes at most {_MAX_QUERY} characters, and no NUL; give a few words.")
    if url := _page_of(query.strip("\"'`.,()")):
        return redirect(url)
    audit = backend().audit
    spaces = [space.name for space in backend().knowledge.spaces(caller(), Page(MAX_SIZE))[0]]
    try:
        messages, problem = audit.message_search.search(caller(), MessageQuery(query, _MESSAGE_HITS)), ""
    except Unavailable as error:
        messages, problem = [], str(error)
    tasks, more_tasks = backend().tasks.audit.find_tasks(caller(), TaskFilter(text=query), Page(_HITS))
    return render_template(
        "search.html",
        query=query,
        ids=audit.ids_holding(caller(), query, _HITS) if _PART_OF_ID.fullmatch(query) else [],
        subjects=audit.subjects(caller(), query, Page(_HITS))[0],
        spaces=[name for name in spaces if query.casefold() in name.casefold()][:_HITS],
        sessions=audit.sessions_named(caller(), query, _HITS),
        messages=messages,
        notes=_notes(spaces, query, messages),
        tasks=tasks,
        more_tasks=more_tasks,
        problem=problem,
    )


def _page_of(id: str) -> str:
    """The page of a whole id or ref. An agent's token cannot open a constraint's page, so it gets the task's."""
    if id.startswith("con_") and not id_url(id):
        added, _ = backend().tasks.audit.find_events(caller(), EventFilter(item=id), Page(1))
        return id_url(added[0].task_id) if added else ""
    return id_url(id)


def _notes(spaces: list[str], query: str, messages: list[MessageHit]) -> Hits:
    """The best notes of each space in turn, so that a space full of captured messages does not crowd out the others."""
    together = min(MAX_SPACES, len(spaces) // _NOTE_SEARCHES + 1)
    found = [backend().knowledge.recall(caller(), some, query, _HITS) for some in batched(spaces, together)]
    shown = {f"{message.session_id}:{message.ref.partition('.')[0]}" for message in messages}
    ranked = [
        (rank, hit)
        for hits in found
        for rank, hit in enumerate(hits)
        if hit.source not in shown and (hit.relevance >= _MIN_RELEVANCE or query.casefold() in hit.text.casefold())
    ]
    ranked.sort(key=lambda pair: (pair[0], -pair[1].relevance))
    return Hits((hit for _, hit in ranked[:_HITS]), degraded=any(hits.degraded for hits in found))
