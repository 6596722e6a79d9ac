"""Rewords the texts in a message of any format, and leaves its structure as it is."""

from collections.abc import Callable
from typing import Any

from tercet_server.formats.fields import MARK

# These hold ids, media or text that the provider has signed.
_NOT_TEXT = {
    *("role", "type", "name", "status", "id", "call_id", "tool_call_id", "tool_use_id", "file_id", "media_type"),
    *("data", "file_data", "thinking", "signature", "encrypted_content", "encrypted_index", MARK),
}


def reworded(value: Any, reword: Callable[[str, str], str], key: str = "", in_arguments: bool = False) -> Any:
    """A copy in which each text is `reword(key, text)`, where `key` names the field that holds the text."""
    if isinstance(value, str):
        return value if value.startswith("data:") and ";base64," in value[:100] else reword(key, value)
    if isinstance(value, list):
        return [reworded(item, reword, key, in_arguments) for item in value]
    if isinstance(value, dict):
        return {
            name: item
            if name in _NOT_TEXT and not in_arguments
            else reworded(item, reword, name, in_arguments or name == "input")
            for name, item in value.items()
        }
    return value
