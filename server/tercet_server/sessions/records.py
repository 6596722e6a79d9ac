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

from tercet.errors import NotFound
from tercet_server.context.budget import Budget, Sizing
from tercet_server.context.turn import Rewrite
from tercet_server.context.view import Cut, Fragment, FragmentKind, State, View, Zone
from tercet_server.formats import format_for
from tercet_server.formats.base import Edge, MessageFormat, Neighbour, Slot
from tercet_server.formats.parts import Json, Ref, Role, Stage
from tercet_server.sessions.log import in_session
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import EntryKind, entries
from tercet_server.storage import compression, texts

_COPIED = "kind", "zone", "tokens", "sources", "slot", "first_role", "last_role", "by_role", "by_tool", "call_ids"
_OPTIONAL = "has_parameters", "closing_marker", "renamed_tools"  # fields of a frame, stored only if set
_NEIGHBOURS: dict[str, Neighbour] = {neighbour.value: neighbour for neighbour in (*Role, *Edge)}
_RECORDS = (
    select(entries.c.number, entries.c.parent, texts.texts.c.body)
    .join(texts.texts, and_(texts.texts.c.tenant == entries.c.tenant, texts.texts.c.id == entries.c.text_id))
    .where(entries.c.kind == EntryKind.CONTEXT)
    .order_by(entries.c.number)
)


class ShownText(NamedTuple):
    """The key under which a session stores a text once.

    A text that is erased with its task or note must not share a row with a message that quotes it.
    """

    body: bytes
    erased_alone: bool = False


def texts_in(fragment: Fragment) -> list[ShownText]:
    return [ShownText(body, bool(fragment.held)) for body in fragment.bodies]


@dataclass(frozen=True)
class Frame:
    """All of a context that is not in its view."""

    options: Json  # the request's other fields
    sizing: Sizing  # as the caller gave it
    budget: Budget
    estimated: bool
    reused_tokens: int
    rewrite: Rewrite | None
    degraded: bool
    unshown: tuple[Cut, ...]  # notes recalled on this turn that are not shown
    missing_spaces: tuple[str, ...]
    has_parameters: bool = False  # the options are the caller's own
    closing_marker: Json | None = None  # the cache marker on the last message, which is stored without it
    renamed_tools: Mapping[str, str] | None = None  # the caller's names, by the names sent


@dataclass(frozen=True)
class ContextRecord:
    """A context, as it was just assembled or read back."""

    number: int
    base: int  # the context that began this run of appends
    format: MessageFormat
    view: View
    added: tuple[Fragment, ...]
    frame: Frame
    messages: bytes  # the JSON of all its messages, without the brackets

    @property
    def newest_message(self) -> int:
        shown = (ref.number for fragment in self.view.fragments if fragment.is_round for ref in fragment.refs)
        return max([self.view.summarised, *shown])

    def request(self) -> bytes:
        slots = [(f.slot, f.bodies[0]) for f in self.view.fragments[:2] if f.slot is not Slot.MESSAGES and f.bodies]
        messages = self.messages
        if marker := self.frame.closing_marker:
            last = next(f.bodies[-1] for f in reversed(self.view.fragments) if f.bodies)
            messages = messages[: -len(last)] + self.format.with_marker(last, marker)
        return self.format.build_request(self.frame.options, slots, messages)


def joined_messages(parent: ContextRecord | None, added: Iterable[Fragment]) -> bytes:
    bodies = [body for fragment in added if fragment.slot is Slot.MESSAGES for body in fragment.bodies]
    return b",".join([parent.messages, *bodies] if parent else bodies)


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


def written(context: ContextRecord, text_id: Callable[[ShownText], str]) -> bytes:
    frame, state = context.frame, context.view.state
    fragments = [
        {name: value for name in (*_COPIED, "image_sides") if (value := getattr(fragment, name))}
        | {"cuts": _rows(fragment.cuts), "texts": list(map(text_id, texts_in(fragment)))}
        for fragment in context.added
    ]
    report = {name: getattr(frame, name) for name in ("estimated", "reused_tokens", "degraded", "missing_spaces")}
    record = {
        "fragments": fragments,
        "state": vars(state) | {"opening": list(map(str, state.opening))},
        "frame": {
            "options": frame.options,
            "sizing": vars(frame.sizing),
            "report": vars(frame.budget) | report | {"rewrite": frame.rewrite or ""},
            "unshown": _rows(frame.unshown),
            **{name: value for name in _OPTIONAL if (value := getattr(frame, name))},
        },
        "omitted": _rows(context.view.omitted) if context.base == context.number else [],
    }
    return orjson.dumps(record, option=orjson.OPT_NON_STR_KEYS)


