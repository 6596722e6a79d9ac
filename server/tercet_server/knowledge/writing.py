"""Stores drafts as notes: finds repeats, supersedes by key, and embeds only what is new."""

import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import ColumnElement, Connection, func, select

from tercet import jsontext
from tercet.errors import Conflict, InvalidInput
from tercet.notes import Draft, check
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import IdempotencyKey
from tercet_server.knowledge.changes import SpaceWrite
from tercet_server.knowledge.filters import IS_PINNED
from tercet_server.knowledge.passages import NewPassage, prepare
from tercet_server.knowledge.spaces import SpaceRow, ensure_space, find_space
from tercet_server.knowledge.tables import NoteRow, NoteState, notes, passages
from tercet_server.models.embedder import Embedder
from tercet_server.storage import texts
from tercet_server.storage.database import Database
from tercet_server.storage.schema import new_id, recorded_time

MAX_CALL_NOTES, MAX_CALL_BYTES = 1000, 2_000_000
MAX_PINNED_NOTES = 200  # for one subject in one space


def write(
    database: Database,
    embedder: Embedder,
    caller: Caller,
    space: str,
    drafts: Sequence[Draft],
    idempotency: IdempotencyKey,
    replacing: Sequence[str] = (),
) -> tuple[list[str], SpaceRow | None]:
    """Returns the notes' ids, and the space's row if it was written. `replacing` has each draft's older version."""
    if not 0 < len(drafts) <= MAX_CALL_NOTES or sum(map(check, drafts)) > MAX_CALL_BYTES:
        raise InvalidInput(f"A call takes 1 to {MAX_CALL_NOTES:,} notes, with at most {MAX_CALL_BYTES:,} bytes in all.")
    model = embedder.info
    bodies = {texts.digest(body): body for body in map(_body, drafts)}
    with database.read() as connection:
        if (ids := idempotency.first_result(connection)) is not None:
            return ids, None
        if known := find_space(connection, caller.tenant, space):
            known.check_model(model)
        prepared = _stored_passages(connection, known, drafts, bodies) if known else {}
    fresh = {digest: body.decode() for digest, body in bodies.items() if digest not in prepared}
    prepared.update(zip(fresh, prepare(embedder, list(fresh.values()), caller.tenant), strict=True))

    with database.write() as connection:
        change = SpaceWrite(connection, caller.tenant, ensure_space(connection, caller.tenant, space, model).id)
        if (ids := idempotency.first_result(connection)) is not None:
            return ids, None
        change.space.check_model(model)
        change.expire()
        batch = _Batch(change, caller.agent, drafts, bodies, replacing)
        ids = [batch.place(draft, older) for draft, older in itertools.zip_longest(drafts, replacing)]
        batch.store(prepared)
        idempotency.record(connection, change.space_id, ids)
        return ids, change.save()


def new_note(change: SpaceWrite, author: str, draft: Draft) -> tuple[NoteRow, texts.Text]:
    """The rows of a note's first version."""
    id, body, stored_at = new_id("note"), _body(draft), recorded_time()
    text = texts.seal(body)
    note = NoteRow(
        tenant=change.tenant,
        id=id,
        space_id=change.space_id,
        number=change.next_number(),
        lineage=id,
        text_id=text.id,
        digest=texts.digest(body),
        size=len(body),
        key=draft.key,
        source=draft.source,
        metadata_json=jsontext.dump(draft.metadata or {}).decode(),
        subject=draft.subject,
        pinned=draft.pinned,
        expires_at=draft.expires_at,
        time=draft.time or stored_at,
        author=author,
        stored_at=stored_at,
        model=change.space.model,
    )
    return note, text


def _body(draft: Draft) -> bytes:
    return draft.text.encode(errors="replace")


def _same_subjects(drafts: Sequence[Draft]) -> Iterator[ColumnElement[bool]]:
    """Conditions for the notes of these drafts' subjects. Each can use an index, which one joined by OR could not."""
    subjects = {draft.subject for draft in drafts}
    if None in subjects:
        yield notes.c.subject.is_(None)
    if named := subjects - {None}:
        yield notes.c.subject.in_(named)


