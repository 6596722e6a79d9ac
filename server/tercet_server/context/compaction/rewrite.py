"""Builds a view afresh: shares out the tokens, then lays the fragments out in order."""

from dataclasses import replace

from tercet.errors import BudgetTooSmall
from tercet_server.context import render, task, validity
from tercet_server.context.budget import in_model_tokens
from tercet_server.context.compaction.allocation import Allocation, allocate_budget
from tercet_server.context.compaction.inputs import CompactionInput
from tercet_server.context.rounds import Round, RoundKind, parts_of, total
from tercet_server.context.summary.writing import write_summary
from tercet_server.context.view import Cut, Fragment, FragmentKind, View, Zone
from tercet_server.formats.base import Edge
from tercet_server.formats.parts import Ref, Stage

# The allocation only estimates each message's framing, so a try can overshoot and the next gets less of the limit.
# The last try gives the same view at every budget, and its size is the minimum that `BudgetTooSmall` names.
_TRIES = (1, 0.95, 0.8, 0.5, 0)


def rewritten_view(inputs: CompactionInput, size: float | None) -> View:
    """A view of about `size` tokens, or for None of the policy's target."""
    turn = inputs.turn
    for fraction in _TRIES:
        view = _laid_out(inputs, allocate_budget(inputs, turn.limit * fraction, size))
        tokens = in_model_tokens(view.tokens, turn.factor)
        if tokens <= turn.budget.limit and (not fraction or turn.format.accepts(view.image_sides, view.size_bytes)):
            return view
    raise BudgetTooSmall(
        f"The system prompt, tools, task and pinned messages need a budget of {tokens:,} tokens, "
        f"and this one is {turn.budget.limit:,}. Raise it, or pin less.",
        tokens,
    )


def _laid_out(inputs: CompactionInput, allocation: Allocation) -> View:
    turn, shown, folded = inputs.turn, allocation.shown, allocation.task
    gone = [round for round in inputs.rounds if round not in shown]
    kept = validity.with_unique_items([shown[round] for round in inputs.rounds if round in shown], ())
    may_stay_open = turn.format.resumes_hosted_calls and not inputs.late_system
    kept, open_hosted = validity.with_paired_hosted_calls(kept, (), may_stay_open)
    body = render.rounds(turn, kept, (), inputs.state.opening)

    background = []
    if turn.brief and folded.progress:
        text = task.progress_text(folded.progress, len(turn.brief.progress) - len(folded.progress))
        shown_tasks = task.shown_tasks(turn.brief, folded.progress)
        background.append(render.message(turn, FragmentKind.PROGRESS, Zone.PLAN, text, shown_tasks))
    if gone or inputs.had_summary or any(part.stage in (Stage.CLEAR, Stage.REPLACE) for part in parts_of(kept)):
        background.append(_summary(inputs, kept, gone, allocation.summary_tokens))
    # The background follows the opening, unless the opening is last: there the model looks for what to answer.
    at = max((i + 1 for i, f in enumerate(body) if f.kind is FragmentKind.OPENING), default=0) % max(1, len(body))
    if open_hosted:  # nothing may follow an open hosted call
        body[at:at] = [*background, *allocation.notes]
    else:
        body = render.before_request([*body[:at], *background, *body[at:]], list(allocation.notes))

    fragments = [*inputs.tools, *inputs.system(folded.constraints), *body, *inputs.late_system]
    omitted = [*folded.omitted, *allocation.omitted_notes]
    if gone:
        omitted.append(Cut(f"{gone[0].refs[0]}-{gone[-1].refs[-1]}", Stage.COLLAPSE, total(gone, turn.counter, 1000)))
    fragments = render.bridged(turn, Edge.START, fragments, close=not open_hosted)
    return View(omitted=tuple(omitted)).extended(fragments, replace(inputs.state, open_hosted=tuple(open_hosted)))


def _summary(inputs: CompactionInput, kept: list[Round], gone: list[Round], tokens: float) -> Fragment:
    turn, digest = inputs.turn, inputs.summary
    count = digest.turns - sum(round.kind is RoundKind.REPLY for round in kept if gone)
    covers = f"turns 1 to {max(1, count)}, from {digest.since}"
    if last := next((part.origin for part in reversed(parts_of(gone or inputs.rounds)) if part.origin), None):
        covers += f" to {last.time:%Y-%m-%d %H:%M} UTC, up to m{last.number}"
    summary = write_summary(digest, parts_of(kept), covers, inputs.history.llm_summary, tokens - 10, turn.counter)
    fragment = render.message(turn, FragmentKind.SUMMARY, Zone.SUMMARY, summary.text)
    return replace(fragment, refs=(Ref(1), Ref(digest.upto)))
