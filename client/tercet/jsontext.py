"""JSON as it travels and is stored: compact UTF-8 that keeps every value whole."""

import json
from typing import Any


def plain(value: Any) -> Any:
    """The providers' SDKs return pydantic models; this gives the JSON that they were made from."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)
    raise TypeError(f"{type(value).__name__} is not JSON")


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=plain)


def dump(value: Any) -> bytes:
    # A lone surrogate has no UTF-8 form. Its backslash escape is also its JSON escape.
    try:
        return _ENCODER.encode(value).encode("utf-8", "backslashreplace")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def well_formed(value: Any) -> Any:
    """A copy with a question mark for each lone surrogate. The log keeps those, but no provider takes one."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
