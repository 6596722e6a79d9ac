"""One turn: the previous view plus a tail where that fits, and a rewrite where it does not."""

import hashlib
import itertools
from dataclasses import dataclass, replace

from tercet_server.context import clear, offload, pin, render
from tercet_server.context.budget import in_model_tokens
from tercet_server.context.digest import Digest
from tercet_server.context.material import Material
from tercet_server.context.rewrite import rewrite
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
from tercet_server.context.view import Cut, Fragment, State, View


@dataclass(frozen=True)
class Outcome:
    view: View
    added: tuple[Fragment, ...]
    rewrite: str = ""  # why the previous context was not simply extended
    omitted: tuple[Cut, ...] = ()  # notes that were recalled on this turn but did not fit
    digest: Digest | None = None  # if a compaction changed it


def assemble(old: View, turn: Turn) -> Outcome:
    state = _advanced(old.state, turn)
    reason = _reason_to_rewrite(old, state, turn)
    if not reason:
        if outcome := _extended(old, state, turn):
            return outcome
        reason = "compaction"
    material = Material(old, state, turn)
    view = rewrite(material, None if reason == "compaction" else _size_without_compacting(old, turn))
    return Outcome(view, view.fragments, reason, digest=material.digest if "summary" in view.by_zone else None)


def _advanced(state: State, turn: Turn) -> State:
    prompt = list(state.prompt)
    for origin in dict.fromkeys(part.origin for part in turn.new if part.origin):
        if origin.category.startswith("prompt"):
            prompt = [*prompt, origin.number] if origin.category == "prompt+" else [origin.number]
    loaded = tuple(sorted({*state.loaded_tools, *(name for part in turn.new for name in part.loads)}))
    brief, signature = turn.brief, dict(state.signature)
    signature["model"] = turn.model
    signature["task"] = _mark(brief and (brief.goal, brief.criteria, brief.constraints))
    signature["sections"] = _mark(turn.setup.sections)
    if tuple(prompt) != state.prompt:  # the same prompt sent again is no change
        signature["system"] = _mark([part.text for part in turn.read(prompt)])
    if signature.get("setup") != turn.setup.mark or loaded != state.loaded_tools:
        signature["setup"] = turn.setup.mark
        signature["tools"] = _mark([tools.bodies for tools in render.tools(turn, loaded)])
    return replace(
        state,
        prompt=tuple(prompt),
        signature=signature,
        sections={_mark(name): _mark(text) for name, text in turn.setup.dynamic_sections.items()},
        task_version=brief.version if brief else 0,
        loaded_tools=loaded,
        factor=turn.factor,
    )


def _mark(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=8).hexdigest() if value else ""


def _reason_to_rewrite(old: View, state: State, turn: Turn) -> str:
    if turn.rewound:
        return "rewind"
    if not old.fragments:
        return "start"
    if turn.compact or (turn.policy.compact_when_heavy and _is_heavy(old, turn)):
        return "compaction"
    for name in ("model", "task", "tools", "system", "sections"):
        if state.signature.get(name) != old.state.signature.get(name):
            return "system" if name == "sections" else name
    if old.state.sections.keys() - state.sections.keys():
        return "system"
    if turn.withdrawn:
        return "note"
    # A hosted call left open must be answered by the very next message, and by nothing of Tercet's.
    answered = {part.call_id for part in turn.new if part.kind == "hosted_result"}
    if old.state.open_hosted and not (
        turn.new and turn.new[0].role == "assistant" and answered >= {*old.state.open_hosted}
    ):
        return "repair"
    return ""


def _is_heavy(view: View, turn: Turn) -> bool:
    recent = [
        fragment.tokens if fragment.by_tool else 0 for fragment in view.fragments[-12:] if fragment.kind == "round"
    ]
    # It counts once: on the turn when it stops being one of the last two.
    return any(part.role == "assistant" for part in turn.new) and len(recent) - 2 in clear.heavy(recent, turn.window)


def _size_without_compacting(old: View, turn: Turn) -> float | None:
    """A rewrite for another reason keeps what the context held, unless that is as good as full."""
    size = old.tokens + turn.meter.parts(turn.new, turn.trigger)
    if size > turn.trigger:
        return None
    return max(size, turn.trigger * turn.policy.target) if "summary" in old.by_zone else turn.trigger


def _extended(old: View, state: State, turn: Turn) -> Outcome | None:
    rounds = group(part for part in turn.new if not part.is_prompt)
    rounds = offload.within_media_limits(rounds, turn, state.media_from)
    shown: list[Round] = []
    room = turn.trigger - old.tokens
    for rounds_of_turn in turns(rounds):
        shown += (arrived := offload.on_arrival(rounds_of_turn, turn))
        room -= total(arrived, turn.meter, room)
        if room < 0:
            return None
    if not {part.call_id for part in parts_of(shown) if part.kind == "hosted_result"}.issuperset(old.state.open_hosted):
        return None  # the result became an excerpt, so its call cannot stay as it is
    shown = _with_valid_reasoning(shown, turn)
    changed = [
        name for name, text in turn.setup.dynamic_sections.items() if old.state.sections.get(_mark(name)) != _mark(text)
    ]
    late = render.late_system(turn, changed)
    shown, open_hosted = settle_hosted(
        with_valid_items(shown, old.call_ids), old.state.open_hosted, turn.format.resumes_hosted_calls and not late
    )
    tail = render.rounds(turn, shown, old.call_ids)
    if state.loaded_tools != old.state.loaded_tools:  # the provider shows them itself, so only the count changes
        grown = sum(tools.tokens for tools in render.tools(turn, state.loaded_tools)) - old.by_zone["tools"]
        tail[:0] = [Fragment("tools", "tools", (), grown, slot="tools")] if tail else []

    extras: list[Fragment] = []
    omitted: list[Cut] = []
    if open_hosted:  # nothing may follow it, so the task's news waits a turn
        state = replace(state, task_version=old.state.task_version)
    else:
        brief = turn.brief
        if brief and brief.version != old.state.task_version:
            news = [item for item in brief.progress if item.version > old.state.task_version]
            extras += (
                [render.said(turn, "progress", "plan", pin.progress_text(news, update=True), [brief.id])]
                if news
                else []
            )
        notes, omitted = render.notes(turn, turn.recalled().passages, turn.note_tokens)
        extras += notes
    tail = render.bridged(
        turn, old.fragments[-1].last_role, [*render.before_request(tail, extras), *late], close=not open_hosted
    )
    view = old.extended(tail, replace(state, open_hosted=tuple(open_hosted)))
    # What a compaction could not shrink does not start another, unless something new has come.
    ceiling = turn.budget.trigger if tail else turn.budget.limit
    if in_model_tokens(view.tokens, turn.factor) > ceiling or not turn.format.accepts(
        view.image_sides, view.size_bytes
    ):
        return None
    return Outcome(view, tuple(tail), omitted=tuple(omitted))


def _with_valid_reasoning(rounds: list[Round], turn: Turn) -> list[Round]:
    """Only a reply that directly follows the last context can have been produced from it."""
    if not turn.format.binds_reasoning:
        return rounds
    first = [without_reasoning(round) if _reasons_after_a_cut(round) else round for round in rounds[:1]]
    return [round for round in (*first, *map(without_reasoning, rounds[1:])) if round.parts]


def _reasons_after_a_cut(round: Round) -> bool:
    return any(part.kind == "reasoning" for part in itertools.dropwhile(lambda part: not part.whole, round.parts))
