"""A context's record, put into words."""

import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection

from tercet.audit_records import ContextPart, ContextSummary, Explanation, Omission, TextBlock
from tercet.errors import NotFound
from tercet_server.access.caller import Caller
from tercet_server.audit.search import CONTEXTS, context_summary, damaged
from tercet_server.context.models import Model
from tercet_server.context.view import Cut, Fragment
from tercet_server.formats import format_for
from tercet_server.formats.base import ERASED, MessageFormat
from tercet_server.sessions import records, store
from tercet_server.sessions.log import in_session
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.tables import entries

REWRITES = {
    "start": "it is the session's first",
    "compaction": "the session was compacted",
    "model": "the model changed",
    "task": "the goal, a criterion or a constraint changed",
    "tools": "the tools changed",
    "system": "the system prompt changed",
    "note": "a note in the context was withdrawn",
    "rewind": "the log was rewound",
    "repair": "a hosted call was left unanswered",
}
_PRESENT = {
    "tools": "The tools that the caller declared.",
    "system": "The caller's system prompt, which is always kept word for word.",
    "opening": "The opening request, which stays through every compaction.",
    "progress": "The task's plan, decisions, facts and evidence, as they stood or changed.",
    "summary": "It stands in for older turns that were collapsed or cleared.",
    "round": "A recent or pinned turn, for which there was room.",
    "note": "Recalled from the session's spaces as relevant to a recent turn.",
    "section": "A dynamic section of the caller's, appended when it changed.",
    "instruction": "The caller's instructions for one turn.",
    "bridge": "Filler, without which the provider would refuse this order of roles.",
}
_PINNED = "The task's goal, criteria and constraints, pinned on every turn around the caller's system prompt."
_ABSENT = {
    "offload": "Too large to show whole, so an excerpt stands for it.",
    "replace": "Replaced by a shorter form to make room.",
    "snip": "Snipped as repeated, superseded or not valid here.",
    "clear": "An older tool result, cleared to make room.",
    "collapse": "Older turns, collapsed into the summary.",
    "fold": "Finished or older progress, folded away to keep the task within its share.",
    "omit": "A constraint below high priority, left out for lack of room.",
}
_UNSHOWN_NOTE = "A note that did not fit, was no longer relevant, or had been withdrawn."


def explain(connection: Connection, caller: Caller, context_id: str) -> Explanation:
    session_id, number = records.split_context_id(context_id)
    session = store.find(connection, caller, session_id, erased=True)
    if (row := connection.execute(CONTEXTS.where(in_session(session), entries.c.number == number)).first()) is None:
        raise NotFound(f"There is no context {context_id!r}.")
    summary = context_summary(row)
    try:
        context, _ = records.read(connection, session, number)
        if context is None:
            return _tombstone(summary)
        return Explanation(summary, _parts(context, format_for(session.format, Model())), _omissions(context))
    except (ValueError, LookupError, TypeError):
        raise damaged(session_id) from None


def _tombstone(summary: ContextSummary) -> Explanation:
    if not summary.erasure:
        raise damaged(summary.session_id)
    reason, blocks = f"The session was erased by {summary.erasure}.", [TextBlock("", "text", "", ERASED)]
    return Explanation(summary, [ContextPart("erased", "", [], summary.tokens, reason, True, blocks)], [])


def _parts(context: ContextRecord, provider: MessageFormat) -> list[ContextPart]:
    fragments = context.view.fragments
    carried = len(fragments) - len(context.added)
    return [
        ContextPart(
            fragment.kind,
            fragment.zone,
            list(fragment.sources),
            round(fragment.tokens * context.view.state.factor),
            _reason(fragment),
            i >= carried,
            [block for body in fragment.bodies for block in _blocks(fragment.slot, json.loads(body), provider)],
        )
        for i, fragment in enumerate(fragments)
    ]


def _reason(fragment: Fragment) -> str:
    if fragment.kind == "system" and any(source.startswith("task_") for source in fragment.sources):
        return _PINNED
    if fragment.kind == "tools" and not fragment.bodies:
        return "Deferred tools that the model loaded, and that the provider shows itself."
    return _PRESENT[fragment.kind]


def _blocks(slot: str, value: Any, provider: MessageFormat) -> list[TextBlock]:
    if slot == "tools":
        return [_block("", "text", "", json.dumps(value, ensure_ascii=False, indent=2))]
    if slot == "system":
        texts = [value] if isinstance(value, str) else [block["text"] for block in value]
        return [_block("system", "text", "", text) for text in texts]
    return blocks_of(value, provider)


def blocks_of(message: Any, provider: MessageFormat) -> list[TextBlock]:
    return [
        _block(
            part.role,
            part.kind,
            part.name if part.kind.endswith("call") else "",
            " ".join(filter(None, [part.text, *(f"[{media.kind}]" for media in part.media)])),
        )
        for part in provider.decode(message)
    ]


def _block(role: str, kind: str, name: str, text: str) -> TextBlock:
    # The log keeps a lone surrogate, which neither protobuf nor a page can carry.
    return TextBlock(role, kind, name.encode(errors="replace").decode(), text.encode(errors="replace").decode())


def _omissions(context: ContextRecord) -> list[Omission]:
    view = context.view
    left_out = (cut for cut in (*view.omitted, *context.frame.unshown) if cut.source not in view.notes)
    cuts: Iterable[Cut] = dict.fromkeys([*left_out, *(cut for fragment in view.fragments for cut in fragment.cuts)])
    return [
        Omission(
            cut.source,
            cut.stage,
            int(cut.tokens * view.state.factor),
            _UNSHOWN_NOTE if cut.source.startswith("note_") else _ABSENT[cut.stage],
        )
        for cut in cuts
    ]
