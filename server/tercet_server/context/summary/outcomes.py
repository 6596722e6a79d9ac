"""Tells how a call went, from its result. Most tools set no error flag, so the text has to say."""

import re
from collections import Counter
from collections.abc import Sequence

from tercet_server.context.summary.calls import CallKind
from tercet_server.context.summary.results import ERROR, Row
from tercet_server.context.summary.state import Call, Status
from tercet_server.context.summary.text import LONGEST_QUOTE, shape_of, start_of
from tercet_server.formats.parts import Part

_SHORT_RESULT = 200  # characters
_EXIT_CODE = re.compile(r"(?i)\b(?:exit(?:ed)?(?: with)?|return)[ _]?(?:code|status)\W{0,3}(\d{1,3})\b")
_STATED_FAILURE = re.compile(r"(?i)\W*(?:\w+\W+){0,2}?(?:\w*(?:error|exception)|traceback|fatal|failed|错误)\b")
_REFUSAL = re.compile(
    r"(?i)(?:\w+ )?(?:denied|violation|invalid|forbidden|unauthorized|unable to|cannot|could not|missing required)\b"
)
_FAILED_CHECKS = re.compile(r"\b[1-9]\d* (?:failed|failing|errors?)\b|^Traceback\b|\berror(?: \w+)?: ")
_FAILED_CASE = re.compile(r"\W*FAIL(?:ED)?\b|\S+ FAILED\b")
_BOILERPLATE = re.compile(
    r"(?i)===.*===|[a-z]+:|\W*(?:\w+ )?time(?:out)?\b[\w ]*: [\d.]+ ?(?:seconds|s|ms)\W*"
    r"|.*\b(?:exit|return) code:? 0\W*"
)
_VERDICT = re.compile(r"(?i)\b(?:pass(?:ed|ing)?|fail(?:ed|ing)?|ok|success(?:ful(?:ly)?)?|errors?)\b")


def status_of(result: Part, rows: Sequence[Row], kind: CallKind) -> Status:
    """A file may be full of the word "error", so what was only read counts as failed only if it is short."""
    if result.failed:
        return Status.FAILED
    if kind is CallKind.READ and len(result.text) > 1000:
        return Status.DONE
    lines = [row.text[:LONGEST_QUOTE] for row in (rows if len(rows) <= 60 else (*rows[:30], *rows[-30:]))]
    failed = any(_STATED_FAILURE.match(line) and ERROR.search(line) for line in lines[:2])
    failed = failed or (len(result.text) < 600 and any(map(_REFUSAL.match, lines[:1])))
    if kind in (CallKind.COMMAND, CallKind.ACTION):
        codes = [code for line in lines for code in _EXIT_CODE.findall(line)]
        failed = failed or codes[-1:] not in ([], ["0"]) or any(map(_FAILED_CHECKS.search, lines))
        failed = failed or any(_FAILED_CASE.match(row.text) for row in rows if "FAIL" in row.text)
    return Status.FAILED if failed else Status.DONE


def is_short(rows: Sequence[Row]) -> bool:
    """A short result is shown whole beside its call."""
    return sum(len(row.text) + 3 for row in rows) <= _SHORT_RESULT + 3


def outcome_of(rows: Sequence[Row], call: Call) -> str:
    """A short result whole. Of a failure the line with its cause, and of a command the line with its verdict."""
    if is_short(rows):
        return " | ".join(row.text for row in rows)
    lines = [row.text for row in rows if len(row.text) <= LONGEST_QUOTE]
    if call.status is Status.FAILED:
        errors = [line for line in lines if ERROR.search(line) and not _EXIT_CODE.search(line)]
        with_cause = [line for line in errors if ": " in line and not line.endswith(":")]
        if with_cause or errors or not any(map(_FAILED_CASE.match, lines)):
            return (with_cause or errors or lines or [start_of(rows[0].text, _SHORT_RESULT)])[-1]
        return ""
    # Where the output also tells of an error, one cheerful line at its end does not speak for all of it.
    if call.kind is not CallKind.COMMAND or any(map(ERROR.search, lines[-30:])):
        return ""
    return next(filter(_VERDICT.search, reversed(lines[-3:])), "")


def without_boilerplate(rows: list[Row], seen: Counter[str]) -> list[Row]:
    """Drops the banners and running times that a tool puts around every result. `seen` counts them."""
    edges = {i: row.text for i, row in enumerate(rows) if not (0 < i < len(rows) - 4 or row.of_record)}
    edges = {i: shape_of(line)[:80] for i, line in edges.items() if _BOILERPLATE.fullmatch(line[:200])}
    kept = [row for i, row in enumerate(rows) if i not in edges or seen[edges[i]] < 2]
    seen.update(dict.fromkeys(edges.values(), 1))
    return kept or rows


def is_unchanged_notice(old_size: int, new_size: int) -> bool:
    """Some tools answer a repeated call with a short notice, which does not replace the content."""
    return new_size < _SHORT_RESULT and old_size > 3 * new_size + 100
