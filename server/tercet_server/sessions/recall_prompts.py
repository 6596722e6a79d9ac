"""Decides when a turn has something new to recall notes for: a user's message, a goal, a step or an error."""

import itertools
import re
from collections.abc import Iterable, Sequence

from tercet_server.context.sources import Brief
from tercet_server.context.view import View, fingerprint
from tercet_server.formats.parts import Kind, Part, Role

_REMEMBERED_TOPICS = 32
_ERROR_CHARACTERS = 300
_RESULT_END_CHARACTERS = 2000  # A program that fails says why at the end of its output.
ERROR_LINE = re.compile(
    r"^(?:E +)?(?:[\w.]{0,80}(?:Error|Exception)|(?:\S{1,200} )?(?:error|ERROR|fatal|FATAL|panic)(?:\[\w+\])?): \S.*",
    re.MULTILINE,
)


def newest_request(parts: Sequence[Part]) -> str:
    """The last text that the user wrote, with any of theirs that came directly before it."""
    spoken = (part for part in parts if part.role is not Role.SYSTEM and part.kind is not Kind.MEDIA)
    runs = itertools.groupby(spoken, lambda part: part.role is Role.USER and part.kind is Kind.TEXT)
    return ["", *("\n".join(part.text for part in run) for by_user, run in runs if by_user)][-1]


def last_request(view: View) -> list[int]:
    """The numbers of the messages in the view's last request."""
    requests = (f for f in reversed(view.fragments) if f.is_round and f.first_role is Role.USER)
    return next((sorted({ref.number for ref in request.refs}) for request in requests), [])


def new_topics(new: Sequence[Part], brief: Brief | None, known: Sequence[str]) -> dict[str, str]:
    """The goal, open step and newest error, by fingerprint, unless they are `known`."""
    errors = (_error_in(part) for part in reversed(new) if part.kind in (Kind.RESULT, Kind.LATE))
    error = next(filter(None, errors), "")
    # The same error at another line or address is not new.
    topics = {fingerprint(re.sub(r"\d\w*", "", error)): error}
    if brief:
        topics |= {fingerprint(text): text for text in (brief.open_step, brief.goal)}
    return {mark: text for mark, text in topics.items() if text.strip() and mark not in known}


def remembered(known: Sequence[str], added: Iterable[str]) -> tuple[str, ...]:
    return (*known, *added)[-_REMEMBERED_TOPICS:]


def _error_in(result: Part) -> str:
    end = result.text[-_RESULT_END_CHARACTERS:]
    if lines := ERROR_LINE.findall(end):
        return str(lines[-1][:_ERROR_CHARACTERS])
    return end[-_ERROR_CHARACTERS:] if result.failed else ""
