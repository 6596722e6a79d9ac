"""Recall: gathers candidates by vector and by keyword, checks them against SQL, and ranks them."""

import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import LargeBinary, bindparam, func, select

from tercet.notes import Hits, NoteHit
from tercet_server.knowledge.changes import Change, check_model, is_due
from tercet_server.knowledge.chroma import Down
from tercet_server.knowledge.embedder import Embedder
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.knowledge.index import Indexes, SpaceIndex
from tercet_server.knowledge.passages import unpack
from tercet_server.knowledge.queries import Query
from tercet_server.knowledge.tables import notes, passages, spaces
from tercet_server.knowledge.vectors import VectorIndex
from tercet_server.storage.database import Database
from tercet_server.storage.texts import texts

_KEYWORD_WEIGHT = 0.75  # beside the cosine's 1
_COVERAGE_SHARE = 1 / 3  # of relevance; the cosine has the rest
_UNSEEN_PASSAGES = 100  # without them, every term of a tiny space would look common
_COMPARE_ALL = 1000  # when a filter leaves no more passages than this, all of them are candidates

_SPACES = select(spaces).where(
    spaces.c.tenant == bindparam("tenant"), spaces.c.name.in_(bindparam("names", expanding=True))
)
_CHOSEN = (
    passages.c.tenant == bindparam("tenant"),
    passages.c.space_id == bindparam("space_id"),
    passages.c.number.in_(bindparam("numbers", expanding=True)),
    passages.c.terms.is_not(None),
)
_CANDIDATES = select(*passages.c["number", "note_id", "windows", "terms", "vectors"]).where(*_CHOSEN)
_OF_NOTE = (notes.c.tenant == passages.c.tenant) & (notes.c.id == passages.c.note_id)
_TEXT = func.substr(texts.c.body, passages.c.start + 1, passages.c.length, type_=LargeBinary)
_HITS = (
    select(passages.c.number, _TEXT, *notes.c["key", "source", "metadata_json", "author", "time"])
    .select_from(passages)
    .join(notes, _OF_NOTE)
    .join(texts, (texts.c.tenant == notes.c.tenant) & (texts.c.id == notes.c.text_id))
    .where(*_CHOSEN)
)


class Match(NamedTuple):
    """A note's best passage."""

    score: float
    relevance: float
    note_id: str
    space: Any
    number: int


class _Candidate(NamedTuple):
    similarity: float
    keywords: float  # its BM25 score, as a share of that of an average passage with each of the query's terms
    exact: bool
    relevance: float
    note_id: str
    space: Any
    number: int


