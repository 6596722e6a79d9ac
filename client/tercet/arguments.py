"""Arguments that a caller may give as one value or as several."""

from collections.abc import Iterable, Mapping
from typing import Any

from tercet.errors import InvalidInput


def listed(values: Iterable[Any] | None) -> list[Any]:
    """A lone text is one entry, not a list of its letters."""
    if values is not None and not isinstance(values, Iterable):
        raise InvalidInput(f"Expected a list of texts, not {type(values).__name__}.")
    return [values] if isinstance(values, str) else [] if values is None else list(values)


def listed_json(given: Any) -> list[Any]:
    """One message, reply or tool stands for a list of one."""
    single = isinstance(given, (Mapping, str, bytes)) or hasattr(given, "model_dump") or not isinstance(given, Iterable)
    return [given] if single else list(given)
