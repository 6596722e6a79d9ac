"""Retention rules: for how many days sessions, tasks and notes are kept, and the notes of a named space."""

import math
from collections.abc import Mapping
from typing import Any

from tercet.errors import InvalidInput
from tercet_server.common import checks

SPACE_RULE = "notes:"  # followed by the space's name
_KINDS = ("sessions", "tasks", "notes")
_MAX_DAYS = 36_500


def checked_rules(rules: Mapping[str, Any]) -> dict[str, float]:
    """The days for each rule. "never" gives infinity."""
    for name in rules:
        if name.startswith(SPACE_RULE):
            checks.name(name.removeprefix(SPACE_RULE), "The space in a retention rule")
        elif name not in _KINDS:
            raise InvalidInput(
                f"A retention rule is for 'sessions', 'tasks' or 'notes', or 'notes:SPACE'; got {name[:60]!r}."
            )
    return {name: _days(days) for name, days in rules.items()}


def _days(given: Any) -> float:
    try:
        days = math.inf if str(given).lower() == "never" else float(given)
    except ValueError:
        days = 0
    if not (0 < days <= _MAX_DAYS or days == math.inf):
        raise InvalidInput(f"A retention rule takes days, greater than 0 and at most {_MAX_DAYS:,}, or 'never'.")
    return days
