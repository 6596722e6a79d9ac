"""Compares a caller's whole list of messages with the log, to find what is new and what was edited."""

from collections.abc import Sequence
from dataclasses import dataclass

from tercet.errors import NotFound
from tercet_server.formats.base import MessageFormat, Unwrapped
from tercet_server.formats.parts import Category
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
        logged = log.live_between(connection, session, history.after + 1, session.length)
    others = [message for message in logged if not message.is_prompt]
    known, matched = list[int](), 0
    for element in rest:
        if not _same(others[matched : matched + len(element.messages)], element, format):
            break
        matched += len(element.messages)
        known.append(others[matched - 1].number if matched else history.after)
    rewind_to = None if matched == len(others) else known[-1] if known else history.after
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


def _same(logged: Sequence[StoredMessage], given: Unwrapped, format: MessageFormat) -> bool:
    pairs = zip(logged, given.messages, strict=False)
    # The caller's list still has the original of an erased message, which must not be stored again.
    same = (old.details.altered or format.same_message(old.json(), new) for old, new in pairs)
    return len(logged) == len(given.messages) and all(same)


def _newest_prompt(logged: Sequence[StoredMessage]) -> list[StoredMessage]:
    prompt: list[StoredMessage] = []
    for message in logged:
        if message.is_prompt:
            prompt = [*prompt, message] if message.details.category is Category.PROMPT_CONTINUED else [message]
    return prompt


def _stored_prompt(database: Database, session: Session, numbers: Sequence[int]) -> list[Unwrapped]:
    """A prompt that the caller left out, for storing again because a rewind or a newer prompt would end it."""
    messages = log.numbered(database, session, numbers)
    if len(messages) < len(numbers) or not all(message.is_prompt for message in messages):
        raise NotFound("`prompt_numbers` must name a system prompt in this session's log.")
    return [Unwrapped([message.json()]) for message in messages]
