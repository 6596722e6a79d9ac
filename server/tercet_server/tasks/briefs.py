"""A task as the context engine takes it."""

import re
from collections.abc import Sequence

from tercet.task_records import Criterion, Evidence, Fact, Item
from tercet_server.context import sources
from tercet_server.context.sources import Brief, Progress
from tercet_server.tasks.items import FINISHED
from tercet_server.tasks.state import State

_WORD = re.compile(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+")  # Chinese has no spaces, so each character is one


def brief_of(lineage: Sequence[State], held_step: str) -> Brief:
    """`lineage` runs from the task up to its root. The same object comes back until something in it changes."""
    state, heads = lineage[0], tuple(ancestor.head for ancestor in lineage[1:])
    made_from, known = state.briefs.get(held_step, (None, None))
    if known and made_from == heads:
        return known
    steps = state.plan()
    unfinished = [step for step in steps if step.status not in FINISHED]
    open_step = next((step for step in unfinished if step.id == held_step), unfinished[0] if unfinished else None)
    findings: list[Item] = [*state.standing_decisions(), *state.all(Fact), *state.all(Evidence)]
    findings.sort(key=lambda item: item.version)
    brief = Brief(
        state.id,
        state.version,
        state.goal.text,
        tuple(sources.Criterion(item.id, item.text, item.status) for item in state.all(Criterion)),
        tuple(
            sources.Constraint(item.id, item.text, item.priority)
            for task in reversed(lineage)
            for item in task.constraints
        ),
        tuple(state.entries[item.id].progress for item in (*steps, *findings)),
        open_step.text if open_step else "",
        state.goal.summary_instructions,
        state.goal.subject,
    )
    brief = known if known and known == brief else brief
    state.briefs[held_step] = heads, brief
    return brief


def search(progress: Sequence[Progress], query: str, limit: int) -> list[Progress]:
    """Lines with the whole phrase, then those with the most of its words if that is half or more; newest first."""
    phrase = query.strip().casefold()[:1000]
    words = set(_WORD.findall(phrase))
    scored = []
    for line in progress if phrase else ():
        text = line.text.casefold()
        score = 2 if phrase in text else len(words.intersection(_WORD.findall(text))) / max(len(words), 1)
        if score >= 0.5:
            scored.append((score, line.version, line))
    return [line for _, _, line in sorted(scored, key=lambda hit: hit[:2], reverse=True)[:limit]]
