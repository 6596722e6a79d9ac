"""The sources of text that Tercet's own tools return.

A tool's answer reaches the log as a message of the caller's, perhaps by way of a framework. So the answer itself names
the notes, task or other session's message that it copies, in its tags, and the names are read back when it is stored.
"""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tercet_server.formats.message_texts import reworded
from tercet_server.formats.parts import Json

TAG = b"<tercet-"
WITHDRAWN = "[This result held text that has since been forgotten or erased.]"

_NAMING = re.compile(r'<tercet-[a-z-]+ (?:[^<>]{0,500}? )?refs?=\\*"([\w:. ]+)', re.ASCII)
_SOURCE = re.compile(r"((?:note|task)_[a-z0-9]{13})|(ses_[a-z0-9]{13}):m(\d{1,15})(?:\.\d+)?")


class Source(NamedTuple):
    """A note or task by its id, or a message by its session's id and its number."""

    id: str
    message: int = 0

    def __str__(self) -> str:
        return f"{self.id}:m{self.message}" if self.message else self.id

    @classmethod
    def parse(cls, text: str) -> Source | None:
        match = _SOURCE.fullmatch(text)
        return cls(match[1] or match[2], int(match[3] or 0)) if match else None


def sources_in(text: str) -> list[str]:
    named = (Source.parse(name) for names in _NAMING.findall(text) for name in names.split())
    return list(dict.fromkeys(str(source) for source in named if source))


def with_sources(answer: str, sources: Iterable[str]) -> str:
    """The answer, with a last line for those of its sources that its tags do not name yet."""
    named = sources_in(answer)
    missing = [source for source in dict.fromkeys(sources) if source not in named]
    return f'{answer}\n<tercet-sources refs="{" ".join(missing)}"/>' if missing else answer


def without_copies(message: Json, sources: Collection[str]) -> Json:
    """The message with a notice in place of each text that names one of these sources."""
    blanked: Json = reworded(message, lambda _, text: WITHDRAWN if set(sources_in(text)) & set(sources) else text)
    return blanked
