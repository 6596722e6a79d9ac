"""Stages the record of a context: its frame, its entry in the chain, and the sources that it holds or omits."""

from tercet_server.context.budget import in_model_tokens
from tercet_server.context.turn import Turn
from tercet_server.context.view import Outcome
from tercet_server.formats.base import MessageFormat
from tercet_server.sessions import records
from tercet_server.sessions.cache import SessionState
from tercet_server.sessions.records import ContextRecord, Frame, Shown, shown_in
from tercet_server.sessions.report import scaled
from tercet_server.sessions.request import Sizing
from tercet_server.sessions.store import SessionWrite


def record(
    change: SessionWrite,
    desk: SessionState,
    outcome: Outcome,
    turn: Turn,
    provider: MessageFormat,
    sizing: Sizing,
    exact: bool,
) -> ContextRecord:
    """`exact` says that the model's own vocabulary did the counting."""
    view, budget = outcome.view, turn.budget
    reused = in_model_tokens(_reused_tokens(desk.context, outcome), turn.factor)
    report = vars(budget) | {
        "estimated": not exact or turn.factor != 1 or bool(view.image_sides),
        "reused_tokens": reused,
        "rewrite": outcome.rewrite,
        "degraded": turn.recalled().degraded,
    }
    options = {key: value for key, value in provider.options(budget.max_output, change.session.id).items() if value}
    frame = Frame(options, provider.messages_key, provider.system_key, vars(sizing), report, outcome.omitted)
    parent = None if outcome.rewrite else desk.context
    context = records.following(parent, change.current("length") + 1, view, outcome.added, frame)

    def text_id(text: Shown, seed: bytes = b"") -> str:
        if text not in desk.text_ids:
            desk.text_ids[text] = change.text(text.body, seed)
        return desk.text_ids[text]

    # A note that returns to this session is stored once. Its own salt is in the seed, and goes when it is erased.
    seeds = {passage.note_id: passage.salt + change.session.id.encode() for passage in turn.recalled().passages}
    for fragment in outcome.added:
        if fragment.kind == "note":
            text_id(shown_in(fragment)[0], seeds.get(fragment.sources[0], b""))

    details = {
        "base": context.base,
        "head": change.current("head"),
        "task_version": turn.brief.version if turn.brief else 0,
        "tokens": in_model_tokens(view.tokens, turn.factor),
        "limit": budget.limit,
        "reused": reused,
        "rewrite": outcome.rewrite,
        "zones": scaled(view.by_zone, turn.factor),
    }
    record_id = change.text(records.written(context, text_id))
    change.columns["context"] = change.entry("context", parent.number if parent else 0, record_id, details)
    for fragment in outcome.added:
        for source in fragment.held:
            change.holding(source, text_id(shown_in(fragment)[0]))
    for cut in view.omitted if outcome.rewrite else outcome.omitted:
        if cut.stage == "omit":
            change.holding(cut.source, None)
    return context


def _reused_tokens(last: ContextRecord | None, outcome: Outcome) -> int:
    if last is None or outcome.rewrite == "model":
        return 0
    if not outcome.rewrite:
        return last.view.tokens
    tokens = 0
    for before, after in zip(last.view.fragments, outcome.view.fragments, strict=False):
        if before.bodies != after.bodies:
            break
        tokens += after.tokens
    return tokens
