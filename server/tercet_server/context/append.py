"""The usual turn: the previous view stays as it is, and gets a tail."""

from collections.abc import Sequence
from dataclasses import replace

from tercet_server.common.delimit import delimited
from tercet_server.context import notes, render, task, validity
from tercet_server.context.budget import in_model_tokens
from tercet_server.context.compaction import offload
from tercet_server.context.earlier import earlier_messages, shown_whole
from tercet_server.context.rounds import Round, by_turn, group, parts_of, total
from tercet_server.context.turn import Outcome, Turn
from tercet_server.context.view import Cut, Fragment, FragmentKind, State, View, Zone, fingerprint
from tercet_server.formats.base import Edge, Slot


def append(old: View, state: State, turn: Turn) -> Outcome | None:
    """None where the tail does not fit."""
    rounds = _new_rounds(old, state, turn)
    # The result of an open hosted call may have become an excerpt, and then the call cannot stay as it is.
    if rounds is None or not validity.may_follow_open_calls(old.state.open_hosted, parts_of(rounds)):
        return None
    late = render.late_system(turn, _changed_sections(old.state, turn))
    rounds = validity.with_unique_items(validity.reasoning_for_append(rounds, turn.format), old.call_ids)
    may_stay_open = turn.format.resumes_hosted_calls
    rounds, open_hosted = validity.with_paired_hosted_calls(rounds, old.state.open_hosted, may_stay_open)
    if not set(old.state.open_hosted) <= {*open_hosted, *(part.call_id for part in parts_of(rounds))}:
        return None  # A call that is already shown can no longer stay open.
    if open_hosted and late:
        return None  # Nothing may follow an open hosted call, so a rewrite puts these texts before it.
    tail = render.rounds(turn, rounds, old.call_ids)
    if tail and state.loaded_tools != old.state.loaded_tools:  # the provider shows them, so only the count changes
        grown = sum(tools.tokens for tools in render.tools(turn, state.loaded_tools)) - old.by_zone.get(Zone.TOOLS, 0)
        tail.insert(0, Fragment(FragmentKind.TOOLS, Zone.TOOLS, (), grown, slot=Slot.TOOLS))

    omitted: list[Cut] = []
    if open_hosted:  # nothing may follow an open hosted call, so the task's progress waits for the next turn
        state = replace(
            state, task_version=old.state.task_version, subtasks=old.state.subtasks, criteria=old.state.criteria
        )
    else:
        placed = notes.for_append(old, turn, turn.trigger - old.tokens - sum(new.tokens for new in [*tail, *late]))
        omitted = placed.omitted
        news = [*_end_of_instructions(old.state, state, turn), *_new_progress(old, turn)]
        news += [*_changed_subtasks(old.state, state, turn), *placed.fragments]
        if turn.earlier.groups:
            news += earlier_messages(turn, shown_whole([*old.fragments, *tail]), turn.limit)
        tail = render.before_request(tail, news)
    tail = render.bridged(turn, old.fragments[-1].last_role or Edge.START, [*tail, *late], close=not open_hosted)
    view = old.extended(tail, replace(state, open_hosted=tuple(open_hosted)))
    return Outcome(view, tuple(tail), omitted=tuple(omitted)) if _fits(view, tail, turn) else None


def _new_rounds(old: View, state: State, turn: Turn) -> list[Round] | None:
    """The new rounds as they would be shown, or None as soon as they take too much room."""
    rounds = group(part for part in turn.new if not part.is_prompt)
    shown: list[Round] = []
    room = turn.trigger - old.tokens
    for rounds_of_turn in by_turn(validity.within_media_limits(rounds, turn.format, state.media_from)):
        shown += (arrived := offload.on_arrival(rounds_of_turn, turn))
        room -= total(arrived, turn.counter, room)
        if room < 0:
            return None
    return shown


def _changed_subtasks(old: State, new: State, turn: Turn) -> list[Fragment]:
    if turn.brief is None or old.subtasks == new.subtasks:
        return []
    changed = [item for item in turn.brief.subtasks if old.subtasks.get(item.id) != new.subtasks[item.id]]
    text, shown_tasks = task.progress_text(changed, update=True), task.shown_tasks(turn.brief, changed)
    return [render.message(turn, FragmentKind.PROGRESS, Zone.PLAN, text, shown_tasks)]


def _changed_sections(shown: State, turn: Turn) -> list[str]:
    sections = turn.setup.dynamic_sections.items()
    return [name for name, text in sections if shown.sections.get(fingerprint(name)) != fingerprint(text)]


def _new_progress(old: View, turn: Turn) -> list[Fragment]:
    brief, seen = turn.brief, old.state
    if brief is None or brief.version == seen.task_version:
        return []
    items = [item for item in brief.progress if item.version > seen.task_version]
    criteria = [criterion for criterion in brief.criteria if seen.criteria.get(criterion.id) != criterion.status]
    if not (items or criteria):
        return []
    text = task.progress_text(items, update=True, criteria=criteria)
    return [render.message(turn, FragmentKind.PROGRESS, Zone.PLAN, text, [brief.id])]


def _end_of_instructions(old: State, new: State, turn: Turn) -> list[Fragment]:
    """The last turn's instructions stay in the prefix, so the model is told that they no longer apply."""
    if old.instructions in ("", new.instructions):
        return []
    text = delimited("notice", "The last instruction above was for that turn only, and no longer applies.")
    return [render.message(turn, FragmentKind.NOTICE, Zone.SYSTEM, text)]


def _fits(view: View, tail: Sequence[Fragment], turn: Turn) -> bool:
    # A compaction may end above the trigger. With nothing new, another one would achieve no more.
    ceiling = turn.budget.trigger if tail else turn.budget.limit
    within = in_model_tokens(view.tokens, turn.factor) <= ceiling
    return within and turn.format.accepts(view.image_sides, view.size_bytes)
