"""Recall: selects what to search, gathers and ranks candidates, and reads the best from SQL."""

import json
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from tercet_server.knowledge import keywords
from tercet_server.knowledge.candidates import CandidateSearch, Selection
from tercet_server.knowledge.changes import SpaceWrite
from tercet_server.knowledge.dates import period_in
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.knowledge.index import IndexCache, PassageIndex
from tercet_server.knowledge.passages import PERSONAL, SHARED, TEXT, WITH_TEXT, Partition
from tercet_server.knowledge.queries import Query
from tercet_server.knowledge.ranking import Match, measure, rank
from tercet_server.knowledge.scope import Scope
from tercet_server.knowledge.spaces import SpaceRow, find_spaces
from tercet_server.knowledge.tables import notes, passages
from tercet_server.knowledge.vectors import VectorSearch
from tercet_server.models.embedder import Embedder
from tercet_server.models.reranker import Reranker
from tercet_server.storage.database import Database
from tercet_server.storage.schema import now
from tercet_server.storage.texts import texts

_RERANKED, _RERANKER_WEIGHT = 20, 0.05


class StoredPassage(NamedTuple):
    """A passage's text, with its note's fields."""

    text: str
    salt: bytes
    id: str
    key: str | None
    source: str | None
    metadata_json: str
    author: str
    time: datetime
    subject: str | None
    pinned: bool
    session_id: str | None
    message: int | None

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(self.metadata_json))


NOTE_COLUMNS = (texts.c.salt, *notes.c[StoredPassage._fields[2:]])
_PASSAGES = (
    select(passages.c.number, TEXT, *NOTE_COLUMNS)
    .select_from(WITH_TEXT)
    .where(passages.c.tenant == bindparam("tenant"), passages.c.space_id == bindparam("space_id"))
    .where(passages.c.number.in_(bindparam("numbers", expanding=True)), passages.c.terms.is_not(None))
)


class Search:
    def __init__(
        self,
        database: Database,
        embedder: Embedder,
        indexes: IndexCache,
        vectors: VectorSearch,
        reranker: Reranker | None,
    ) -> None:
        self._reranker = reranker
        self._database, self._embedder, self._indexes, self._vectors = database, embedder, indexes, vectors

    def spaces(self, tenant: str, names: Sequence[str]) -> list[SpaceRow]:
        """The rows of those that exist, after ending the notes that have expired."""
        with self._database.read() as connection:
            rows = find_spaces(connection, tenant, names)
        for position, space in enumerate(rows):
            if space.has_expired_notes:
                with self._database.write() as connection:
                    change = SpaceWrite(connection, tenant, space.id)
                    change.expire()
                    rows[position] = change.save()
        return rows

    def selections(self, spaces: Sequence[SpaceRow], scope: Scope, where: NoteFilter) -> list[Selection]:
        """For each space that has any, the passages that the scope admits and the filter matches."""
        return [selection for space in spaces if (selection := self._select(space, scope, where)).indexes]

    def find(self, selections: Sequence[Selection], query: Query, limit: int) -> tuple[list[Match], bool]:
        """At least the best `limit` notes, best first, and whether any vectors could not be searched."""
        # A date in the query can only tell notes apart if they have different dates.
        dates_differ = len({day for s in selections for index in s.indexes for day in list(index.days)[:2]}) > 1
        period = period_in(query.dated_text, now()) if dates_differ else None
        measured, degraded = [], query.vectors is None
        for selection in selections:
            scores = [keywords.score([index.keywords for index in selection.indexes], terms) for terms in query.terms]
            search = CandidateSearch(self._vectors, query.vectors, scores, limit)
            if candidates := search.gather(selection, period):
                measured.append(measure(selection.space, candidates, query, scores))
            degraded |= search.missed_chroma
        matches = rank(measured, query, period)
        return self._reranked(self._reranker, query, matches) if self._reranker else matches, degraded

    def _select(self, space: SpaceRow, scope: Scope, where: NoteFilter) -> Selection:
        space.check_model(self._embedder.info)
        partitions = [SHARED]
        if scope.all_subjects:
            partitions = [SHARED, PERSONAL] if where.subject is None else [Partition(where.subject)]
        elif scope.subject is not None:
            partitions = [SHARED, Partition(scope.subject)]
        indexes = self._indexes_of(space, partitions)
        own = {n for index in indexes for n in index.captured_from(scope.subject, scope.session_id)}
        by_partition_alone = scope.all_subjects and where == NoteFilter(subject=where.subject)
        return Selection(space, indexes, self._passing(space, where) if where and not by_partition_alone else None, own)

    def _read(self, wanted: Collection[tuple[SpaceRow, int]]) -> dict[tuple[str, int], StoredPassage]:
        """Reads passages by their space's id and their number. One that has ended since it was ranked is missing."""
        found = {}
        for space in {space.id: space for space, _ in wanted}.values():
            numbers = [number for holder, number in wanted if holder.id == space.id]
            with self._database.read() as connection:
                rows = connection.execute(_PASSAGES, {"tenant": space.tenant, "space_id": space.id, "numbers": numbers})
                for number, text, *of_note in rows:
                    found[space.id, number] = StoredPassage(bytes(text).decode(), *of_note)
        return found

    def read_matches(self, matches: Sequence[Match], with_neighbours: bool = False) -> list[ReadMatch]:
        """Leaves out the matches that have ended since they were ranked."""
        around = [m.source_index.neighbours(m.passage.number) if with_neighbours else (0, 0) for m in matches]
        triples = [(m, (m.passage.number, *neighbours)) for m, neighbours in zip(matches, around, strict=True)]
        stored = self._read([(m.space, number) for m, numbers in triples for number in numbers if number])
        found = []
        for match, numbers in triples:
            own, before, after = (stored.get((match.space.id, number)) for number in numbers)
            if own:
                found.append(ReadMatch(match, own, before, after))
        return found

    def _reranked(self, reranker: Reranker, query: Query, matches: list[Match]) -> list[Match]:
        """Adds the reranker's opinion to the best matches' scores. That ranks better than its opinion alone."""
        if len(best := self.read_matches(matches[:_RERANKED])) < 2:
            return matches
        opinions = reranker.scores(query.texts[0], [found.stored.text for found in best])
        rescored = [
            found.match._replace(score=found.match.score + _RERANKER_WEIGHT * (opinion - min(opinions)))
            for found, opinion in zip(best, opinions, strict=True)
        ]
        return sorted(rescored, key=lambda match: -match.score) + matches[_RERANKED:]

    def _indexes_of(self, space: SpaceRow, partitions: Sequence[Partition]) -> list[PassageIndex]:
        """Leaves out the empty ones."""
        sizes = {True: space.shared_size, False: space.size - space.shared_size}
        indexes = [self._indexes.get(space, partition) for partition in partitions if sizes[partition == SHARED]]
        return [index for index in indexes if index.passages]

    def _passing(self, space: SpaceRow, where: NoteFilter) -> set[int]:
        passing = select(notes.c.id).where(*where.conditions(space.tenant, space.id))
        live = select(passages.c.number).filter_by(tenant=space.tenant).where(passages.c.terms.is_not(None))
        with self._database.read() as connection:
            return set(connection.scalars(live.where(passages.c.note_id.in_(passing))))


class ReadMatch(NamedTuple):
    match: Match
    stored: StoredPassage
    before: StoredPassage | None  # the previous passage of the same source, if it was asked for
    after: StoredPassage | None
