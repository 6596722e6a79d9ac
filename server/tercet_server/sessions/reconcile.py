"""Compares a caller's whole list of messages with the log, to find what is new and what was edited."""

from collections.abc import Sequence
from dataclasses import dataclass

from tercet.errors import InvalidInput, NotFound
from tercet_server.formats import format_for
from tercet_server.formats.base import MessageFormat, Unwrapped
from tercet_server.formats.parts import Category, Json, Kind, Part
from tercet_server.sessions import log
from tercet_server.sessions.log import StoredMessage
from tercet_server.sessions.store import Session
from tercet_server.storage.database import Database


@dataclass(frozen=True)
class KnownHistory:
    """The part of its list that the caller left out. The fields are described on `History` in the proto."""

    after: int = 0
    prompt_numbers: tuple[int, ...] = ()


@dataclass(frozen=True)
class Difference:
    known: list[int]  # for each leading element that the log already has, the number of its last message
    rewind_to: int | None  # None if the list holds all of the log
    known_prompt: Sequence[int]  # the numbers of the system prompt's messages, if the log's prompt still holds
    new_prompt: list[Unwrapped]


def reconcile(
    database: Database,
    session: Session,
    format: MessageFormat,
    history: KnownHistory,
    prompt: list[Unwrapped],
    rest: Sequence[Unwrapped],
) -> Difference:
    """The system prompt is compared apart from the rest, so that a change to it is no edit of all that follows."""
    with database.read() as connection:
        logged = log.live_between(connection, session, history.after + 1, session.length, with_media=True)
    others = [message for message in logged if not message.is_prompt]
    counts = _matching(others, rest, format)
    known = [others[count - 1].number if count else history.after for count in counts]
    rewind_to = None if max(counts, default=0) == len(others) else known[-1] if known else history.after
    kept_until = session.length if rewind_to is None else rewind_to

    logged_prompt = _newest_prompt(logged)
    if history.prompt_numbers and not prompt:
        in_force = tuple(message.number for message in logged_prompt) or history.prompt_numbers
        if in_force == history.prompt_numbers and in_force[-1] <= kept_until:
            return Difference(known, rewind_to, in_force, [])
        return Difference(known, rewind_to, (), _stored_prompt(database, session, history.prompt_numbers))
    given = Unwrapped([message for element in prompt for message in element.messages])
    erased = any(message.details.altered for message in logged_prompt)  # It would pass for any new prompt.
    if logged_prompt and not erased and logged_prompt[-1].number <= kept_until and _same(logged_prompt, given, format):
        return Difference(known, rewind_to, [message.number for message in logged_prompt], [])
    return Difference(known, rewind_to, (), prompt)


def _matching(logged: Sequence[StoredMessage], given: Sequence[Unwrapped], format: MessageFormat) -> list[int]:
    """For each leading element that the log has, the number of logged messages up to its last.

    The caller's list may still have the original of an erased message, which must not be stored again. It cannot be
    compared, so a message of its role passes for it, but only if the list goes on in the same way after it.
    """
    counts, matched, certain = list[int](), 0, 0
    for element in given:
        candidates = logged[matched : matched + len(element.messages)]
        if not _same(candidates, element, format):
            return counts if matched == len(logged) else counts[:certain]
        matched += len(candidates)
        counts.append(matched)
        if not candidates or any(not old.details.altered or _answered_calls(old.parts(format)) for old in candidates):
            certain = len(counts)
    return counts[:certain]


def _same(logged: Sequence[StoredMessage], given: Unwrapped, format: MessageFormat) -> bool:
    pairs = zip(logged, given.messages, strict=False)
    same = (
        _could_be(old, new, format) if old.details.altered else format.same_message(old.json(), new)
        for old, new in pairs
    )
    return len(logged) == len(given.messages) and all(same)


def _could_be(erased: StoredMessage, given: Json, format: MessageFormat) -> bool:
    try:
        old, new = erased.parts(format), format.decode(given)
    except InvalidInput:
        return False  # It is refused when it is stored.
    same_role = [part.role for part in old[:1]] == [part.role for part in new[:1]]
    return same_role and _answered_calls(old) == _answered_calls(new)


def _answered_calls(parts: Sequence[Part]) -> list[str]:
    return [part.call_id for part in parts if part.kind is Kind.RESULT]


def _newest_prompt(logged: Sequence[StoredMessage]) -> list[StoredMessage]:
    prompt: list[StoredMessage] = []
    for message in logged:
        if message.is_prompt:
            prompt = [*prompt, message] if message.details.category is Category.PROMPT_CONTINUED else [message]
    return prompt


def _stored_prompt(database: Database, session: Session, numbers: Sequence[int]) -> list[Unwrapped]:
    """A prompt that the caller left out, for storing again because a rewind or a newer prompt would end it."""
    messages = log.numbered(database, session, numbers, with_media=True)
    if len(messages) < len(numbers) or not all(message.is_prompt for message in messages):
        raise NotFound("`prompt_numbers` must name a system prompt in this session's log.")
    return [Unwrapped([_restated(message, session)]) for message in messages]


def _restated(prompt: StoredMessage, session: Session) -> Json:
    """A fork may have its prompt in another format than its own."""
    if not prompt.details.format:
        return prompt.json()
    return {"role": "system", "content": "\n\n".join(part.text for part in prompt.parts(format_for(session.format)))}
