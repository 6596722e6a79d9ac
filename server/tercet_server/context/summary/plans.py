"""Finds a plan or to-do list, in the agent's prose or in the arguments of a call."""

import re
from typing import Any

from tercet_server.context.summary.calls import CallKind, kind_of
from tercet_server.context.summary.results import lines_of, parsed_json
from tercet_server.context.summary.text import prose_and_code, sentences, tidy

_CHECKBOX = re.compile(r"\s*+(?:[-*]|\d{1,2}[.)])?\s*+(?:\[[ xX~-]\]|[☐☑☒])\s")
_NUMBERED = re.compile(r"[\s#*]*+(?:\w{3,8} )?\d{1,2}(?:[.):]\**\s|、)")
_BULLET = re.compile(r"\s*[-*•]\s")
_INLINE_STEPS = re.compile(r"\b1[.)] .+?\b2[.)] .+?\b3[.)] ")
# A list is as often a report or a choice, so its introduction has to announce it as a plan.
_NAMES_A_PLAN = re.compile(
    r"(?i)\b(?:plans?|steps|to-?dos?|remaining|approach|pasos|passos|plano|étapes|schritte|piano|план\w*|шаги)\b"
    r"|计划|計画|步骤|手順|接下来|待办|계획"
)
_STATES_AN_INTENT = re.compile(r"(?i)\b(?:next|(?:i|we)(?: will|['’]ll| need to)|let me(?! know))\b")
_PLAN_WORD = re.compile(r"(?i:to_?do|checklist)|(?<![a-z])plan(?![a-z])|Plan(?![a-z])")
_STATUSES = {"pending", "todo", "not_started", "in_progress", "doing", "completed", "done"}
_MOST_LINES = 200


def plan_in_prose(text: str) -> list[str]:
    """The lines of the last plan in the text, with the line that introduces it."""
    lines = [line for run, is_code in prose_and_code(text) if not is_code for line in run.splitlines() if line.strip()]
    plan: list[str] = []
    at = 0
    while at < len(lines):
        end = at
        while end < len(lines) and (_is_item(lines[end]) or (end > at and lines[end][0].isspace())):
            end += 1
        items, introduction = lines[at:end], lines[at - 1 : at] if at else []
        announced = bool(introduction and items) and _announces(introduction[0], bool(_NUMBERED.match(items[0])))
        if sum(bool(_CHECKBOX.match(item)) for item in items) >= 2 or (announced and len(items) >= 2):
            plan = [*introduction, *items]
        elif not items and len(lines[at]) < 1000 and (steps := _INLINE_STEPS.search(lines[at])):
            plan = [lines[at]] if _announces(lines[at][: steps.start()], numbered=True) else plan
        at = max(end, at + 1)
    return [tidy(line) for line in plan[:_MOST_LINES]]


def plan_in_call(name: str, arguments: str) -> list[str]:
    """A list of steps that the tool or its argument names as a plan, or that has statuses and changes nothing else."""
    fields = parsed_json(arguments) if len(arguments) < 50_000 else None
    for key, value in fields.items() if isinstance(fields, dict) else ():
        if isinstance(value, list) and value:
            steps = [_step(item) for item in value[:_MOST_LINES]]
            has_statuses = all(status for _, status in steps) and any(status in _STATUSES for _, status in steps)
            is_for_plans = _PLAN_WORD.search(name) or (has_statuses and kind_of(name, None) is CallKind.READ)
            is_prose = all(text for text, _ in steps) and any(" " in text or not text.isascii() for text, _ in steps)
            if is_prose and (_PLAN_WORD.search(key) or is_for_plans):
                return [f"- [{status}] {text}" if status else f"- {text}" for text, status in steps]
        elif _PLAN_WORD.search(key) and isinstance(value, str) and "\n" in value.strip():
            return lines_of(value)[:_MOST_LINES]
    return []


def _announces(introduction: str, numbered: bool) -> bool:
    last = "".join(sentences(introduction[-400:])[-1:])
    return bool(_NAMES_A_PLAN.search(last) or (numbered and _STATES_AN_INTENT.search(last)))


def _is_item(line: str) -> bool:
    return any(pattern.match(line) for pattern in (_CHECKBOX, _NUMBERED, _BULLET))


def _step(item: Any) -> tuple[str, str]:
    """An item's text and status. Either is empty if it has none."""
    if not isinstance(item, dict):
        return tidy(item) if isinstance(item, str) else "", ""
    status = next((item[key] for key in ("status", "state", "done", "completed") if key in item), "")
    if isinstance(status, bool):
        status = "done" if status else "pending"
    texts = [value for value in item.values() if isinstance(value, str) and value != status]
    text = next((text for text in texts if " " in text), max(texts, key=len, default=""))
    return tidy(text), tidy(str(status)).lower().replace("-", "_").replace(" ", "_")[:40]
