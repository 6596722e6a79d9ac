"""What the admin calls return."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Token:
    """A token, without its secret."""

    id: str
    tenant: str
    agent: str
    role: str
    operator: bool
    spaces: list[str] | None  # None grants every space in the tenant
    created: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    state: str  # live, expired or revoked


@dataclass(frozen=True)
class Erasure:
    """The record of an erasure, with how much it destroyed."""

    id: str  # empty for a dry run, and where nothing matched
    kind: str  # note, session, message, task, space, subject, tenant or retention
    target: str | None  # the id of the note, session, task or space; a subject's name is not kept
    author: str
    time: datetime
    sessions: int = 0
    tasks: int = 0
    notes: int = 0  # each version counts
    fragments: int = 0  # texts in the contexts of sessions that live on, which showed an erased task or note
    tokens: int = 0  # revoked, or left without the grant of a space that was named after the person
    messages: int = 0  # in sessions that live on
    task_items: int = 0  # a person's, in tasks that live on
