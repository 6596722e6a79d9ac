"""Chooses what later sessions may recall of a session's new messages, and stores it with them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from tercet_server.access.caller import Caller
from tercet_server.common.delimit import one_line
from tercet_server.common.masking import masked
from tercet_server.formats.base import MessageFormat
from tercet_server.formats.parts import Category, Kind, Part, Role
from tercet_server.knowledge.capture import Capture, CapturedMessage, forget_captured, newest_captured
from tercet_server.sessions import derived, distilling
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.log import StoredMessage
from tercet_server.sessions.recall_prompts import ERROR_LINE
from tercet_server.sessions.sources import Source
from tercet_server.sessions.store import SessionWrite

_MAX_CHARACTERS = 20_000  # of one message
_FAILURE_LINES, _LINE_CHARACTERS = 4, 300
_FAILURES_NAMED, _LOOK_BACK = 3, 100
_FAILED_TOOL = "failed tool"  # the speaker of a captured failure

# A caller may hand back text that Tercet or its own program wrote, inside a user's message.
_INJECTED = re.compile(r"<(tercet-[a-z-]+|system-reminder)\b.*?(?:</\1>|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Capturing:
    """What one write changes in the session's capture space."""

    caller: Caller
    write: SessionWrite
    capture: Capture | None = None
    messages: Sequence[CapturedMessage] = ()
    quoted: dict[int, list[int]] = field(default_factory=dict)  # by a reply's number, the failures that its note names
    distil: bool = False

    def store(self, connection: Connection) -> None:
        """Call it before the session's row is locked."""
        session, rewound_to = self.write.session, self.write.rewound_to
        if session.capture and rewound_to is not None:
            facts = derived.notes_from(session.tenant, session.id, rewound_to)
            forget_captured(connection, self.caller, session.id, rewound_to, facts)
        if self.capture is None:
            return
        notes = zip(self.messages, self.capture.store(connection), strict=True)
        links = [(Source(session.id, n), Source(id)) for said, id in notes for n in self.quoted.get(said.number, ())]
        derived.record(connection, session.tenant, links)

    def queue_for_distiller(self, connection: Connection) -> None:
        """Call it once the session's row is locked, which the distiller also locks to leave the queue."""
        if self.distil:
            distilling.enqueue(connection, self.write.session)


def prepare(
    dependencies: Dependencies,
    caller: Caller,
    write: SessionWrite,
    messages: Sequence[StoredMessage],
    format: MessageFormat,
) -> Capturing:
    session = write.session
    if not session.capture:
        return Capturing(caller, write)
    # A tool may return anyone's data, so its failures are captured only for a team, which has no subject.
    said = [captured for m in messages if (captured := _captured(m, m.parts(format), not session.subject))]
    if not said:
        return Capturing(caller, write)
    quoted: dict[int, list[int]] = {}
    if not session.subject and (closing := _closing_replies(messages, format)):
        with dependencies.database.read() as connection:
            upto = session.length if write.rewound_to is None else write.rewound_to
            earlier = newest_captured(connection, session.tenant, session.id, upto, _LOOK_BACK)
        said, quoted = _with_failures(earlier, said, closing)
    capture = dependencies.knowledge.prepare_capture(caller, session.capture, session.subject, session.id, said)
    return Capturing(caller, write, capture, said, quoted, bool(session.subject and dependencies.settings.summariser))


def spoken_text(message: StoredMessage, parts: Sequence[Part]) -> str:
    """What the user or the agent said in this message, with its secrets masked."""
    if message.is_prompt or message.details.category is Category.SYSTEM:
        return ""
    spoken = (part.text for part in parts if part.kind is Kind.TEXT and part.role in (Role.USER, Role.ASSISTANT))
    return masked(_INJECTED.sub("", "\n".join(spoken))).strip()[:_MAX_CHARACTERS]


def _captured(message: StoredMessage, parts: Sequence[Part], with_failures: bool) -> CapturedMessage | None:
    if text := spoken_text(message, parts):
        first = next(part for part in parts if part.kind is Kind.TEXT)
        speaker = one_line(first.origin.speaker, 60) if first.origin else ""
        return CapturedMessage(message.number, speaker or first.role.value, text, message.time)
    lines = [line for part in parts if with_failures for line in _failure_lines(part)][-_FAILURE_LINES:]
    return CapturedMessage(message.number, _FAILED_TOOL, "\n".join(lines), message.time) if lines else None


def _failure_lines(part: Part) -> list[str]:
    if part.kind is not Kind.RESULT or part.sources:
        return []
    end = masked(part.text)[-_MAX_CHARACTERS:]
    lines = ERROR_LINE.findall(end) or (end.splitlines() if part.failed else [])
    return [one_line(line, _LINE_CHARACTERS) for line in dict.fromkeys(lines) if line.strip()]


def _closing_replies(messages: Sequence[StoredMessage], format: MessageFormat) -> set[int]:
    """The numbers of the replies that call no tool. In some formats a reply's calls are messages of their own."""
    closing, calls_follow = set(), False
    for message in reversed(messages):
        parts = message.parts(format)
        is_reply = any(part.role is Role.ASSISTANT for part in parts)
        calls_follow = is_reply and (calls_follow or any(part.kind is Kind.CALL for part in parts))
        if is_reply and not calls_follow:
            closing.add(message.number)
    return closing


def _with_failures(
    earlier: Sequence[CapturedMessage], said: Sequence[CapturedMessage], closing: set[int]
) -> tuple[list[CapturedMessage], dict[int, list[int]]]:
    """A closing reply tells the fix but seldom the error, so its note also names the failures since the request."""
    failures: dict[str, int] = {}
    messages, quoted = [], {}
    for message in [*earlier, *said]:
        if message.speaker == _FAILED_TOOL:
            failures[message.text.splitlines()[-1]] = message.number
        elif message.speaker == Role.USER:
            failures = {}
        elif message.number in closing and failures:
            named = list(failures.items())[-_FAILURES_NAMED:]
            heading = "".join(f"After this failure: {line}\n" for line, _ in named)
            message = CapturedMessage(message.number, message.speaker, heading + message.text, message.time)
            quoted[message.number] = [number for _, number in named]
        messages.append(message)
    return messages[len(earlier) :], quoted
