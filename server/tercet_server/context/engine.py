"""Builds the next context from the last one: by appending where that fits, and else by rewriting.

Appending keeps the provider's prompt cache valid, so it is always tried first.
"""

from collections.abc import Iterator
from dataclasses import replace

from tercet_server.context import notes, render, validity
from tercet_server.context.append import append
from tercet_server.context.compaction.inputs import CompactionInput, compaction_input, parts_in_view, summary_settings
from tercet_server.context.compaction.prune import heavy_rounds
from tercet_server.context.compaction.rewrite import rewritten_view
from tercet_server.context.earlier import shown_whole
from tercet_server.context.rounds import group
from tercet_server.context.summary import batches
from tercet_server.context.summary.batches import Prepared
from tercet_server.context.summary.state import SummaryState
from tercet_server.context.turn import History, Outcome, Rewrite, Turn
from tercet_server.context.view import FragmentKind, State, View, fingerprint
from tercet_server.formats.parts import Category, Role, Stage

_REASONS_THAT_KEEP_THE_SUMMARY = (Rewrite.NOTE, Rewrite.SYSTEM, Rewrite.TASK, Rewrite.TOOLS)
# A change to any of these entries of `State.signature` forces a rewrite.
_REASONS = {
    "model": Rewrite.MODEL,
    "task": Rewrite.TASK,
    "tools": Rewrite.TOOLS,
    "system": Rewrite.SYSTEM,
    "sections": Rewrite.SYSTEM,
}


def try_append(view: View, turn: Turn) -> Outcome | None:
    """The view plus a tail. None if the tail does not fit, or something that the view shows has changed."""
    state = _next_state(view.state, turn)
    return None if _reason_to_rewrite(view, state, turn) else append(view, state, turn)


def messages_needed(view: View) -> list[int]:
    """The numbers of the messages whose originals `rewrite` needs."""
    shown = {ref.number for fragment in view.fragments if fragment.is_round for ref in fragment.refs}
    return sorted(shown.union(view.state.prompt))


def messages_with_media(view: View) -> set[int]:
    """Those of the messages needed whose media `rewrite` may show. Media that were cut stay out, behind their ref."""
    return {ref.number for ref in shown_whole(view.fragments)}.union(ref.number for ref in view.state.opening)


def rewrite(view: View, turn: Turn, history: History) -> Outcome:
    """A view built afresh. Raises BudgetTooSmall if what may not be dropped does not fit."""
    state = _next_state(view.state, turn)
    reason = _reason_to_rewrite(view, state, turn) or Rewrite.COMPACTION
    inputs = compaction_input(view, state, turn, history)
    size = None if reason is Rewrite.COMPACTION else _size_without_compacting(view, turn)
    new = rewritten_view(inputs, size, may_keep_summary=size is not None and reason in _REASONS_THAT_KEEP_THE_SUMMARY)
    summary = next((fragment for fragment in new.fragments if fragment.kind is FragmentKind.SUMMARY), None)
    is_new = summary is not None and not any(summary is fragment for fragment in view.fragments)
    return Outcome(new, new.fragments, reason, summary=_state_to_keep(inputs, new) if is_new else None)


def prepare(view: View, turn: Turn, history: History) -> Iterator[Prepared]:
    """Does ahead of need what it can of the next compaction, step by step. `turn` is the one that gave this view."""
    rounds = group(parts_in_view(view, history))
    return batches.prepare(
        history.summary, rounds, summary_settings(turn, rounds, view.state.opening), history.prepared
    )


def _state_to_keep(inputs: CompactionInput, new: View) -> SummaryState:
    """A state cannot give a message back, so an edit to one that it has taken in costs a reading of the whole log.

    So it leaves out the newest rounds, if the view still has them for the next compaction.
    """
    older, whole = inputs.summary
    shown = {ref for fragment in new.fragments if fragment.is_round for ref in fragment.refs}
    newest = (ref for round in inputs.originals[-batches.NEWEST_ROUNDS :] for ref in round.refs)
    return older if older.upto and all(ref in shown and ref.number > older.upto for ref in newest) else whole


