"""Erases single messages from a session that lives on."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import batched

from sqlalchemy import Connection, and_, select

from tercet import jsontext
from tercet_server.context.compaction.offload import READ_TOOL
from tercet_server.context.view import FragmentKind
from tercet_server.formats import format_for
from tercet_server.formats.base import ERASED, MessageFormat
from tercet_server.formats.parts import Json, Kind, Part, Ref, Role
from tercet_server.sessions import log, records, store
from tercet_server.sessions.log import StoredMessage, in_session
from tercet_server.sessions.sources import without_copies
from tercet_server.sessions.store import Session, SessionWrite, WorkingText
from tercet_server.sessions.tables import EntryKind, entries, history_index
from tercet_server.storage import texts
from tercet_server.storage.queries import walk

_BATCH = 100
_HIT = re.compile(r"^- m(\d{1,15})\b", re.MULTILINE)
_REF_ARGUMENT = re.compile(r'"ref":\s*"\s*(?:ses_\w+:)?m(\d{1,15})\b')


def erase_messages(
    connection: Connection, tenant: str, session_id: str, doomed: Mapping[int, Collection[str]], erasure_id: str
) -> tuple[dict[int, str], int]:
    """`doomed` has each message's number, with the sources whose copies go, or none if all of it goes.

    Returns the id of each erased message's text, by its number, and how many texts of past contexts went with them.
    The caller destroys the messages' texts, once no fork shows them either.
    """
    if (session := store.lock(connection, tenant, session_id)).erasure:
        return {}, 0
    format, write = format_for(session.format), SessionWrite(session)
    whole = {number for number, sources in doomed.items() if not sources}
    doomed = {**doomed, **dict.fromkeys(_results_quoting(connection, session, whole, format), ())}
    erased, summarised = {}, False
    for message in log.scan(connection, session, sorted(doomed), with_media=True):
        stand_in = without_copies(message.json(), doomed[message.number])
        if stand_in == message.json():
            if set(doomed[message.number]) & set(message.details.sources):
                continue  # An earlier erasure has taken this copy.
            stand_in, summarised = _stand_in(message, message.own_format(format)), True
        erased[message.number] = message.text_id
        this = entries.update().where(in_session(session), entries.c.number == message.number)
        copy = select(entries.c.without_media).where(in_session(session), entries.c.number == message.number)
        texts.delete(connection, tenant, [connection.scalar(copy) or ""])
        connection.execute(this.values(stand_in=write.text(jsontext.dump(stand_in)), without_media=None))
    shown = set(_texts_showing(connection, session, erased.keys(), summarised)) if erased else set()
    # A context shares its texts with the messages that it shows, and the other messages stay.
    for column in (entries.c.text_id, entries.c.stand_in):
        shown -= set(connection.scalars(select(column).where(in_session(session), entries.c.kind == EntryKind.MESSAGE)))
    fragments = sum(
        texts.erase(connection, tenant, texts.texts.c.id.in_(ids), erasure_id) for ids in batched(shown, 1000)
    )
    write.working_text(WorkingText.SUMMARY_STATE, None)
    write.working_text(WorkingText.LLM_SUMMARY, None)
    connection.execute(history_index.delete().filter_by(tenant=tenant, session_id=session_id))
    write.erasure(erasure_id)
    write.commit(connection)
    return erased, fragments


def _stand_in(message: StoredMessage, format: MessageFormat) -> Json:
    """A result stays a result, so that its call does not look unanswered."""
    parts = message.parts(format)
    calls = [part.call_id for part in parts if part.kind is Kind.RESULT]
    if results := format.results([Part(Kind.RESULT, Role.TOOL, ERASED, call_id=id) for id in calls]):
        return results[0]
    role = message.json().get("role") or (parts[0].role if parts else Role.USER)
    return {"role": Role.USER if role == Role.TOOL else role, "content": ERASED}


def _results_quoting(connection: Connection, session: Session, numbers: set[int], format: MessageFormat) -> set[int]:
    """The later results in which the model read or found one of these messages, or such a result in turn."""
    quoting: set[int] = set()
    reads: dict[str, int] = {}  # by call id, the message that it asked for
    for message in log.scan(connection, session, range(min(numbers, default=session.length) + 1, session.length + 1)):
        for part in message.parts(format):
            if part.kind is Kind.CALL and part.name.endswith(READ_TOOL) and (ref := _REF_ARGUMENT.search(part.text)):
                reads[part.call_id] = int(ref[1])
            elif part.kind is Kind.RESULT:
                hits = map(int, _HIT.findall(part.text)) if "<tercet-hits" in part.text else ()
                if any(n in numbers or n in quoting for n in (reads.pop(part.call_id, 0), *hits)):
                    quoting.add(message.number)
    return quoting


def _texts_showing(
    connection: Connection, session: Session, numbers: Collection[int], summarised: bool
) -> Iterator[str]:
    """The ids of the texts in past contexts that show one of these messages, or a summary that may."""
    stored = and_(texts.texts.c.tenant == entries.c.tenant, texts.texts.c.id == entries.c.text_id)
    contexts = select(entries.c.number, texts.texts.c.body).join(texts.texts, stored)
    later = (in_session(session), entries.c.kind == EntryKind.CONTEXT, entries.c.number > min(numbers))
    for row in walk(connection, contexts.where(*later), entries.c.number, _BATCH):
        for fragment in records.unpack(row.body)["fragments"]:
            refs = filter(None, map(Ref.parse, fragment.get("sources", ())))
            if (summarised and fragment["kind"] == FragmentKind.SUMMARY) or any(ref.number in numbers for ref in refs):
                yield from fragment["texts"]