class Search:
    def __init__(self, database: Database, embedder: Embedder, indexes: Indexes, vectors: VectorIndex) -> None:
        self._database, self._embedder, self._indexes, self._vectors = database, embedder, indexes, vectors

    def spaces(self, tenant: str, names: Sequence[str]) -> list[Any]:
        """The rows of those that hold anything, after ending the notes that have expired."""
        with self._database.read() as connection:
            rows: list[Any] = list(connection.execute(_SPACES, {"tenant": tenant, "names": names}))
        for position, space in enumerate(rows):
            check_model(space, self._embedder.card)
            if is_due(space):
                with self._database.write() as connection:
                    change = Change(connection, tenant, space.id)
                    change.expire()
                    rows[position] = change.save()
        return [space for space in rows if space.size]

    def matches(self, spaces: Sequence[Any], query: Query, limit: int, where: NoteFilter) -> tuple[list[Match], bool]:
        """At least the best `limit` notes, best first, and whether Chroma was missed."""
        candidates, degraded = [], False
        for space in spaces:
            index = self._indexes.of(space)
            among = self._passing(space, where) if where else None
            available, depth = space.size if among is None else len(among), max(2 * limit, 16)
            while available:
                found, missed = self._candidates(space, index, query, depth, among)
                # A few long notes can supply every candidate.
                if missed or depth >= min(available, 4096) or len({c.note_id for c in found}) >= limit:
                    candidates += found
                    degraded |= missed
                    break
                depth *= 4
        return _rank(candidates), degraded

    def hits(self, matches: Sequence[Match]) -> Hits:
        rows: dict[tuple[str, int], Any] = {}
        with self._database.read() as connection:
            for space in {match.space.id: match.space for match in matches}.values():
                numbers = [match.number for match in matches if match.space is space]
                chosen = {"tenant": space.tenant, "space_id": space.id, "numbers": numbers}
                rows |= {(space.id, number): rest for number, *rest in connection.execute(_HITS, chosen)}
        hits = Hits()
        for score, relevance, note_id, space, number in matches:
            if row := rows.get((space.id, number)):  # else it ended since it was ranked
                text, key, source, metadata, author, time = row
                about = (key, source, json.loads(metadata), author, time)
                hits.append(NoteHit(note_id, space.name, bytes(text).decode(), score, relevance, *about))
        return hits

    def _passing(self, space: Any, where: NoteFilter) -> set[int]:
        passing = select(notes.c.id).where(*where.conditions(space.tenant, space.id))
        live = select(passages.c.number).filter_by(tenant=space.tenant, change=passages.c.number)
        with self._database.read() as connection:
            return set(connection.scalars(live.where(passages.c.note_id.in_(passing))))

    def _candidates(
        self, space: Any, index: SpaceIndex, query: Query, depth: int, among: Collection[int] | None
    ) -> tuple[list[_Candidate], bool]:
        terms, keywords, missed = query.terms, index.keywords, False
        bm25 = keywords.search(terms, depth, among)
        numbers = list(bm25)
        if among is not None and len(among) <= _COMPARE_ALL:
            numbers = list(among)
        else:
            allowed = index.live if among is None else among
            try:
                nearest, reached = self._vectors.nearest(space, query.vector, depth, allowed)
                numbers += nearest + index.nearest(space, reached, query.vector, depth, allowed)
            except Down:
                missed = True
        if len(bm25) == depth and (unscored := set(numbers) - bm25.keys()):
            bm25 |= keywords.search(terms, len(unscored), unscored)
        with self._database.read() as connection:
            chosen = {"tenant": space.tenant, "space_id": space.id, "numbers": list(set(numbers))}
            rows = connection.execute(_CANDIDATES, chosen).all()
        if not rows:
            return [], missed

        numbers, note_ids, windows, all_terms, packed = (list(column) for column in zip(*rows, strict=True))
        cosines = np.einsum("ij,j", unpack(packed, self._embedder.dimension), query.vector)
        unrelated = self._embedder.card.unrelated
        cosines = np.minimum((cosines - unrelated) / (1 - unrelated), 1)
        similarities = np.maximum.reduceat(cosines, np.cumsum(windows) - windows)  # each passage's best window

        rarity = dict(zip(terms, keywords.rarities(terms, _UNSEEN_PASSAGES), strict=True))
        ideal = sum(keywords.rarities(terms)) or 1
        parts = [_shares(part, rarity) for part in query.parts if part]
        relevances = (1 - _COVERAGE_SHARE) * np.maximum(similarities, 0)
        relevances += [_COVERAGE_SHARE * _coverage(parts, f" {held} ") for held in all_terms]
        columns = zip(numbers, note_ids, all_terms, similarities.tolist(), relevances.tolist(), strict=True)
        return [
            _Candidate(similarity, bm25.get(n, 0) / ideal, held == query.exact != "", relevance, note_id, space, n)
            for n, note_id, held, similarity, relevance in columns
        ], missed


def _shares(terms: Sequence[str], rarity: dict[str, float]) -> list[tuple[str, float]]:
    total = sum(rarity[term] for term in terms)
    return [(f" {term} ", rarity[term] / total) for term in terms]


def _coverage(parts: Sequence[Sequence[tuple[str, float]]], held: str) -> float:
    """How much of the best-covered part a passage holds, with rare terms counting for more."""
    return max([sum([share for term, share in part if term in held]) for part in parts], default=0)


def _rank(candidates: Sequence[_Candidate]) -> list[Match]:
    """Adds the two scores. Keywords are scaled to the best match, unless even that one is poor."""
    scale = max([0.25, *(candidate.keywords for candidate in candidates)])
    matches = []
    for similarity, keywords, exact, relevance, note_id, space, number in candidates:
        score = (similarity + _KEYWORD_WEIGHT * (1 if exact else keywords / scale)) / (1 + _KEYWORD_WEIGHT)
        matches.append(Match(score, relevance, note_id, space, number))
    best: dict[str, Match] = {}
    for match in sorted(matches, key=lambda match: (-match.score, -match.number)):
        best.setdefault(match.note_id, match)
    return list(best.values())
