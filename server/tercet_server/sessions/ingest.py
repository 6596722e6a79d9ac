"""Checks a batch of new messages, and adds it to a session's log."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from tercet import jsontext
from tercet.errors import Conflict, InvalidInput, NotFound
from tercet_server.common import checks
from tercet_server.formats.base import MARK, MessageFormat, Unwrapped
from tercet_server.sessions.log import StoredMessage, in_session
from tercet_server.sessions.store import Session, SessionWrite
from tercet_server.sessions.tables import entries

MAX_MESSAGES = 100_000
_CATEGORIES = ("system", "plan", "evidence", "history")


@dataclass(frozen=True)
class Batch:
    """The fields are described on `Batch` in the proto."""

    messages_json: str = ""
    expected_version: int | None = None
    writer: str = ""
    rewind_to: int | None = None
    prompt_messages: int | None = None


def check_position(connection: Connection, session: Session, batch: Batch) -> None:
    stale = batch.expected_version not in (None, session.version)
    if stale and not (batch.writer and batch.writer == session.writer):
        raise Conflict(
            f"Another writer has moved the session from version {batch.expected_version} to {session.version}. "
            "Open it again and read its messages before you add to it."
        )
    if batch.rewind_to:
        target = (entries.c.number == batch.rewind_to, entries.c.kind == "message", entries.c.live)
        if not connection.execute(select(entries.c.number).where(in_session(session), *target)).first():
            raise NotFound(f"The log has no message {batch.rewind_to} to rewind to.")


def unwrapped(messages_json: str, provider: MessageFormat) -> list[Unwrapped]:
    elements = checks.parse_json(messages_json or "[]", "`messages`")
    if not isinstance(elements, list) or len(elements) > MAX_MESSAGES:
        raise InvalidInput(f"`messages` must be a list of at most {MAX_MESSAGES:,} messages.")
    found = []
    for i, element in enumerate(elements):
        try:
            if not isinstance(element, dict):
                raise InvalidInput('it must be an object, such as {"role": "user", "content": "..."}')
            found.append(provider.unwrap(element))
            if not all(isinstance(message, dict) for message in found[-1].messages):
                raise InvalidInput("each item of a reply must be an object")
        except InvalidInput as error:
            raise malformed(i, error) from None
    return found


def malformed(position: int, error: InvalidInput) -> InvalidInput:
    return InvalidInput(f"messages[{position}] is not valid: {error}.")


def append_messages(
    change: SessionWrite, batch: Batch, provider: MessageFormat
) -> tuple[list[StoredMessage], list[int]]:
    """The batch's messages, and the number at which each of its elements ends."""
    if batch.rewind_to is not None and batch.rewind_to != change.session.head:
        change.rewound_to = batch.rewind_to
        change.columns.update(head=batch.rewind_to, version=change.entry("rewind", batch.rewind_to, None, {}))
    logged: list[StoredMessage] = []
    numbers = []
    in_prompt = True
    for i, element in enumerate(unwrapped(batch.messages_json, provider)):
        for message in element.messages:
            within = batch.prompt_messages is None or i < batch.prompt_messages
            in_prompt = in_prompt and within and provider.is_system(message)
            try:
                details = _marks(message)
                if in_prompt:
                    details["category"] = "prompt+" if logged else "prompt"
                if message is element.messages[-1]:
                    details |= {key: value for key in ("usage", "cut_off") if (value := getattr(element, key))}
                logged.append(_log(change, message, details))
                logged[-1].parts(provider)
            except InvalidInput as error:
                raise malformed(i, error) from None
        numbers.append(change.current("head"))
    if "version" in change.columns:
        change.columns["writer"] = batch.writer
    return logged, numbers


def _log(change: SessionWrite, message: Any, details: dict[str, Any]) -> StoredMessage:
    body = jsontext.dump(message)
    text_id = change.text(body)
    number = change.entry("message", change.current("head"), text_id, details)
    change.columns.update(head=number, version=number)
    return StoredMessage(number, change.time, text_id, body, details, parsed=message)


def _marks(message: dict[str, Any]) -> dict[str, Any]:
    marks = message.get(MARK, {})
    valid = isinstance(marks, dict) and marks.keys() <= {"category", "pinned"}
    if not valid or marks.get("category", "plan") not in _CATEGORIES or not isinstance(marks.get("pinned", True), bool):
        raise InvalidInput(f"`{MARK}` takes `category` ({', '.join(_CATEGORIES)}) and `pinned` (true or false)")
    return dict(marks)
