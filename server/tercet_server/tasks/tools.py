"""Ready-made tools for the task. None reaches the goal, the criteria's wording or the constraints.

A call that repeats an earlier one adds nothing, whether the model or a retry repeated it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jsonschema import Draft202012Validator

from tercet import jsontext
from tercet.errors import InvalidInput
from tercet.task_records import CRITERION_STATUSES, STEP_STATUSES, Criterion, Evidence, Fact, Step
from tercet_server.common import checks
from tercet_server.tasks import findings, plan, refs, terms
from tercet_server.tasks.draft import TaskDraft, check_count
from tercet_server.tasks.items import FINISHED, Reader

TOOLS: list[dict[str, Any]] = []  # as MCP writes them: name (tercet_...), description, inputSchema

Tool = Callable[..., str]
_BY_NAME: dict[str, tuple[Tool, dict[str, Any]]] = {}


def _tool(required: Sequence[str], **properties: dict[str, Any]) -> Callable[[Tool], Tool]:
    """Offers a function under its name, with its docstring as the description."""

    def offer(function: Tool) -> Tool:
        name = f"tercet_{function.__name__}"
        schema = {"type": "object", "properties": properties, "required": [*required], "additionalProperties": False}
        TOOLS.append({"name": name, "description": function.__doc__, "inputSchema": schema})
        _BY_NAME[name] = function, schema
        return function

    return offer


def _text(description: str = "") -> dict[str, Any]:
    return {"type": "string", "description": description} if description else {"type": "string"}


_TEXTS = {"type": "array", "items": _text()}


@_tool(["steps"], steps=_TEXTS, before=_text("Id of the step that they go before"))
def add_steps(draft: TaskDraft, steps: Sequence[str], before: str = "") -> str:
    """Add steps to the task's shared plan."""
    if not steps:
        raise InvalidInput("`steps` is empty; give the text of each step.")
    waiting = {step.text: step.id for step in draft.all(Step) if step.status not in FINISHED}
    return f"In the plan as {', '.join(waiting.get(text) or plan.add_step(draft, text, before) for text in steps)}."


@_tool(
    ["step"],
    step=_text("Id, such as s1"),
    status={"type": "string", "enum": [*STEP_STATUSES]},
    result=_text("What came of it"),
    text=_text("New wording"),
)
def update_step(draft: TaskDraft, step: str, **changes: str) -> str:
    """Update a step of the plan. Set it active to claim it before you start, and done when you finish."""
    if draft.subject and draft.get(Step, step).subject != draft.subject:
        # Other people's sessions are shown this step, so no words from this session may go into it.
        if "text" in changes:
            raise InvalidInput(f"Step {step} is shared with other people, so its wording stays; add a step instead.")
        if result := changes.pop("result", ""):
            set_fact(draft, f"result of {step}", result)
            if not changes:
                return "Recorded."
    updated = draft.get(Step, plan.update_step(draft, step, **changes))
    return f"Step {updated.id} is {updated.status}."


@_tool(
    ["decision", "reason"],
    decision=_text(),
    reason=_text(),
    rejected={**_TEXTS, "description": "Options ruled out"},
    replaces=_text("Id of a decision that no longer holds"),
)
def record_decision(draft: TaskDraft, decision: str, rejected: Sequence[str] = (), replaces: str = "") -> str:
    """Record a confirmed decision for every agent on the task."""
    same = [
        known.id
        for known in draft.current_decisions()
        if (known.text, known.reason, known.rejected, known.replaces or "")
        == (decision, draft.reason, [*rejected], replaces)
    ]
    return f"Recorded as {same[0] if same else findings.record_decision(draft, decision, rejected, replaces)}."


@_tool(["key", "value"], key=_text(), value=_text())
def set_fact(draft: TaskDraft, key: str, value: str) -> str:
    """Record a fact for every agent on the task. A new value supersedes the key's old one."""
    if not any((fact.key, fact.value, fact.subject) == (key, value, draft.subject) for fact in draft.all(Fact)):
        findings.set_fact(draft, key, value)
    return "Recorded."


@_tool(
    ["criterion"],
    criterion=_text("Id, such as c1"),
    text=_text("What was observed"),
    ref=_text("A message that shows it, such as m12"),
    status={"type": "string", "enum": [*CRITERION_STATUSES]},
)
def record_evidence(draft: TaskDraft, criterion: str, text: str = "", ref: str = "", status: str = "") -> str:
    """Record evidence for an acceptance criterion, as a text or a ref, and optionally mark it met or failed."""
    given = {(known.criterion_id, known.text, known.ref or "") for known in draft.all(Evidence)}
    if (text or ref or not status) and (criterion, text, ref) not in given:
        findings.add_evidence(draft, criterion, text, ref)
    if status not in ("", draft.get(Criterion, criterion).status):
        terms.mark_criterion(draft, criterion, status)
    return f"Recorded. Criterion {criterion} is {draft.get(Criterion, criterion).status}."


def prepare(
    name: str, arguments: Mapping[str, Any], session_id: str, reader: Reader
) -> tuple[Callable[[TaskDraft], list[str]], str]:
    """Checks a model's call, and gives the edit that answers it and its reason."""
    function, schema = _BY_NAME[checks.one_of(name, _BY_NAME, "A task tool's name")]
    required, properties = schema["required"], schema["properties"]
    # Models often fill an optional argument with null or "", and give a number where a text is asked for.
    given = {key: value for key, value in arguments.items() if key in required or value not in (None, "")}
    if not isinstance(given.get("value"), str | None):
        given["value"] = jsontext.dump(given["value"]).decode()
    check_count(sum(len(value) for value in given.values() if isinstance(value, list)), "entries")
    if error := next(Draft202012Validator(schema).iter_errors(given), None):
        if error.path:
            raise InvalidInput(f"`{error.path[0]}` must match {jsontext.dump(properties[error.path[0]]).decode()}.")
        raise InvalidInput(f"{name} takes only {', '.join(properties)}, and needs {', '.join(required)}.")
    if "ref" in given:
        given["ref"] = refs.qualify(given["ref"], session_id)
    reason = given.pop("reason", f"Tool call in session {session_id}" if session_id else "Tool call")

    def edit(draft: TaskDraft) -> list[str]:
        draft.reader = reader
        return [function(draft, **given)]

    return edit, reason