def read(
    connection: Connection, session: Session, number: int, known: ContextRecord | None = None
) -> tuple[ContextRecord | None, dict[ShownText, str]]:
    """The context, or None if it is erased, with the ids of the texts read. An earlier context, `known`, saves work."""
    this = (in_session(session), entries.c.number == number, entries.c.kind == EntryKind.CONTEXT)
    details = connection.execute(select(entries.c.details).where(*this)).scalar()
    if details is None:
        raise NotFound(f"There is no context {context_id(session.id, number)!r}.")
    base, format = json.loads(details)["base"], format_for(session.format)
    known = known if known and known.base == base and known.number < number else None
    span = entries.c.number.between(known.number + 1 if known else base, number)
    bodies = [row.body for row in connection.execute(_RECORDS.where(in_session(session), span))]
    if None in bodies:
        return None, {}
    records = [unpack(body) for body in bodies]
    ids = [id for record in records for fragment in record["fragments"] for id in fragment["texts"]]
    shown = {id: body for id, body in texts.load_json(connection, session.tenant, ids).items() if body}
    tails = [tuple(_fragment(fragment, shown, format) for fragment in record["fragments"]) for record in records]
    added = [fragment for tail in tails for fragment in tail]
    view = known.view if known else View(omitted=_cuts(records[0]["omitted"]))
    view, frame = view.extended(added, _state(records[-1]["state"])), _frame(records[-1]["frame"])
    in_order = (text for fragment in added for text in texts_in(fragment))
    text_ids = {text: id for text, id in zip(in_order, ids, strict=True) if id in shown}
    return ContextRecord(number, base, format, view, tails[-1], frame, joined_messages(known, added)), text_ids


def _fragment(stored: Json, shown: Mapping[str, bytes], format: MessageFormat) -> Fragment:
    kind, slot, sources = FragmentKind(stored["kind"]), Slot(stored["slot"]), stored.get("sources", [])
    bodies = tuple(shown.get(id) or format.tombstone(slot) for id in stored["texts"])
    if kind is FragmentKind.SUMMARY:  # its first source is a range of refs
        sources = [*sources[0].split("-"), *sources[1:]]
    refs = [Ref.parse(source) for source in sources]
    return Fragment(
        kind,
        Zone(stored["zone"]),
        bodies,
        stored.get("tokens", 0),
        tuple(ref for ref in refs if ref),
        tuple(source for source, ref in zip(sources, refs, strict=True) if not ref),
        slot,
        _NEIGHBOURS.get(stored.get("first_role", "")),
        _NEIGHBOURS.get(stored.get("last_role", "")),
        stored.get("by_role", {}),
        stored.get("by_tool", {}),
        tuple(stored.get("call_ids", ())),
        tuple(stored.get("image_sides", ())),
        _cuts(stored["cuts"]),
        format.decode(json.loads(bodies[0]))[0].text if kind is FragmentKind.NOTE else "",
    )


def _state(stored: Json) -> State:
    values: Json = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
    values["opening"] = tuple(map(Ref.parse, stored["opening"]))
    return State(**values)


def _frame(stored: Json) -> Frame:
    report = stored["report"]
    return Frame(
        stored["options"],
        Sizing(**stored["sizing"]),
        Budget(**{field.name: report[field.name] for field in fields(Budget)}),
        report["estimated"],
        report["reused_tokens"],
        Rewrite(report["rewrite"]) if report["rewrite"] else None,
        report["degraded"],
        _cuts(stored["unshown"]),
        tuple(report.get("missing_spaces", ())),
        **{name: stored[name] for name in _OPTIONAL if name in stored},
    )


def _rows(cuts: Iterable[Cut]) -> list[tuple[str, str, int, str]]:
    return [(cut.source, cut.stage, cut.tokens, cut.reason) for cut in cuts]


def _cuts(rows: Iterable[Sequence[Any]]) -> tuple[Cut, ...]:
    return tuple(Cut(source, Stage(stage), *rest) for source, stage, *rest in rows)
