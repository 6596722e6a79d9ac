"""An id starts with the kind of thing that it names, as in `note_4f2a`."""

from enum import StrEnum


class IdKind(StrEnum):
    NOTE = "note"
    TASK = "task"

    def names(self, id: str) -> bool:
        return id.startswith(f"{self}_")
