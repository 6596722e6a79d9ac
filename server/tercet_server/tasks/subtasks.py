"""A subtask as its parent's context shows it."""

from collections.abc import Sequence

from tercet.task_records import Criterion, Evidence, Fact, Item, StepStatus
from tercet_server.common.delimit import one_line
from tercet_server.context.sources import Progress
from tercet_server.tasks.items import CLOSED, Reader, describe
from tercet_server.tasks.state import Snapshot

_LINE_CHARACTERS = 600
_LINES = 12  # of each kind, the newest


def visible(subtask: Snapshot, reader: Reader) -> Snapshot | None:
    """None if it is about another person. Its items about other people never show, even to the back office."""
    if reader.all_subjects or subtask.goal.subject in (None, reader.subject):
        return subtask.seen_by(Reader(reader.subject))
    return None


def progress_of(subtask: Snapshot) -> Progress:
    """Its state, and once it is over its result and evidence. Its other changes leave the text as it is."""
    if subtask.reader not in subtask.as_subtask:
        subtask.as_subtask[subtask.reader] = _progress(subtask)
    return subtask.as_subtask[subtask.reader]


def _progress(subtask: Snapshot) -> Progress:
    status, closing = subtask.status, subtask.records.get("status")
    over = status.status in CLOSED
    lines = [f"Subtask {subtask.id} ({describe(status)}): {one_line(subtask.goal.text, _LINE_CHARACTERS)}"]
    if closing and closing.reason:
        label = "Result" if over else "Reason"
        lines.append(f"{label}: {one_line(closing.reason, 4 * _LINE_CHARACTERS)}")
    if over:
        lines += _newest([step for step in subtask.plan() if step.result or step.status == StepStatus.FAILED])
        lines += _newest(subtask.current_decisions())
        for kind in (Fact, Criterion, Evidence):
            lines += _newest(subtask.all(kind))
    return Progress(subtask.id, "subtask", "\n".join(lines), status.author, version=0)


def _newest(items: Sequence[Item]) -> list[str]:
    earlier = [f"{len(items) - _LINES:,} earlier items of the next kind are not shown."] if len(items) > _LINES else []
    return [*earlier, *map(_line, items[-_LINES:])]


def _line(item: Item) -> str:
    line = one_line(describe(item), _LINE_CHARACTERS)
    return f"{line} | Ref: {item.ref}" if isinstance(item, Evidence) and item.ref and item.ref not in line else line
