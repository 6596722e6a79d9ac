"""Stages the record of a context: its entry in the chain, its texts, and the sources that it holds or omits."""

from dataclasses import replace

from tercet_server.context import savings
from tercet_server.context.budget import in_model_tokens
from tercet_server.context.summary.state import SummaryState
from tercet_server.context.turn import Outcome, Rewrite, Turn
from tercet_server.context.view import FragmentKind
from tercet_server.formats.parts import Stage
from tercet_server.sessions import forks, records
from tercet_server.sessions.cache import SessionState
from tercet_server.sessions.loading import Start
from tercet_server.sessions.records import ContextRecord, Frame, ShownText, texts_in
from tercet_server.sessions.report import scaled
from tercet_server.sessions.request import Target
from tercet_server.sessions.store import SessionWrite, WorkingText


def stage_context(
    write: SessionWrite, cached: SessionState, start: Start, turn: Turn, outcome: Outcome, target: Target
) -> ContextRecord:
    outcome = savings.with_hidden_tokens(start.view, turn, outcome)
    parent, number = None if outcome.rewrite else cached.context, write.length + 1
    frame = _frame(write, cached.context, turn, outcome, target)
    if write.session.forked_from:
        frame = replace(frame, unshown=(*frame.unshown, *forks.losses(start.unseen)))
    messages = records.joined_messages(parent, outcome.added)
    context = ContextRecord(
        number, parent.base if parent else number, turn.format, outcome.view, outcome.added, frame, messages
    )

    def text_id(text: ShownText, seed: bytes = b"") -> str:
        if text not in cached.text_ids:
            cached.text_ids[text] = write.text(text.body, seed)
        return cached.text_ids[text]

    # A note that returns to this session is stored once. Its own salt is in the seed, and goes when it is erased.
    salts = {passage.note_id: passage.salt for passage in (*turn.recalled.passages, *turn.recalled.pinned)}
    for fragment in outcome.added:
        if fragment.kind is FragmentKind.NOTE:
            own = b"".join(salts[id] for id in fragment.held) if salts.keys() >= set(fragment.held) else b""
            text_id(texts_in(fragment)[0], own and own + write.session.id.encode())

    details = {
        "base": context.base,
        "head": write.head,
        "task_version": turn.brief.version if turn.brief else 0,
        "tokens": in_model_tokens(outcome.view.tokens, turn.factor),
        "limit": turn.budget.limit,
        "reused": frame.reused_tokens,
        "rewrite": outcome.rewrite or "",
        "zones": scaled(outcome.view.by_zone, turn.factor),
    }
    if whole := savings.whole_history(start.view, turn, outcome, frame.reused_tokens):
        details |= {"whole": whole.tokens, "whole_reused": whole.reused_tokens}
    if target.sizing.model:
        details["model"] = target.sizing.model
    write.add_context(parent.number if parent else 0, write.text(records.written(context, text_id)), details)
    for fragment in outcome.added:
        for source in fragment.held:
            write.holding(source, text_id(texts_in(fragment)[0]))
    for cut in dict.fromkeys([*(outcome.view.omitted if outcome.rewrite else ()), *outcome.omitted]):
        if cut.stage is Stage.OMIT:
            write.holding(cut.source, None)
    if start.rewound:
        write.working_text(WorkingText.LLM_SUMMARY, None)
    if outcome.summary or (start.rebuilt and write.session.digest):
        cached.update_summary(write, outcome.summary or SummaryState())
    return context


def _frame(write: SessionWrite, last: ContextRecord | None, turn: Turn, outcome: Outcome, target: Target) -> Frame:
    return Frame(
        options=target.options(turn, outcome.view.state, write.session.id, write.time),
        closing_marker=turn.format.closing_marker(),
        renamed_tools=turn.format.renamed_tools(turn.setup.tools),
        has_parameters=target.parameters is not None,
        sizing=target.sizing,
        budget=turn.budget,
        estimated=target.starting_factor != 1 or turn.factor != 1 or bool(outcome.view.image_sides),
        reused_tokens=in_model_tokens(_reused_tokens(last, outcome), turn.factor),
        rewrite=outcome.rewrite,
        degraded=turn.recalled.degraded,
        unshown=outcome.omitted,
        missing_spaces=turn.recalled.missing_spaces,
    )


def _reused_tokens(last: ContextRecord | None, outcome: Outcome) -> int:
    """The tokens at the start that repeat the last context, which the provider's cache can serve."""
    if last is None or outcome.rewrite is Rewrite.MODEL:
        return 0
    if not outcome.rewrite:
        return last.view.tokens
    tokens = 0
    for before, after in zip(last.view.fragments, outcome.view.fragments, strict=False):
        if before.bodies != after.bodies:
            break
        tokens += after.tokens
    return tokens
