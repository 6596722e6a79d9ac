"""Stores drafts as notes: finds repeats, supersedes by key, and embeds only what is new."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, select

from tercet import jsontext
from tercet.errors import Conflict, InvalidInput
from tercet.notes import Draft, check
from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import IdempotencyKey
from tercet_server.knowledge import filters
from tercet_server.knowledge.changes import SpaceWrite, check_model, ensure_space, find_space
from tercet_server.knowledge.embedder import Embedder
from tercet_server.knowledge.passages import Prepared, prepare
from tercet_server.knowledge.tables import note_fields, notes, passages
from tercet_server.storage import texts
from tercet_server.storage.database import Database
from tercet_server.storage.schema import new_id, now

MAX_CALL_NOTES, MAX_CALL_BYTES = 1000, 2_000_000

Row = dict[str, Any]


def write(
    database: Database,
    embedder: Embedder,
    caller: Caller,
    space: str,
    drafts: Sequence[Draft],
    idempotency: IdempotencyKey,
    replacing: Sequence[str] = (),
) -> tuple[list[str], Any]:
    """Gives the notes' ids, and the space's row if it was written. `replacing` has each draft's older version."""
    if not 0 < len(drafts) <= MAX_CALL_NOTES or sum(map(check, drafts)) > MAX_CALL_BYTES:
        raise InvalidInput(f"A call takes 1 to {MAX_CALL_NOTES:,} notes, with at most {MAX_CALL_BYTES:,} bytes in all.")
    bodies = [draft.text.encode(errors="replace") for draft in drafts]
    digests = [texts.digest(body) for body in bodies]
    with database.read() as connection:
        if (ids := idempotency.first_result(connection)) is not None:
            return ids, None
        known = find_space(connection, caller.tenant, space)
        prepared = _stored_passages(connection, known, digests, embedder) if known else {}
    fresh = {digest: body.decode() for digest, body in zip(digests, bodies, strict=True) if digest not in prepared}
    prepared.update(zip(fresh, prepare(embedder, list(fresh.values())), strict=True))

    with database.write() as connection:
        change = SpaceWrite(connection, caller.tenant, ensure_space(connection, caller.tenant, space, embedder.card).id)
        if (ids := idempotency.first_result(connection)) is not None:
            return ids, None
        check_model(change.space, embedder.card)
        change.expire()
        batch = _Batch(change, caller.agent, drafts, digests, replacing)
        olders: Sequence[str | None] = replacing or [None] * len(drafts)
        ids = [batch.place(*parts) for parts in zip(drafts, bodies, digests, olders, strict=True)]
        batch.store(prepared, embedder.card.fingerprint)
        idempotency.record(connection, change.space_id, ids)
        return ids, change.save()


def _stored_passages(
    connection: Connection, space: Any, digests: Sequence[str], embedder: Embedder
) -> dict[str, list[Prepared]]:
    """The passages of those texts that the space already holds, by digest."""
    check_model(space, embedder.card)
    holders = select(notes.c.digest, notes.c.id).filter_by(tenant=space.tenant, space_id=space.id, state="live")
    one_each = dict(connection.execute(holders.where(notes.c.digest.in_(digests))).all())
    digest_of, found = {id: digest for digest, id in one_each.items()}, defaultdict(list)
    columns = select(passages.c.note_id, passages.c.number, *passages.c[Prepared._fields])
    live = (passages.c.tenant == space.tenant, passages.c.note_id.in_(digest_of), passages.c.terms.is_not(None))
    for note_id, _, *passage in sorted(connection.execute(columns.where(*live))) if digest_of else ():
        found[digest_of[note_id]].append(Prepared(*passage))
    return dict(found)


