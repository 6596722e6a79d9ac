"""Finds and reads what has left a context."""

import re
from dataclasses import dataclass

from tercet.errors import NotFound
from tercet.session_records import OpenCall, SessionHit
from tercet_server.access.caller import Caller
from tercet_server.common.ids import IdKind
from tercet_server.common.masking import masked
from tercet_server.context.rounds import group
from tercet_server.formats import format_for
from tercet_server.formats.parts import Kind, Media, Part, Ref, Role
from tercet_server.sessions import log, store
from tercet_server.sessions.copies import current_parts
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.history.search import AROUND, MAX_QUERY, search_history
from tercet_server.sessions.scopes import note_behind, reader_of, scope_of
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import entries
from tercet_server.storage.database import Database

_LONG_LINE = 600


@dataclass(frozen=True)
class Original:
    text: str
    media: tuple[Media, ...] = ()
    sources: tuple[str, ...] = ()  # what it is a copy of, unless the session's own agent or user wrote it


def read(dependencies: Dependencies, caller: Caller, session: Session, ref: str, phrase: str = "") -> Original:
    ref = ref.strip()
    cited = session.task_id and dependencies.tasks.cites(caller, session.task_id, ref, reader_of(session))
    if not cited and (id := note_behind(dependencies.knowledge, caller, session, ref)):
        whole = Original(dependencies.knowledge.read(caller, scope_of(session), id), sources=(id,))
    elif ref.startswith("task:") and (item := _task_items(dependencies, caller, session).get(ref)):
        whole = Original(item, sources=(task_of(ref, session),))
    else:
        parts = _parts_at(dependencies, caller, session, ref, bool(cited))
        text = parts[0].text if len(parts) == 1 else "\n".join(map(_labelled, parts))
        sources = tuple(source for part in parts for source in part.sources)
        if ref.rpartition(":")[0] not in ("", session.id):
            text, sources = masked(text), (*sources, ref.partition(".")[0])
        whole = Original(text, tuple(media for part in parts for media in part.media), sources)
    return Original(_lines_with(whole.text, phrase), sources=whole.sources) if phrase else whole


def task_of(ref: str, session: Session) -> str:
    """The id of the task whose text a `task:` ref opens: the session's own, or a subtask of it."""
    item_id = ref.removeprefix("task:")
    return item_id if IdKind.TASK.names(item_id) else session.task_id or ""


def _task_items(dependencies: Dependencies, caller: Caller, session: Session) -> dict[str, str]:
    """By ref, all of the task that a context may leave out."""
    if not session.task_id:
        return {}
    brief = dependencies.tasks.brief(caller, session.task_id, reader_of(session))
    constraints = {f"task:{item.id}": item.text for item in brief.constraints}
    return constraints | {f"task:{item.id}": item.text for item in brief.progress}


def _parts_at(dependencies: Dependencies, caller: Caller, session: Session, ref: str, cited: bool) -> list[Part]:
    """`cited` says that the ref is evidence in the session's task, which opens a message of another session."""
    missing = NotFound(f"There is no ref {ref[:60]!r} in this session. A ref looks like m12 or m12.1.")
    owner_id, _, short = ref.rpartition(":")
    if not (place := Ref.parse(short)):
        raise missing
    foreign = owner_id not in ("", session.id)
    if foreign and not cited:
        raise missing
    with dependencies.database.read() as connection:
        owner = store.load(connection, session.tenant, owner_id) if foreign else session
        messages = log.load(connection, owner, entries.c.number == place.number, with_media=True) if owner else []
    if not owner or not messages or not (session.all_subjects or owner.subject in (None, session.subject)):
        raise missing
    parts = current_parts(dependencies, caller, session, messages, messages[0].own_format(format_for(owner.format)))
    if place.part and not (parts := parts[place.part - 1 : place.part]):
        raise missing
    return parts


def _labelled(part: Part) -> str:
    return f"[{part.ref}: call to {part.name}] {part.text}" if part.kind is Kind.CALL else part.text


def _lines_with(text: str, phrase: str) -> str:
    """Of a very long line, such as compact JSON, only what surrounds each match."""
    pattern, found = re.compile(re.escape(phrase[:MAX_QUERY]), re.IGNORECASE), []
    for number, line in enumerate(text.splitlines(), 1):
        if len(line) <= _LONG_LINE:
            found += [f"{number}: {line}"] if pattern.search(line) else []
            continue
        at = 0
        while match := pattern.search(line, at):
            found.append(f"{number}: …{line[max(at, match.start() - AROUND) : match.end() + AROUND]}…")
            at = match.end() + AROUND
    return "\n".join(found)


def search(dependencies: Dependencies, caller: Caller, session: Session, query: str, limit: int) -> list[SessionHit]:
    items = _task_items(dependencies, caller, session)
    return search_history(dependencies.database, dependencies.history, session, items, query, limit)


def open_calls(database: Database, session: Session) -> list[OpenCall]:
    format = format_for(session.format)
    parts: list[Part] = []
    for message in log.newest_first(database, session):
        for part in reversed(message.parts(format) if message.live else []):
            if part.kind is Kind.RESULT:
                parts.append(Part(Kind.RESULT, Role.TOOL, call_id=part.call_id, ref=part.ref))  # its text is not needed
            elif part.kind is Kind.CALL:
                parts.append(part)
    pairs = [pair for round in group(reversed(parts)) for pair in round.calls()]
    return [OpenCall(call.call_id, call.name, call.text, str(call.ref)) for call, result in pairs if not result.ref]
