"""A task as the context engine takes it."""

from collections.abc import Sequence

from tercet.task_records import Criterion, Evidence, Fact, Item
from tercet_server.context import sources
from tercet_server.context.sources import Brief
from tercet_server.tasks.items import FINISHED, Reader
from tercet_server.tasks.state import Snapshot


def brief_of(lineage: Sequence[Snapshot], held_step: str, reader: Reader) -> Brief:
    """`lineage` is the task and then its ancestors. The same object is returned until one of them changes."""
    state, heads = lineage[0].seen_by(reader), tuple(ancestor.head for ancestor in lineage[1:])
    made_from, known = state.briefs.get((state.reader, held_step), (None, None))
    if known and made_from == heads:
        return known
    steps = state.plan()
    unfinished = [step for step in steps if step.status not in FINISHED]
    open_step = next((step for step in unfinished if step.id == held_step), unfinished[0] if unfinished else None)
    findings: list[Item] = [*state.current_decisions(), *state.all(Fact), *state.all(Evidence)]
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
        tuple(state.records[item.id].progress for item in (*steps, *findings)),
        open_step.text if open_step else "",
        state.goal.summary_instructions,
        state.goal.subject,
    )
    brief = known if known and known == brief else brief
    state.briefs[state.reader, held_step] = heads, brief
    return brief
