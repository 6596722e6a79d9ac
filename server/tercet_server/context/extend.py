"""The usual turn: the previous view stays as it is, and gets a tail."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tercet_server.context import offload, pin, render
from tercet_server.context.budget import in_model_tokens
from tercet_server.context.parts import Part
from tercet_server.context.rounds import (
    Round,
    group,
    parts_of,
    settle_hosted,
    total,
    turns,
    with_valid_items,
    without_reasoning,
)
from tercet_server.context.turn import Turn
from tercet_server.context.view import Cut, Fragment, Outcome, State, View, mark


def extend(old: View, state: State, turn: Turn) -> Outcome | None:
    """None where the tail does not fit."""
    if (shown := _arrivals(old, state, turn)) is None or not answers_open_calls(old, parts_of(shown)):
        return None  # or a hosted result became an excerpt, so that its call cannot stay as it is
    sections = turn.setup.dynamic_sections
    late = render.late_system(turn, [n for n in sections if old.state.sections.get(mark(n)) != mark(sections[n])])
    shown = with_valid_items(_with_valid_reasoning(shown, turn), old.call_ids)
    shown, open_hosted = settle_hosted(shown, old.state.open_hosted, turn.format.resumes_hosted_calls and not late)
    tail = render.rounds(turn, shown, old.call_ids)
    if tail and state.loaded_tools != old.state.loaded_tools:  # the provider shows them, so only the count changes
        grown = sum(tools.tokens for tools in render.tools(turn, state.loaded_tools)) - old.by_zone["tools"]
        tail.insert(0, Fragment("tools", "tools", (), grown, slot="tools"))

    omitted: list[Cut] = []
    if open_hosted:  # nothing may follow it, so the task's news waits a turn
        state = replace(state, task_version=old.state.task_version)
    else:
        notes, omitted = render.notes(turn, turn.recalled().passages, turn.note_tokens)
        tail = render.before_request(tail, [*_news(old, turn), *notes])
    tail = render.bridged(turn, old.fragments[-1].last_role, [*tail, *late], close=not open_hosted)
    view = old.extended(tail, replace(state, open_hosted=tuple(open_hosted)))
    return Outcome(view, tuple(tail), omitted=tuple(omitted)) if _fits(view, tail, turn) else None


def answers_open_calls(old: View, parts: Iterable[Part]) -> bool:
    """Whether the parts hold the result of each hosted call that the view left open."""
    return {part.call_id for part in parts if part.kind == "hosted_result"}.issuperset(old.state.open_hosted)


def _arrivals(old: View, state: State, turn: Turn) -> list[Round] | None:
    """The new rounds as they would be shown, or None as soon as they are too many."""
    rounds = offload.within_media_limits(group(p for p in turn.new if not p.is_prompt), turn, state.media_from)
    shown: list[Round] = []
    room = turn.trigger - old.tokens
    for rounds_of_turn in turns(rounds):
        shown += (arrived := offload.on_arrival(rounds_of_turn, turn))
        room -= total(arrived, turn.counter, room)
        if room < 0:
            return None
    return shown


def _news(old: View, turn: Turn) -> list[Fragment]:
    brief, seen = turn.brief, old.state.task_version
    if brief and brief.version != seen and (news := [item for item in brief.progress if item.version > seen]):
        return [render.said(turn, "progress", "plan", pin.progress_text(news, update=True), [brief.id])]
    return []


def _fits(view: View, tail: Sequence[Fragment], turn: Turn) -> bool:
    # What a compaction could not shrink does not start another, unless something new has come.
    ceiling = turn.budget.trigger if tail else turn.budget.limit
    within = in_model_tokens(view.tokens, turn.factor) <= ceiling
    return within and turn.format.accepts(view.image_sides, view.size_bytes)


def _with_valid_reasoning(rounds: list[Round], turn: Turn) -> list[Round]:
    """Only a reply that directly follows the last context can have been produced from it."""
    if not turn.format.binds_reasoning:
        return rounds
    first = [without_reasoning(round) if _reasons_after_a_cut(round) else round for round in rounds[:1]]
    return [round for round in (*first, *map(without_reasoning, rounds[1:])) if round.parts]


def _reasons_after_a_cut(round: Round) -> bool:
    return any(part.kind == "reasoning" for part in itertools.dropwhile(lambda part: not part.whole, round.parts))
