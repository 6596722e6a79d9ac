"""The record of a context: its parent, and the fragments appended to it.

A record is JSON in an erasable text. It names the texts that it shows by id, so the session's chain covers
them. It holds no text of a task or note, which can be erased on their own.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, and_, select

from tercet import jsontext
from tercet.errors import NotFound
from tercet_server.context.view import Cut, Fragment, State, View
from tercet_server.formats.base import ERASED, ERASED_MESSAGE
from tercet_server.sessions.log import in_session
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import entries
from tercet_server.storage import compression, texts

_STORED = [field.name for field in fields(Fragment) if field.name not in ("bodies", "passage")]
_RECORDS = (
    select(entries.c.number, entries.c.parent, texts.texts.c.body)
    .join(texts.texts, and_(texts.texts.c.tenant == entries.c.tenant, texts.texts.c.id == entries.c.text_id))
    .where(entries.c.kind == "context")
    .order_by(entries.c.number)
)


class Shown(NamedTuple):
    """A text that is stored once. One that goes with its task or note shares no row with a message that quotes it."""

    body: bytes
    erased_alone: bool = False


def shown_in(fragment: Fragment) -> list[Shown]:
    return [Shown(body, bool(fragment.held)) for body in fragment.bodies]


@dataclass(frozen=True)
class Frame:
    """All of a context that is not in its view."""

    options: dict[str, Any]  # the request's other fields
    messages_key: str
    system_key: str
    sizing: dict[str, Any]  # budget, model, window and output limit, as the caller gave them
    report: dict[str, Any]  # the report's fields that the view does not give
    unshown: tuple[Cut, ...]  # notes recalled on this turn that did not fit


@dataclass(frozen=True)
class ContextRecord:
    """A context, as it was just assembled or read back."""

    number: int
    base: int  # the context that began this run of appends
    view: View
    added: tuple[Fragment, ...]
    frame: Frame
    messages: bytes  # the JSON of all its messages, without the brackets

    def request(self) -> bytes:
        frame, members = self.frame, [jsontext.dump(self.frame.options)[1:-1]]
        for fragment in self.view.fragments[:2]:
            if fragment.slot != "messages" and fragment.bodies:
                key = frame.system_key if fragment.slot == "system" else "tools"
                members.append(b'"%s":%s' % (key.encode(), fragment.bodies[0]))
        head = b"".join(member + b"," for member in members if member)
        return b"".join((b'{%s"%s":[' % (head, frame.messages_key.encode()), self.messages, b"]}"))


def following(
    parent: ContextRecord | None, number: int, view: View, added: tuple[Fragment, ...], frame: Frame
) -> ContextRecord:
    bodies = [body for fragment in added if fragment.slot == "messages" for body in fragment.bodies]
    messages = b",".join([parent.messages, *bodies] if parent else bodies)
    return ContextRecord(number, parent.base if parent else number, view, added, frame, messages)


def context_id(session_id: str, number: int) -> str:
    return f"ctx_{session_id.removeprefix('ses_')}_{number}"


def split_context_id(id: str) -> tuple[str, int]:
    kind, _, rest = id.partition("_")
    session, _, number = rest.partition("_")
    if kind != "ctx" or not (number.isascii() and number.isdigit()) or len(number) > 15:
        raise NotFound(f"There is no context {id[:60]!r}.")
    return f"ses_{session}", int(number)


def unpack(body: bytes) -> Any:
    return orjson.loads(compression.unpack(body))


def written(context: ContextRecord, text_id: Callable[[Shown], str]) -> bytes:
    fragments = [
        {name: value for name in _STORED if (value := getattr(fragment, name))}
        | {"cuts": _rows(fragment.cuts), "texts": list(map(text_id, shown_in(fragment)))}
        for fragment in context.added
    ]
    frame = vars(context.frame) | {"unshown": _rows(context.frame.unshown)}
    omitted = _rows(context.view.omitted) if context.base == context.number else []
    return orjson.dumps({"fragments": fragments, "state": vars(context.view.state), "frame": frame, "omitted": omitted})


def read(
    connection: Connection, session: Session, number: int, known: ContextRecord | None = None
) -> tuple[ContextRecord | None, dict[Shown, str]]:
    """The context, or None if it is erased, with the ids of the texts read. An earlier context, `known`, saves work."""
    this = (in_session(session), entries.c.number == number, entries.c.kind == "context")
    details = connection.execute(select(entries.c.details).where(*this)).scalar()
    if details is None:
        raise NotFound(f"There is no context {context_id(session.id, number)!r}.")
    base = json.loads(details)["base"]
    known = known if known and known.base == base and known.number < number else None
    span = entries.c.number.between(known.number + 1 if known else base, number)
    bodies = [row.body for row in connection.execute(_RECORDS.where(in_session(session), span))]
    if None in bodies:
        return None, {}
    records = [unpack(body) for body in bodies]
    ids = [id for record in records for fragment in record["fragments"] for id in fragment["texts"]]
    shown = {id: compression.unpack(body) for id, body in texts.load(connection, session.tenant, ids).items() if body}
    tails = [tuple(_fragment(fragment, shown) for fragment in record["fragments"]) for record in records]
    added = tuple(fragment for tail in tails for fragment in tail)
    state = State(**_with_tuples(records[-1]["state"]))
    view = (known.view if known else View(omitted=_cuts(records[0]["omitted"]))).extended(added, state)
    frame = Frame(**records[-1]["frame"] | {"unshown": _cuts(records[-1]["frame"]["unshown"])})
    messages = following(known, number, view, added, frame).messages
    in_order = (text for fragment in added for text in shown_in(fragment))
    text_ids = {text: id for text, id in zip(in_order, ids, strict=True) if id in shown}
    return ContextRecord(number, base, view, tails[-1], frame, messages), text_ids


def _fragment(stored: dict[str, Any], shown: Mapping[str, bytes]) -> Fragment:
    tombstone = jsontext.dump(ERASED_MESSAGE if stored["slot"] == "messages" else ERASED)
    bodies = tuple(shown.get(id) or tombstone for id in stored["texts"])
    values = _with_tuples({"tokens": 0, **stored, "cuts": _cuts(stored["cuts"])})
    del values["texts"]
    return Fragment(**values, bodies=bodies)


def _with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}


def _rows(cuts: Iterable[Cut]) -> list[tuple[str, str, int]]:
    return [(cut.source, cut.stage, cut.tokens) for cut in cuts]


def _cuts(rows: Iterable[Sequence[Any]]) -> tuple[Cut, ...]:
    return tuple(Cut(*row) for row in rows)
