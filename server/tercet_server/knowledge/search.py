"""Recall: gathers candidates by vector and by keyword, has them ranked, and reads the best from SQL."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import LargeBinary, bindparam, func, select

from tercet.notes import NoteHit
from tercet_server.context.sources import Passage
from tercet_server.knowledge.candidates import CandidateSearch
from tercet_server.knowledge.changes import SpaceWrite, check_model, is_due
from tercet_server.knowledge.embedder import Embedder
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.knowledge.index import Indexes
from tercet_server.knowledge.queries import Query
from tercet_server.knowledge.ranking import Match, rank
from tercet_server.knowledge.tables import notes, passages, spaces
from tercet_server.knowledge.vectors import VectorIndex
from tercet_server.storage.database import Database
from tercet_server.storage.texts import texts

_SPACES = select(spaces).where(
    spaces.c.tenant == bindparam("tenant"), spaces.c.name.in_(bindparam("names", expanding=True))
)
_OF_NOTE = (notes.c.tenant == passages.c.tenant) & (notes.c.id == passages.c.note_id)
_TEXT = func.substr(texts.c.body, passages.c.start + 1, passages.c.length, type_=LargeBinary).label("text")
_HITS = (
    select(passages.c.number, _TEXT, texts.c.salt, *notes.c["key", "source", "metadata_json", "author", "time"])
    .select_from(passages)
    .join(notes, _OF_NOTE)
    .join(texts, (texts.c.tenant == notes.c.tenant) & (texts.c.id == notes.c.text_id))
    .where(passages.c.tenant == bindparam("tenant"), passages.c.space_id == bindparam("space_id"))
    .where(passages.c.number.in_(bindparam("numbers", expanding=True)), passages.c.change == passages.c.number)
)


class Search:
    def __init__(self, database: Database, embedder: Embedder, indexes: Indexes, vectors: VectorIndex) -> None:
        self._database, self._embedder, self._indexes, self._vectors = database, embedder, indexes, vectors

    def spaces(self, tenant: str, names: Sequence[str]) -> list[Any]:
        """The rows of those that hold anything, after ending the notes that have expired."""
        with self._database.read() as connection:
            rows: list[Any] = list(connection.execute(_SPACES, {"tenant": tenant, "names": names}).all())
        for position, space in enumerate(rows):
            check_model(space, self._embedder.card)
            if is_due(space):
                with self._database.write() as connection:
                    change = SpaceWrite(connection, tenant, space.id)
                    change.expire()
                    rows[position] = change.save()
        return [space for space in rows if space.size]

    def begin(self, spaces: Sequence[Any], query: Query, limit: int, where: NoteFilter | None) -> list[CandidateSearch]:
        among = [self._passing(space, where) if where else None for space in spaces]
        return [
            CandidateSearch(self._vectors, space, self._indexes.of(space), query, limit, passing)
            for space, passing in zip(spaces, among, strict=True)
        ]

    def finish(self, begun: Sequence[CandidateSearch]) -> tuple[list[Match], bool]:
        """At least the best `limit` notes, best first, and whether Chroma was missed."""
        candidates = [found for gathering in begun for found in gathering.finish(self._embedder.card.unrelated)]
        return rank(candidates), any(gathering.missed_chroma for gathering in begun)

    def hits(self, matches: Sequence[Match]) -> list[NoteHit]:
        hits = []
        for (score, relevance, note_id, space, _), text, row in self._read(matches):
            about = (row.key, row.source, json.loads(row.metadata_json), row.author, row.time)
            hits.append(NoteHit(note_id, space.name, text, score, relevance, *about))
        return hits

    def passages(self, matches: Sequence[Match]) -> list[Passage]:
        return [
            Passage(match.note_id, text, row.source or row.author, row.time, row.salt)
            for match, text, row in self._read(matches)
        ]

    def _read(self, matches: Sequence[Match]) -> list[tuple[Match, str, Any]]:
        """Each match with its text and row, unless it has ended since it was ranked."""
        rows: dict[tuple[str, int], Any] = {}
        for space in {match.space.id: match.space for match in matches}.values():
            numbers = [match.number for match in matches if match.space is space]
            with self._database.read() as connection:
                found = connection.execute(
                    _HITS, {"tenant": space.tenant, "space_id": space.id, "numbers": numbers}
                ).all()
            rows |= {(space.id, row.number): row for row in found}
        return [(m, bytes(row.text).decode(), row) for m in matches if (row := rows.get((m.space.id, m.number)))]

    def _passing(self, space: Any, where: NoteFilter) -> set[int]:
        passing = select(notes.c.id).where(*where.conditions(space.tenant, space.id))
        live = select(passages.c.number).filter_by(tenant=space.tenant, change=passages.c.number)
        with self._database.read() as connection:
            return set(connection.scalars(live.where(passages.c.note_id.in_(passing))))