def _next_state(state: State, turn: Turn) -> State:
    prompt, signature, brief = list(state.prompt), dict(state.signature), turn.brief
    for origin in dict.fromkeys(part.origin for part in turn.new if part.origin and part.is_prompt):
        prompt = [*prompt, origin.number] if origin.category is Category.PROMPT_CONTINUED else [origin.number]
    if tuple(prompt) != state.prompt:  # the text is compared, since the same prompt sent again is no change
        signature["system"] = fingerprint([part.text for part in turn.new if part.ref and part.ref.number in prompt])
    signature["model"] = f"{turn.format.model.name} {turn.policy.template}{turn.format.model.cache_ttl}"
    signature["task"] = fingerprint(brief and (brief.goal, [c.text for c in brief.criteria], brief.constraints))
    signature["sections"] = fingerprint(turn.setup.sections)
    loaded = tuple(sorted({*state.loaded_tools, *(name for part in turn.new for name in part.loads)}))
    if signature.get("setup") != turn.setup.mark or loaded != state.loaded_tools:
        signature["setup"] = turn.setup.mark
        signature["tools"] = fingerprint([tools.bodies for tools in render.tools(turn, loaded)])
    return replace(
        state,
        prompt=tuple(prompt),
        signature=signature,
        sections={fingerprint(name): fingerprint(text) for name, text in turn.setup.dynamic_sections.items()},
        task_version=brief.version if brief else 0,
        subtasks={item.id: fingerprint(item.text) for item in brief.subtasks} if brief else {},
        criteria={criterion.id: str(criterion.status) for criterion in brief.criteria} if brief else {},
        instructions=fingerprint(turn.instructions.strip()),
        loaded_tools=loaded,
        factor=turn.factor,
    )


def _reason_to_rewrite(view: View, state: State, turn: Turn) -> Rewrite | None:
    if turn.rewound:
        return Rewrite.REWIND
    if not view.state.signature:  # It is empty, or holds only the summary with which a fork begins.
        return Rewrite.START
    if turn.compact or (turn.policy.compact_when_heavy and _has_become_heavy(view, turn)):
        return Rewrite.COMPACTION
    for name, reason in _REASONS.items():
        if state.signature.get(name) != view.state.signature.get(name):
            return reason
    if view.state.subtasks.keys() - state.subtasks.keys():  # one was erased
        return Rewrite.TASK
    if view.state.sections.keys() - state.sections.keys():
        return Rewrite.SYSTEM
    if _has_room_for_the_task_again(view, turn):
        return Rewrite.TASK
    if turn.withdrawn or notes.would_pass_cap(view, turn):
        return Rewrite.NOTE
    return None if validity.may_follow_open_calls(view.state.open_hosted, turn.new) else Rewrite.REPAIR


def _has_room_for_the_task_again(view: View, turn: Turn) -> bool:
    """The last rewrite left some of the task out, and the budget has grown since."""
    if not (turn.brief and 0 < view.state.limit < 0.9 * turn.budget.limit):
        return False
    constraints = {constraint.id for constraint in turn.brief.constraints}
    return any(cut.stage is Stage.FOLD or cut.source in constraints for cut in view.omitted)


def _has_become_heavy(view: View, turn: Turn) -> bool:
    """Heavy traffic counts once: on the turn when it stops being one of the last two, which are never cleared."""
    rounds = [fragment for fragment in view.fragments[-12:] if fragment.kind is FragmentKind.ROUND]
    heavy = heavy_rounds([fragment.tokens if fragment.by_tool else 0 for fragment in rounds], turn.window)
    return any(part.role is Role.ASSISTANT for part in turn.new) and len(rounds) - 2 in heavy


def _size_without_compacting(view: View, turn: Turn) -> float | None:
    """A rewrite for another reason keeps what the context held. None if the context is full anyway."""
    new = [part for part in turn.new if not part.is_prompt]
    size = view.tokens + view.state.slack + turn.counter.parts(new, turn.trigger)
    if size > turn.trigger:
        return None
    return max(size, turn.trigger * turn.policy.target) if view.has_summary else turn.trigger
