"""What the work has established: decisions, facts and evidence."""

from collections.abc import Sequence
from typing import Any

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet.task_records import Criterion, Decision, Evidence, Fact
from tercet_server.common import checks
from tercet_server.tasks.draft import TaskDraft, check_count, optional_text, required_text
from tercet_server.tasks.items import EventKind


def record_decision(draft: TaskDraft, text: str = "", rejected: Sequence[str] = (), replaces: str = "") -> str:
    check_count(len(rejected), "rejected options")
    optional_text("".join(rejected), "The list of rejected options")
    return draft.add(
        EventKind.DECISION_RECORDED,
        Decision,
        draft.next_id(Decision),
        text=required_text(text, "A decision"),
        reason=draft.reason,
        rejected=[required_text(option, "A rejected option") for option in rejected],
        replaces=draft.get(Decision, replaces).id if replaces else None,
    )


def set_fact(draft: TaskDraft, key: str = "", value: Any = None) -> str:
    checks.name(key, "A fact's key")
    if value is None:
        raise InvalidInput("A fact needs a value: a text, or any JSON but null.")
    if isinstance(value, str):
        value = optional_text(value, "A fact's value")
    else:
        optional_text(jsontext.dump(value).decode(), "A fact's value")
    same = (fact.id for fact in draft.all(Fact) if (fact.key, fact.subject) == (key, draft.subject))
    id = next(same, None) or draft.next_id(Fact)
    return draft.add(EventKind.FACT_SET, Fact, id, key=key, value=value)


def add_evidence(draft: TaskDraft, criterion_id: str = "", text: str = "", ref: str = "") -> str:
    """The ref is checked against the sessions when the draft is stored."""
    draft.get(Criterion, criterion_id)
    if not text.strip() and not ref:
        raise InvalidInput("Evidence needs a text, a ref or both.")
    id, text = draft.next_id(Evidence), optional_text(text, "Evidence")
    return draft.add(EventKind.EVIDENCE_ADDED, Evidence, id, criterion_id=criterion_id, text=text, ref=ref or None)
