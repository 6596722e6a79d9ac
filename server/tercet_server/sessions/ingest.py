"""Checks a batch of new messages, and adds it to a session's log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection, select

from tercet.errors import Conflict, InvalidInput, NotFound
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import IdempotencyKey
from tercet_server.common import checks, fast_json
from tercet_server.common.priority import give_way
from tercet_server.formats.base import MessageFormat, Unwrapped
from tercet_server.formats.fields import MARK
from tercet_server.formats.parts import Category, Json
from tercet_server.sessions import capture
from tercet_server.sessions.copies import with_checked_sources
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.log import Details, StoredMessage, in_session
from tercet_server.sessions.media import without_media
from tercet_server.sessions.options import policy_of
from tercet_server.sessions.reconcile import KnownHistory, reconcile
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.redaction import redacted
from tercet_server.sessions.store import Session, SessionWrite
from tercet_server.sessions.tables import EntryKind, entries
from tercet_server.storage.database import Database

MAX_MESSAGES = 100_000
MAX_BLOCKS = 10_000  # in one message
_AFTER_WRITER = "\n"  # In a session's row, it parts the writer's id from its count of abandoned writes.
_BLOCK_LISTS = ("content", "tool_calls", "output", "summary")
_CATEGORIES = (Category.SYSTEM, Category.PLAN, Category.EVIDENCE, Category.HISTORY)


@dataclass(frozen=True)
class Batch:
    """The fields are described on `Batch` in the proto."""

    messages_json: str = ""
    expected_version: int | None = None
    writer: str = ""
    rewind_to: int | None = None
    prompt_messages: int | None = None
    history: KnownHistory | None = None
    abandoned_writes: int = 0


@dataclass(frozen=True)
class Stored:
    """The fields are described on `Stored` in the proto."""

    version: int
    numbers: Sequence[int] = ()
    history_numbers: Sequence[int] = ()
    prompt_numbers: Sequence[int] = ()


@dataclass(frozen=True)
class Appended:
    messages: Sequence[StoredMessage]
    stored: Stored
    format: MessageFormat


@dataclass(frozen=True)
class WriteResult:
    stored: Stored
    context: ContextRecord | None = None


def check_position(connection: Connection, session: Session, batch: Batch) -> None:
    stale = batch.expected_version not in (None, session.version)
    writer, _, abandoned = session.writer.partition(_AFTER_WRITER)
    is_last_writer = bool(batch.writer) and batch.writer == writer
    if _AFTER_WRITER in batch.writer:
        raise InvalidInput("`writer` cannot hold a line break.")
    if is_last_writer and batch.abandoned_writes < int(abandoned or 0):
        raise Conflict("This write was given up on, and a later one by the same writer has been stored.")
    if stale and not is_last_writer:
        raise Conflict(
            f"Another writer has moved the session from version {batch.expected_version} to {session.version}. "
            "Open it again and read its messages before you add to it."
        )
    if batch.history and batch.rewind_to is not None:
        raise InvalidInput("A batch takes either `history` or `rewind_to`, since a history rewinds by itself.")
    if number := batch.history.after if batch.history else batch.rewind_to:
        target = (entries.c.number == number, entries.c.kind == EntryKind.MESSAGE, entries.c.live)
        if not connection.execute(select(entries.c.number).where(in_session(session), *target)).first():
            raise NotFound(f"The log has no message {number} to {'go on from' if batch.history else 'rewind to'}.")


def append_messages(database: Database, write: SessionWrite, batch: Batch, format: MessageFormat) -> Appended:
    """Stages the batch's messages. Of a whole history, it stages those that the log does not have yet."""
    elements = redacted(unwrapped(batch.messages_json, format), policy_of(write.session))
    leading = _prompt_length(elements, format, batch.prompt_messages)
    prompt, rest, rewind_to = elements[:leading], elements[leading:], batch.rewind_to
    known: Sequence[int] = ()
    known_prompt: Sequence[int] = ()
    if batch.history:
        difference = reconcile(database, write.session, format, batch.history, prompt, rest)
        prompt, rest, rewind_to = difference.new_prompt, rest[len(difference.known) :], difference.rewind_to
        known, known_prompt = difference.known, difference.known_prompt
    if rewind_to is not None:
        write.rewind(rewind_to)
    messages: list[StoredMessage] = []
    numbers = []
    for i, element in enumerate([*prompt, *rest]):
        give_way()
        category = None if i >= len(prompt) else Category.PROMPT_CONTINUED if i else Category.PROMPT
        try:
            messages += _staged(database, write, element, category, format)
        except InvalidInput as error:
            raise malformed(i if category else i - len(prompt) + leading + len(known), error) from None
        numbers.append(write.head)
    if batch.abandoned_writes:  # Even a write that adds nothing must keep the abandoned ones out.
        write.writer = f"{batch.writer}{_AFTER_WRITER}{batch.abandoned_writes}"
    elif write.version != write.session.version:
        write.writer = batch.writer
    stored = Stored(write.version, numbers)
    if batch.history:
        in_prompt, others = numbers[: len(prompt)], numbers[len(prompt) :]
        stored = replace(stored, history_numbers=[*known, *others], prompt_numbers=in_prompt or known_prompt)
    return Appended(messages, stored, format)


