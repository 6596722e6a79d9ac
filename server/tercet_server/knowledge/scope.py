"""What a session may see of the notes. Every read that is made for a session takes a `Scope`."""

from collections.abc import Sequence
from dataclasses import dataclass

from tercet_server.access.caller import Caller


@dataclass(frozen=True)
class Scope:
    """The notes in `spaces` that have no subject, and those of `subject`."""

    spaces: Sequence[str]
    subject: str | None = None
    all_subjects: bool = False  # The session also sees every other subject's notes.
    session_id: str | None = None  # What was captured from this session is not recalled into it again.

    def spaces_for(self, caller: Caller) -> list[str]:
        return [name for name in self.spaces if caller.may_use(name)]

    def admits(self, caller: Caller, space: str, subject: str | None) -> bool:
        """Whether a note in this space and with this subject may be shown."""
        in_reach = space in self.spaces and caller.may_use(space)
        return in_reach and (self.all_subjects or subject in (None, self.subject))
