"""A context's record, put into words."""

import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection

from tercet.audit_records import ContextPart, ContextSummary, Explanation, Omission, TextBlock
from tercet.errors import NotFound
from tercet_server.access.caller import Caller
from tercet_server.audit.search import CONTEXTS, context_summary, damaged
from tercet_server.common.ids import IdKind
from tercet_server.context.compaction.rewrite import BUILT_IN
from tercet_server.context.turn import Rewrite
from tercet_server.context.view import Cut, Fragment, FragmentKind
from tercet_server.formats.base import ERASED, MessageFormat, Slot
from tercet_server.formats.parts import Kind, Stage
from tercet_server.sessions import records, store
from tercet_server.sessions.log import in_session
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import entries

REWRITES = {
    Rewrite.START: "it is the session's first",
    Rewrite.COMPACTION: "the session was compacted",
    Rewrite.MODEL: "the model changed",
    Rewrite.TASK: "the goal, a criterion or a constraint changed",
    Rewrite.TOOLS: "the tools changed",
    Rewrite.SYSTEM: "the system prompt changed",
    Rewrite.NOTE: "a note in the context was withdrawn, or had to make room for newer ones",
    Rewrite.REWIND: "the log was rewound",
    Rewrite.REPAIR: "a hosted call was left unanswered",
}
_PRESENT = {
    FragmentKind.TOOLS: "The tools that the caller declared.",
    FragmentKind.SYSTEM: "The caller's system prompt, which is always kept word for word.",
    FragmentKind.OPENING: "The opening request, which stays through every compaction.",
    FragmentKind.PROGRESS: "The task's plan, decisions, facts and evidence, as they stood or changed.",
    FragmentKind.SUMMARY: "It stands in for older turns that were collapsed or cleared.",
    FragmentKind.ROUND: "A recent or pinned turn, for which there was room.",
    FragmentKind.NOTE: "From the session's spaces: pinned, or recalled as relevant to a recent turn.",
    FragmentKind.EARLIER: "Earlier messages of this session, brought back because a request bore on them.",
    FragmentKind.NOTICE: "It tells the model that the instructions for an earlier turn have ended.",
    FragmentKind.SECTION: "A dynamic section of the caller's, appended when it changed.",
    FragmentKind.INSTRUCTION: "The caller's instructions for one turn.",
    FragmentKind.BRIDGE: "Filler, without which the provider would refuse this order of roles.",
}
_PINNED = "The task's goal, criteria and constraints, pinned on every turn around the caller's system prompt."
_ABSENT = {
    Stage.OFFLOAD: "Too large to show whole, so an excerpt stands for it.",
    Stage.REPLACE: "Replaced by a shorter form to make room.",
    Stage.SNIP: "Snipped as repeated, superseded or not valid here.",
    Stage.CLEAR: "An older tool result, cleared to make room.",
    Stage.COLLAPSE: "Older turns, collapsed into the summary.",
    Stage.FOLD: "Finished or older progress, folded away to keep the task within its share.",
    Stage.OMIT: "A constraint below high priority, left out for lack of room.",
}
_UNSHOWN_NOTE = "A note that did not fit, was no longer relevant, or had been withdrawn."


def find_context(connection: Connection, caller: Caller, context_id: str) -> tuple[Session, ContextSummary]:
    session_id, number = records.split_context_id(context_id)
    session = store.find(connection, caller, session_id, erased=True)
    if (row := connection.execute(CONTEXTS.where(in_session(session), entries.c.number == number)).first()) is None:
        raise NotFound(f"There is no context {context_id!r}.")
    return session, context_summary(row)


def explain(connection: Connection, caller: Caller, context_id: str) -> Explanation:
    session, summary = find_context(connection, caller, context_id)
    session_id, number = records.split_context_id(context_id)
    try:
        context, _ = records.read(connection, session, number)
        if context is None:
            return _tombstone(summary)
        return Explanation(summary, _parts(context), _omissions(context))
    except ValueError, LookupError, TypeError:
        raise damaged(session_id) from None


def _tombstone(summary: ContextSummary) -> Explanation:
    if not summary.erasure:
        raise damaged(summary.session_id)
    reason, blocks = f"The session was erased by {summary.erasure}.", [TextBlock("", "text", "", ERASED)]
    return Explanation(summary, [ContextPart("erased", "", [], summary.tokens, reason, True, blocks)], [])


def _parts(context: ContextRecord) -> list[ContextPart]:
    fragments = context.view.fragments
    carried = len(fragments) - len(context.added)
    return [
        ContextPart(
            fragment.kind,
            fragment.zone,
            list(fragment.sources),
            round(fragment.tokens * context.view.state.factor),
            _reason(fragment, context.view.state.summariser),
            i >= carried,
            [block for body in fragment.bodies for block in _blocks(fragment.slot, json.loads(body), context.format)],
        )
        for i, fragment in enumerate(fragments)
    ]


def _reason(fragment: Fragment, summariser: str) -> str:
    if fragment.kind is FragmentKind.SUMMARY and summariser not in ("", BUILT_IN):
        return f"{_PRESENT[fragment.kind]} Part of it was written by a model ({summariser})."
    if fragment.kind is FragmentKind.SYSTEM and fragment.held:
        return _PINNED
    if fragment.kind is FragmentKind.TOOLS and not fragment.bodies:
        return "Deferred tools that the model loaded, and that the provider shows itself."
    return _PRESENT[fragment.kind]


def _blocks(slot: Slot, value: Any, format: MessageFormat) -> list[TextBlock]:
    if slot is Slot.TOOLS:
        return [_block("", "text", "", json.dumps(value, ensure_ascii=False, indent=2))]
    if slot is Slot.SYSTEM:
        return [_block("system", "text", "", text) for text in format.system_texts(value)]
    return blocks_of(value, format)


def blocks_of(message: Any, format: MessageFormat) -> list[TextBlock]:
    return [
        _block(
            part.role,
            part.kind,
            part.name if part.kind in (Kind.CALL, Kind.HOSTED_CALL) else "",
            " ".join(filter(None, [part.text, *(f"[{media.kind}]" for media in part.media)])),
        )
        for part in format.decode(message)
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
            cut.reason or (_UNSHOWN_NOTE if IdKind.NOTE.names(cut.source) else _ABSENT[cut.stage]),
        )
        for cut in cuts
    ]