def commit(
    dependencies: Dependencies,
    caller: Caller,
    write: SessionWrite,
    appended: Appended,
    idempotency: IdempotencyKey,
    context: ContextRecord | None = None,
) -> WriteResult:
    result = {name: value for name, value in vars(appended.stored).items() if value or name == "version"}
    result |= {"context": context.number, "options": idempotency.options} if context else {"context": None}
    capturing = capture.prepare(dependencies, caller, write, appended.messages, appended.format)
    with dependencies.database.write() as connection:
        capturing.store(connection)
        write.commit(connection)
        capturing.queue_for_distiller(connection)
        idempotency.record(connection, write.session.id, result)
    return WriteResult(appended.stored, context)


def unwrapped(messages_json: str, format: MessageFormat) -> list[Unwrapped]:
    elements = checks.parse_json(messages_json or "[]", "`messages`")
    if not isinstance(elements, list) or len(elements) > MAX_MESSAGES:
        raise InvalidInput(f"`messages` must be a list of at most {MAX_MESSAGES:,} messages.")
    found = []
    for i, element in enumerate(elements):
        give_way()
        try:
            found.append(unwrap(element, format))
        except InvalidInput as error:
            raise malformed(i, error) from None
    return found


def unwrap(element: object, format: MessageFormat) -> Unwrapped:
    if not isinstance(element, dict):
        raise InvalidInput('it must be an object, such as {"role": "user", "content": "..."}')
    found = format.unwrap(element)
    if not all(isinstance(message, dict) for message in found.messages):
        raise InvalidInput("each item of a reply must be an object")
    if any(_block_count(message) > MAX_BLOCKS for message in found.messages):
        raise InvalidInput(f"it has more than {MAX_BLOCKS:,} blocks or calls; join its texts, or split the message")
    return found


def malformed(position: int, error: InvalidInput) -> InvalidInput:
    return InvalidInput(f"messages[{position}] is not valid: {error}.")


def _block_count(holder: Json) -> int:
    """With the blocks inside its results."""
    blocks = [block for key in _BLOCK_LISTS if isinstance(listed := holder.get(key), list) for block in listed]
    return len(blocks) + sum(_block_count(block) for block in blocks if isinstance(block, dict))


def _prompt_length(elements: Sequence[Unwrapped], format: MessageFormat, most: int | None) -> int:
    """How many leading elements are the system prompt."""
    candidates = elements if most is None else elements[: max(0, most)]
    others = (i for i, e in enumerate(candidates) if len(e.messages) != 1 or not format.is_system(e.messages[0]))
    return next(others, len(candidates))


def _staged(
    database: Database, write: SessionWrite, element: Unwrapped, category: Category | None, format: MessageFormat
) -> list[StoredMessage]:
    staged = []
    for message in element.messages:
        details = _marks(message)
        if category:
            details = replace(details, category=category)
        if message is element.messages[-1]:
            details = replace(details, usage=element.usage, cut_off=element.cut_off)
            details = replace(details, container=element.container, container_expires=element.container_expires)
        new = StoredMessage(write.length + 1, write.time, "", fast_json.dump(message), details, parsed=message)
        new.parts(format)  # decoding refuses a message that the provider would never take
        new = with_checked_sources(database, write.session.tenant, new, format)
        new.text_id = write.text(new.body)
        if copy := without_media(new, format):
            new.details = replace(new.details, media_bytes=len(new.body) - len(copy))
        number = write.message(new.text_id, new.details.stored(), write.text(copy) if copy else None)
        write.copied(number, new.details.sources)
        staged.append(new)
    return staged


def _marks(message: Json) -> Details:
    marks = message.get(MARK, {})
    valid = isinstance(marks, dict) and marks.keys() <= {"category", "pinned"}
    if not valid or marks.get("category", "plan") not in _CATEGORIES or not isinstance(marks.get("pinned", True), bool):
        raise InvalidInput(f"`{MARK}` takes `category` ({', '.join(_CATEGORIES)}) and `pinned` (true or false)")
    return Details.read(marks)
