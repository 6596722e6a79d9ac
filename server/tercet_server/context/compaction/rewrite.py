"""Builds a view afresh: shares out the tokens, then lays the fragments out in order."""

from dataclasses import replace

from tercet.errors import BudgetTooSmall
from tercet_server.context import render, task, validity
from tercet_server.context.budget import in_model_tokens
from tercet_server.context.compaction.allocation import Allocation, allocate_budget
from tercet_server.context.compaction.inputs import CompactionInput
from tercet_server.context.earlier import earlier_messages, shown_whole
from tercet_server.context.rounds import Round, parts_of, total
from tercet_server.context.summary.writing import write_summary
from tercet_server.context.view import Cut, Fragment, FragmentKind, View, Zone
from tercet_server.formats.base import Edge
from tercet_server.formats.parts import Ref, Stage

# The allocation only estimates each message's framing, so a try can overshoot and the next gets less of the limit.
# The last try gives the same view at every budget, and its size is the minimum that `BudgetTooSmall` names.
_TRIES = (1, 0.95, 0.8, 0.5, 0)
BUILT_IN = "built-in"


def rewritten_view(inputs: CompactionInput, size: float | None, may_keep_summary: bool) -> View:
    """A view of about `size` tokens, or for None of the policy's target."""
    turn = inputs.turn
    for fraction in _TRIES:
        view = _laid_out(
            inputs, allocate_budget(inputs, turn.limit * fraction, size), size is not None, may_keep_summary
        )
        tokens = in_model_tokens(view.tokens, turn.factor)
        if tokens <= turn.budget.limit and (not fraction or turn.format.accepts(view.image_sides, view.size_bytes)):
            return view
    raise BudgetTooSmall(
        f"The system prompt, tools, task and pinned messages need a budget of {tokens:,} tokens, "
        f"and this one is {turn.budget.limit:,}. Raise it, or pin less.",
        tokens,
    )


def _laid_out(inputs: CompactionInput, allocation: Allocation, sized: bool, may_keep_summary: bool) -> View:
    turn, shown, folded = inputs.turn, allocation.shown, allocation.task
    gone = [round for round in inputs.rounds if round not in shown]
    kept = validity.with_unique_items([shown[round] for round in inputs.rounds if round in shown], ())
    kept, open_hosted = validity.with_paired_hosted_calls(kept, (), turn.format.resumes_hosted_calls)
    body = render.rounds(turn, kept, (), inputs.state.opening)

    background, state = [], replace(inputs.state, open_hosted=tuple(open_hosted), limit=turn.budget.limit)
    if turn.brief and folded.progress:
        text = task.progress_text(folded.progress, len(turn.brief.progress) - len(folded.progress))
        shown_tasks = task.shown_tasks(turn.brief, folded.progress)
        background.append(render.message(turn, FragmentKind.PROGRESS, Zone.PLAN, text, shown_tasks))
    if may_keep_summary and not gone and (summary := _unchanged_summary(inputs, body, allocation.summary_tokens)):
        background.append(summary)
    elif gone or inputs.old_summary_tokens or any(p.stage in (Stage.CLEAR, Stage.REPLACE) for p in parts_of(kept)):
        summary, summariser = _summary(inputs, kept, allocation.summary_tokens)
        state = replace(state, summariser=summariser, summariser_failed=inputs.history.llm_summary.failures > 0)
        background.append(summary)
    earlier = inputs.shown_earlier or earlier_messages(turn, shown_whole(body), allocation.earlier_tokens + 20)
    recalled = [*allocation.notes, *(earlier if allocation.earlier_tokens else ())]
    if gone and gone[-1] is inputs.rounds[-1] and not open_hosted:
        # The newest turn is only in the summary. With the request last, the model would do that turn again.
        body += [*recalled, *background]
    else:
        # The background follows the opening, unless the opening is last: there the model looks for what to answer.
        at = max((i + 1 for i, f in enumerate(body) if f.kind is FragmentKind.OPENING), default=0)
        at = 0 if at == len(body) else at
        # Nothing may follow an open hosted call.
        body[at:at] = [*background, *recalled, *inputs.late_system] if open_hosted else background
        body = body if open_hosted else render.before_request(body, recalled)

    fragments = [*inputs.tools, *inputs.system(folded.constraints), *body, *(() if open_hosted else inputs.late_system)]
    omitted = [*folded.omitted, *allocation.omitted_notes]
    if gone:
        omitted.append(Cut(f"{gone[0].refs[0]}-{gone[-1].refs[-1]}", Stage.COLLAPSE, total(gone, turn.counter, 1000)))
    fragments = render.bridged(turn, Edge.START, fragments, close=not open_hosted)
    slack = int(allocation.size) - sum(fragment.tokens for fragment in fragments) if sized and state.summariser else 0
    return View(omitted=tuple(omitted)).extended(fragments, replace(state, slack=max(0, slack)))


def _unchanged_summary(inputs: CompactionInput, body: list[Fragment], tokens: float) -> Fragment | None:
    """The old summary, if the new rounds hide nothing that the old ones showed. The prompt cache then covers it."""
    old = inputs.old
    summary = next((fragment for fragment in old.fragments if fragment.kind is FragmentKind.SUMMARY), None)
    if summary is None or summary.tokens > tokens or old.state.limit != inputs.turn.budget.limit:
        return None
    if old.state.summariser != BUILT_IN or inputs.history.llm_summary.written_at:
        return None  # A model's account may be newer by now, or may have lost a source.
    was_cut = {(cut.source, cut.stage) for fragment in old.fragments for cut in fragment.cuts}
    harmless = was_cut.union((str(part.ref), Stage.OFFLOAD) for part in inputs.turn.new)
    cuts = (cut for fragment in body for cut in fragment.cuts if cut.stage is not Stage.REPLACE)
    return summary if all((cut.source, cut.stage) in harmless for cut in cuts) else None


def _summary(inputs: CompactionInput, kept: list[Round], tokens: float) -> tuple[Fragment, str]:
    """The summary, and the name of who wrote it."""
    turn, state, llm = inputs.turn, inputs.summary.whole, inputs.history.llm_summary
    opening = inputs.summary_settings.opening
    text, by_llm = write_summary(state, llm, parts_of(kept), opening, tokens - 10, turn.counter)
    fragment = render.message(turn, FragmentKind.SUMMARY, Zone.SUMMARY, text)
    held = tuple(llm.sources) if by_llm else ()  # so that erasing one of them erases this text too
    return replace(fragment, refs=(Ref(1), Ref(state.upto)), held=held), llm.author if by_llm else BUILT_IN
