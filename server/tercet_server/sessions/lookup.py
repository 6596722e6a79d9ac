"""Finds and reads what has left a context."""

import heapq
import itertools
import json
import re
from dataclasses import dataclass
from typing import Any

from tercet.errors import InvalidInput, NotFound
from tercet.session_records import OpenCall, SessionHit
from tercet_server.access.caller import Caller
from tercet_server.context.models import Model
from tercet_server.context.parts import Media, Part
from tercet_server.context.rounds import group
from tercet_server.formats import format_for
from tercet_server.sessions import log, store
from tercet_server.sessions.assembly import Dependencies
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import entries

_REF = re.compile(r"(?:(ses_[a-z0-9]+):)?(m(\d{1,15})(?:\.\d+)?)", re.ASCII)
_MAX_QUERY, _MAX_HITS = 1000, 100
_AROUND = 150  # characters on each side of a match
_LONG_LINE = 600


@dataclass(frozen=True)
class Whole:
    text: str
    media: tuple[Media, ...] = ()


def read(zones: Dependencies, caller: Caller, session: Session, ref: str, phrase: str = "") -> Whole:
    ref = ref.strip()
    if ref.startswith("note_"):
        whole = Whole(zones.knowledge.read(caller, session.spaces, ref))
    elif ref.startswith("task:") and (item := _task_items(zones, caller, session).get(ref)):
        whole = Whole(item)
    else:
        parts = _parts_at(zones, caller, session, ref)
        text = parts[0].text if len(parts) == 1 else "\n".join(map(_labelled, parts))
        whole = Whole(text, tuple(media for part in parts for media in part.media))
    return Whole(_lines_with(whole.text, phrase)) if phrase else whole


def _task_items(zones: Dependencies, caller: Caller, session: Session) -> dict[str, str]:
    """By ref, all of the task that a context may leave out."""
    if not session.task_id:
        return {}
    brief = zones.tasks.brief(caller, session.task_id)
    constraints = {f"task:{item.id}": item.text for item in brief.constraints}
    return constraints | {f"task:{item.id}": item.text for item in brief.progress}


def _parts_at(zones: Dependencies, caller: Caller, session: Session, ref: str) -> list[Part]:
    missing = NotFound(f"There is no ref {ref[:60]!r} in this session. A ref looks like m12 or m12.1.")
    if not (match := _REF.fullmatch(ref)):
        raise missing
    owner_id, short, number = match.groups()
    foreign = owner_id not in (None, session.id)
    if foreign and not (session.task_id and zones.tasks.has_evidence(caller, session.task_id, ref)):
        raise missing
    with zones.database.read() as connection:
        owner = store.load(connection, session.tenant, owner_id) if foreign else session
        messages = log.load(connection, owner, entries.c.number == int(number)) if owner else []
    if not owner or not messages:
        raise missing
    parts = messages[0].parts(format_for(owner.format, Model()))
    if "." in short and not (parts := [part for i, part in enumerate(parts, 1) if short == f"m{number}.{i}"]):
        raise missing
    return parts


def _labelled(part: Part) -> str:
    return f"[{part.ref}: call to {part.name}] {part.text}" if part.kind == "call" else part.text


def _lines_with(text: str, phrase: str) -> str:
    """Of a very long line, such as compact JSON, only what surrounds each match."""
    pattern, found = re.compile(re.escape(phrase[:_MAX_QUERY]), re.IGNORECASE), []
    for number, line in enumerate(text.splitlines(), 1):
        if len(line) <= _LONG_LINE:
            found += [f"{number}: {line}"] if pattern.search(line) else []
            continue
        at = 0
        while match := pattern.search(line, at):
            found.append(f"{number}: …{line[max(at, match.start() - _AROUND) : match.end() + _AROUND]}…")
            at = match.end() + _AROUND
    return "\n".join(found)


def search(zones: Dependencies, caller: Caller, session: Session, query: str, limit: int) -> list[SessionHit]:
    if not query.strip() or len(query) > _MAX_QUERY or not 0 < limit <= _MAX_HITS:
        raise InvalidInput(f"A search takes a query of 1 to {_MAX_QUERY:,} characters, and a limit up to {_MAX_HITS}.")
    phrase = query.strip().lower()
    forms = dict.fromkeys(
        [phrase, *(json.dumps(text)[1:-1].lower() for text in (query.strip(), phrase, phrase.title()))]
    )  # a tool's JSON may spell it with escapes
    words = list(dict.fromkeys(re.findall(r"\w{2,}", phrase)))[:20]
    # A message whose JSON holds none of these cannot match, and is not decoded.
    clues = [word.encode() for word in words] if phrase.isascii() else []
    best: list[tuple[int, int, int, SessionHit]] = []

    def consider(ref: str, text: str, number: int, rewound: bool = False) -> bool:
        """Says whether the text holds the whole phrase."""
        lowered = text.lower()
        whole = [form for form in forms if form in lowered]
        if matched := whole or [word for word in words if word in lowered]:
            hit = SessionHit(ref, _passage(text, max(matched, key=len)), rewound)
            best.append((len(words) + 1 if whole else len(matched), number, next(order), hit))
        return bool(whole)

    provider, order = format_for(session.format, Model()), itertools.count()
    exact = sum(consider(ref, text, session.length + 1) for ref, text in _task_items(zones, caller, session).items())
    for message in log.newest_first(zones.database, session):
        if exact >= limit:
            break
        body = message.body.lower()
        if not clues or any(clue in body for clue in clues):
            for part in reversed(message.parts(provider)):
                text = f"{part.text}\n{part.name} {part.call_id}".rstrip()
                exact += consider(part.ref, text, message.number, not message.live)
            best = heapq.nlargest(limit, best) if len(best) > 4 * limit else best
    return [hit for *_, hit in heapq.nlargest(limit, best)]


def _passage(text: str, needle: str) -> str:
    match = re.search(re.escape(needle), text, re.IGNORECASE)
    start, end = match.span() if match else (0, 0)
    start, end = max(0, start - _AROUND), end + _AROUND
    return f"{'…' * (start > 0)}{text[start:end]}{'…' * (end < len(text))}"


def open_calls(zones: Dependencies, session: Session) -> list[OpenCall]:
    provider = format_for(session.format, Model())
    parts: list[Any] = []
    for message in log.newest_first(zones.database, session):
        for part in reversed(message.parts(provider) if message.live else []):
            if part.kind == "result":
                parts.append(Part("result", "tool", call_id=part.call_id, ref=part.ref))  # its text is not needed
            elif part.kind == "call":
                parts.append(part)
    pairs = [pair for round in group(reversed(parts)) for pair in round.calls()]
    return [OpenCall(call.call_id, call.name, call.text, call.ref) for call, result in pairs if not result.ref]