def _stored_passages(
    connection: Connection, space: SpaceRow, drafts: Sequence[Draft], digests: Collection[str]
) -> dict[str, list[NewPassage]]:
    """The embedded passages of those texts that the space already holds, by digest."""
    holders = select(notes.c.digest, notes.c.id).where(notes.c.digest.in_(list(digests)))
    holders = holders.filter_by(tenant=space.tenant, space_id=space.id, state=NoteState.LIVE, session_id=None)
    one_each = {
        row.digest: row.id for same in _same_subjects(drafts) for row in connection.execute(holders.where(same))
    }
    digest_of, found = {id: digest for digest, id in one_each.items()}, defaultdict(list)
    columns = select(passages.c.note_id, passages.c.number, *passages.c[NewPassage._fields])
    live = (passages.c.tenant == space.tenant, passages.c.note_id.in_(digest_of), passages.c.terms.is_not(None))
    for note_id, _, *passage in sorted(connection.execute(columns.where(*live))) if digest_of else ():
        found[digest_of[note_id]].append(NewPassage(*passage))
    return dict(found)


class _Batch:
    """Places drafts in order, each seeing those before it, and then writes them together."""

    def __init__(
        self,
        change: SpaceWrite,
        agent: str,
        drafts: Sequence[Draft],
        digests: Collection[str],
        replacing: Sequence[str],
    ) -> None:
        self._change, self._agent = change, agent
        self._new: list[tuple[NoteRow, texts.Text]] = []
        self._superseded: list[str] = []
        self._by_id: dict[str, NoteRow] = {}
        # A key and a repeat count only within one subject.
        self._by_key: dict[tuple[str | None, str | None], NoteRow] = {}
        self._by_digest: dict[tuple[str | None, str], list[NoteRow]] = defaultdict(list)
        live = select(notes).where(change.in_space, notes.c.state == NoteState.LIVE)
        queries = [live.where(notes.c.id.in_(replacing))] if replacing else []
        for same in _same_subjects(drafts):
            # A captured note is no original for a repeat, because a rewind would take it away.
            queries.append(live.where(same, notes.c.digest.in_(list(digests)), notes.c.session_id.is_(None)))
            if keys := {draft.key for draft in drafts if draft.key}:
                queries.append(live.where(same, notes.c.key.in_(keys)))
        for query in queries:
            for row in change.connection.execute(query).mappings():
                if row["id"] not in self._by_id:
                    self._track(NoteRow(**row))

    def place(self, draft: Draft, replaces: str | None) -> str:
        if replaces and replaces not in self._by_id:
            raise Conflict("The note was superseded, forgotten or erased meanwhile; read it again.")
        digest = texts.digest(_body(draft))
        older = self._by_id[replaces] if replaces else self._by_key.get((draft.subject, draft.key))
        if older and older.digest == digest and _repeats(draft, older, exactly=replaces is not None):
            return older.id
        if not (draft.key or replaces):
            for note in self._by_digest[draft.subject, digest]:
                if note.state == NoteState.LIVE and _repeats(draft, note, exactly=False):
                    return note.id
        note, text = new_note(self._change, self._agent, draft)
        if older:
            older.state, older.ended_at, older.ended_by = NoteState.SUPERSEDED, note.stored_at, self._agent
            self._superseded.append(older.id)
            note.lineage, note.session_id, note.message = older.lineage, older.session_id, older.message
        self._new.append((note, text))
        self._track(note)
        return note.id

    def store(self, prepared: dict[str, list[NewPassage]]) -> None:
        change = self._change
        if self._superseded:
            change.end(notes.c.id.in_(self._superseded), NoteState.SUPERSEDED, self._agent)
        if not self._new:
            return
        change.add_notes(self._new)
        live = [note for note, _ in self._new if note.state == NoteState.LIVE]
        change.add_passages((note.id, note.subject, prepared[note.digest]) for note in live)
        for subject in {note.subject for note in live if note.pinned}:
            pinned = select(func.count()).where(change.in_space, notes.c.subject == subject, IS_PINNED)
            if change.connection.execute(pinned).scalar_one() > MAX_PINNED_NOTES:
                raise InvalidInput(
                    f"A subject can have at most {MAX_PINNED_NOTES} pinned notes in a space; forget or unpin some."
                )

    def _track(self, note: NoteRow) -> None:
        self._by_id[note.id] = note
        self._by_digest[note.subject, note.digest].append(note)
        if note.key:
            self._by_key[note.subject, note.key] = note


def _repeats(draft: Draft, note: NoteRow, exactly: bool) -> bool:
    """Whether a note of the same text and subject already says all that the draft does."""
    stated = (draft.source, draft.time, draft.metadata or ({} if exactly else None))
    stored = (note.source, note.time, json.loads(note.metadata_json))
    agrees = all(ours is None or ours == theirs for ours, theirs in zip(stated, stored, strict=True))
    same_pin = draft.pinned == note.pinned or (note.pinned and not exactly)
    return agrees and same_pin and draft.expires_at == note.expires_at
