"""One turn: the previous view plus a tail where that fits, and a rewrite where it does not."""

from dataclasses import replace

from tercet_server.context import clear, render
from tercet_server.context.extend import answers_open_calls, extend
from tercet_server.context.material import Material
from tercet_server.context.rewrite import rewrite
from tercet_server.context.turn import Turn
from tercet_server.context.view import Outcome, State, View, mark


def assemble(old: View, turn: Turn) -> Outcome:
    state = _advanced(old.state, turn)
    reason = _reason_to_rewrite(old, state, turn)
    if not reason:
        if outcome := extend(old, state, turn):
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
    signature["task"] = mark(brief and (brief.goal, brief.criteria, brief.constraints))
    signature["sections"] = mark(turn.setup.sections)
    if tuple(prompt) != state.prompt:  # the same prompt sent again is no change
        signature["system"] = mark([part.text for part in turn.read(prompt)])
    if signature.get("setup") != turn.setup.mark or loaded != state.loaded_tools:
        signature["setup"] = turn.setup.mark
        signature["tools"] = mark([tools.bodies for tools in render.tools(turn, loaded)])
    return replace(
        state,
        prompt=tuple(prompt),
        signature=signature,
        sections={mark(name): mark(text) for name, text in turn.setup.dynamic_sections.items()},
        task_version=brief.version if brief else 0,
        loaded_tools=loaded,
        factor=turn.factor,
    )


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
    replied = bool(turn.new) and turn.new[0].role == "assistant"
    if old.state.open_hosted and not (replied and answers_open_calls(old, turn.new)):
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
    size = old.tokens + turn.counter.parts(turn.new, turn.trigger)
    if size > turn.trigger:
        return None
    return max(size, turn.trigger * turn.policy.target) if "summary" in old.by_zone else turn.trigger
