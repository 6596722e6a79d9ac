"""Pins the task: its goal, criteria and constraints in the system text, and its progress in a message."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tercet_server.common.delimit import bullet, delimited, one_line
from tercet_server.context.sources import Brief, Criterion, Progress
from tercet_server.context.tokens import TokenCounter
from tercet_server.context.view import Cut
from tercet_server.formats.parts import Stage

_TITLES = {"step": "Plan", "subtask": "Subtasks", "decision": "Decisions", "fact": "Facts", "evidence": "Evidence"}
_LINE_TOKENS = 8  # the bullet and the author
_FRAME_TOKENS = 50


@dataclass(frozen=True)
class Folded:
    """What fits of the parts of a task that may give way."""

    constraints: frozenset[str] = frozenset()  # ids of the medium and low ones kept
    progress: tuple[Progress, ...] = ()
    omitted: tuple[Cut, ...] = ()
    tokens: int = 0


def fold(brief: Brief, tokens: float, counter: TokenCounter) -> Folded:
    """Finished steps and older facts and decisions go first, then open steps, low constraints and medium ones."""
    constraints = [c for priority in ("medium", "low") for c in brief.constraints if c.priority == priority]
    open_steps = [item for item in brief.progress if item.kind == "step" and not item.finished]
    rest = [item for item in brief.progress if item.kind != "step" or item.finished]
    rest = [item for item in rest if item.kind != "subtask"]
    rest.sort(key=lambda item: (item.finished, -item.version))
    kept, omitted, left = set(), [], tokens
    for stage, frame, items in (
        (Stage.OMIT, 10, constraints),
        (Stage.FOLD, _FRAME_TOKENS, [*open_steps, *reversed(brief.subtasks), *rest]),
    ):
        for item in items:
            # Once the room is gone the rest is estimated, so that a long task costs no more than a short one.
            cost = _LINE_TOKENS + (counter.text(item.text) if left > 0 else len(item.text) // 4)
            if cost + frame <= left:
                kept.add(item.id)
                left, frame = left - cost - frame, 0
            else:
                omitted.append(Cut(item.id, stage, cost))
                if stage is Stage.OMIT or cost < tokens / 4:  # one long fact alone does not push out the older ones
                    tokens, left = tokens - left, 0
    progress = tuple(item for item in brief.progress if item.id in kept)
    return Folded(frozenset(c.id for c in constraints if c.id in kept), progress, tuple(omitted), int(tokens - left))


def system_text(brief: Brief | None, prompt: Sequence[str], sections: Mapping[str, str], kept: Collection[str]) -> str:
    """The goal and the high constraints lead, and the criteria close, where a model attends most."""
    middle = [*prompt, *(f"# {name}\n{text}" for name, text in sections.items())]
    if brief is None:
        return "\n\n".join(middle)
    high = [f"- {c.text}" for c in brief.constraints if c.priority == "high"]
    criteria = [f"- [{c.id}, {c.status}] {c.text}" for c in brief.criteria]
    others = [
        f"- [{p}] {c.text}" for p in ("medium", "low") for c in brief.constraints if c.priority == p and c.id in kept
    ]
    blocks = [
        f"# Goal\n{brief.goal}",
        *_titled("Constraints that always hold", high),
        *middle,
        *_titled("Acceptance criteria", criteria),
        *_titled("Other constraints, by priority", others),
    ]
    return "\n\n".join(blocks)


def shown_tasks(brief: Brief, items: Sequence[Progress]) -> list[str]:
    """The ids of the tasks whose text these items show. Erasing any of them erases the message."""
    return [brief.id, *(item.id for item in items if item.kind == "subtask")]


def _titled(title: str, lines: list[str]) -> list[str]:
    return ["\n".join([f"# {title}", *lines])] if lines else []


def progress_text(
    items: Sequence[Progress], folded: int = 0, *, update: bool = False, criteria: Sequence[Criterion] = ()
) -> str:
    lines = ["Changes to the task's record. Each replaces any earlier line on the same item."] if update else []
    if criteria:
        lines += ["Acceptance criteria:", *(bullet(f"[{c.id}, {c.status}] {c.text}") for c in criteria)]
    for kind, title in _TITLES.items():
        same = [bullet(f"{item.text} (by {one_line(item.author, 60)})") for item in items if item.kind == kind]
        lines += [f"{title}:", *same] if same else []
    if folded:
        lines.append(f"{folded:,} older or finished items are folded away. Search the history to find them.")
    return delimited("progress", "\n".join(lines))