class _Batch:
    """Places drafts in order, each seeing those before it, and then writes them together."""

    def __init__(
        self, change: SpaceWrite, agent: str, drafts: Sequence[Draft], digests: Sequence[str], replacing: Sequence[str]
    ) -> None:
        self._change, self._agent, self._now = change, agent, now()
        self._new: list[tuple[Row, texts.Text]] = []
        self._superseded: list[str] = []
        self._by_id: dict[str, Row] = {}
        self._by_key: dict[str, Row] = {}
        self._by_digest: dict[str, list[Row]] = defaultdict(list)
        live = select(notes).where(change.in_space, notes.c.state == "live")
        keys = [draft.key for draft in drafts if draft.key]
        for column, values in ((notes.c.digest, digests), (notes.c.key, keys), (notes.c.id, replacing)):
            for row in change.connection.execute(live.where(column.in_(values))).mappings() if values else ():
                if row["id"] not in self._by_id:
                    self._track(dict(row))

    def place(self, draft: Draft, body: bytes, digest: str, replaces: str | None) -> str:
        if replaces and replaces not in self._by_id:
            raise Conflict("The note was superseded, forgotten or erased meanwhile; read it again.")
        older = self._by_id[replaces] if replaces else self._by_key.get(draft.key or "")
        if older and older["digest"] == digest and _repeats(draft, older, exactly=replaces is not None):
            return str(older["id"])
        if not (draft.key or replaces):
            for row in self._by_digest[digest]:
                if row["state"] == "live" and _repeats(draft, row, exactly=False):
                    return str(row["id"])
        if older:
            older.update(state="superseded", ended_at=self._now, ended_by=self._agent)
            self._superseded.append(older["id"])
        id, text = new_id("note"), texts.seal(body)
        self._change.version += 1
        row = {
            "tenant": self._change.tenant,
            "space_id": self._change.space_id,
            "number": self._change.version,
            "id": id,
            "lineage": older["lineage"] if older else id,
            "text_id": text.id,
            "digest": digest,
            "size": len(body),
            "key": draft.key,
            "source": draft.source,
            "metadata_json": jsontext.dump(draft.metadata or {}).decode(),
            "subject": draft.subject or (older and older["subject"]),
            "expires_at": draft.expires_at,
            "time": draft.time or self._now,
            "author": self._agent,
            "stored_at": self._now,
            "state": "live",
            "ended_at": None,
            "ended_by": None,
        }
        self._new.append((row, text))
        self._track(row)
        return id

    def store(self, prepared: dict[str, list[Prepared]], model: str) -> None:
        change, connection = self._change, self._change.connection
        if self._superseded:
            change.end(notes.c.id.in_(self._superseded), "superseded", self._agent)
        if not self._new:
            return
        connection.execute(notes.insert(), [{**row, "model": model} for row, _ in self._new])
        owned = [{"tenant": change.tenant, "owner": row["id"], **text._asdict()} for row, text in self._new]
        connection.execute(texts.texts.insert(), owned)
        fields = [
            {"tenant": change.tenant, "space_id": change.space_id, "note_id": row["id"], "position": position, **field}
            for row, _ in self._new
            for position, field in enumerate(filters.fields(json.loads(row["metadata_json"])))
        ]
        if fields:
            connection.execute(note_fields.insert(), fields)
        change.add_passages((row["id"], prepared[row["digest"]]) for row, _ in self._new if row["state"] == "live")

    def _track(self, row: Row) -> None:
        self._by_id[row["id"]] = row
        self._by_digest[row["digest"]].append(row)
        if row["key"]:
            self._by_key[row["key"]] = row


def _repeats(draft: Draft, row: Row, exactly: bool) -> bool:
    """Whether a note of the same text already says all that the draft does."""
    stated = (draft.source, draft.subject, draft.time, draft.metadata or ({} if exactly else None))
    stored = (row["source"], row["subject"], row["time"], json.loads(row["metadata_json"]))
    agrees = all(ours is None or ours == theirs for ours, theirs in zip(stated, stored, strict=True))
    return agrees and bool(draft.expires_at == row["expires_at"])
