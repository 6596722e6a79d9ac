"""Keeps each session's index up to date: in memory while the session is active, and in SQL between times.

The index follows from the log alone. Keywords catch up whenever they are needed, so they never lag behind. Vectors are
made in the background, and a message without one is still found by its keywords.
"""

import contextlib
import logging
import threading
from collections.abc import Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, select

from tercet.errors import TercetError, Unavailable
from tercet_server.common.priority import give_way
from tercet_server.formats import format_for
from tercet_server.knowledge.terms import terms
from tercet_server.models.embedder import Embedder, Vectors
from tercet_server.sessions import log
from tercet_server.sessions.history.keywords import Author, KeywordIndex
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import EntryKind, entries, history_index, sessions
from tercet_server.storage import compression, texts
from tercet_server.storage.database import Database, insert_if_new

logger = logging.getLogger(__name__)

_CACHE_BYTES = 128 * 2**20
_SEGMENT_TERMS = 20_000  # a run of messages with this many terms is stored
_VECTOR_BATCH = 16
_LEAST_SPREAD = 0.06  # of similarities, so that one among a few alike does not seem to stand out
# Stored terms fit only the analyser that made them, and another one gives other terms for this sentence.
_KEYWORDS = "terms " + texts.digest(" ".join(terms("The Müllers' deliveries, доставку 订单 order_id")).encode())[:8]
_ERASED_SINCE = (
    select(entries.c.number)
    .filter_by(tenant=bindparam("tenant"), session_id=bindparam("session_id"), kind=EntryKind.ERASURE)
    .where(entries.c.number > bindparam("after"))
    .limit(1)
)


@dataclass
class SessionIndex:
    keywords: KeywordIndex = field(default_factory=KeywordIndex)
    read_upto: int = 0  # the last entry of the log that it has taken in
    stored_upto: int = 0
    unstored: KeywordIndex = field(default_factory=KeywordIndex)
    spoken: list[int] = field(default_factory=list)  # the places of the passages by the user and the agent
    requests: int = 0  # how many of those are the user's
    vectors: Vectors | None = None  # of the first of those passages, with spare rows at the end
    embedded: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def clear(self) -> None:
        vars(self).update(vars(SessionIndex(lock=self.lock)))

    def extend(self, later: KeywordIndex) -> None:
        places = enumerate(later.passages, len(self.keywords.passages))
        self.spoken += [place for place, passage in places if passage.author != Author.TOOL]
        self.requests += sum(passage.author == Author.USER and not passage.start for passage in later.passages)
        self.keywords.extend(later)

    def add_vectors(self, vectors: Vectors) -> None:
        end = self.embedded + len(vectors)
        if self.vectors is None or end > len(self.vectors):
            self.vectors = np.resize(vectors if self.vectors is None else self.vectors, (2 * end, vectors.shape[1]))
        self.vectors[self.embedded : end], self.embedded = vectors, end

    def size_bytes(self) -> int:
        vectors = 0 if self.vectors is None else self.vectors.nbytes
        return 2000 + self.keywords.size_bytes() + self.unstored.size_bytes() + vectors


class HistoryIndex:
    def __init__(self, database: Database, embedder: Embedder | None) -> None:
        self._database, self._embedder = database, embedder
        self._cache = LRUCache[tuple[str, str], SessionIndex](_CACHE_BYTES, lambda i: min(_CACHE_BYTES, i.size_bytes()))
        self._guard = threading.Lock()
        self._waiting: dict[str, Session] = {}
        self._worker, self._closed = ThreadPoolExecutor(1, "history index"), False

    @contextlib.contextmanager
    def of(self, session: Session) -> Iterator[SessionIndex]:
        """The index of all the session's stored messages. Others wait for it until the block ends."""
        key = session.tenant, session.id
        with self._guard:
            index = self._cache.setdefault(key, SessionIndex())
        with index.lock:
            self._catch_up(index, session)
            yield index
        with self._guard:
            if key in self._cache:  # An erasure may have cleared the cache meanwhile.
                self._cache[key] = index

    def similarities(self, index: SessionIndex, query: str) -> NDArray[np.float64]:
        """For each passage, by how many standard deviations it is closer in meaning than the session's usual one."""
        found = np.zeros(len(index.keywords.passages))
        if self._embedder is None or index.vectors is None:
            return found
        try:
            cosines = index.vectors[: index.embedded] @ self._embedder.embed_queries([query])[0]
        except Unavailable as error:
            logger.warning("History was searched by keywords alone: %s", error)
            return found
        usual = float(np.median(cosines))
        spread = max(float(cosines.std()), _LEAST_SPREAD * (1 - usual))
        found[index.spoken[: index.embedded]] = (cosines - usual) / spread
        return found

    def update_later(self, session: Session) -> None:
        with self._guard:
            if session.id not in self._waiting and not self._closed:
                self._worker.submit(self._update, session.id)
            self._waiting[session.id] = session

    def forget_cached(self, tenants: Container[str]) -> None:
        with self._guard:
            for key in [key for key in self._cache if key[0] in tenants]:
                del self._cache[key]

    def close(self) -> None:
        with self._guard:
            self._closed = True
        self._worker.shutdown(cancel_futures=True)

    def _catch_up(self, index: SessionIndex, session: Session) -> None:
        if 0 < index.read_upto < session.length:
            with self._database.read() as connection:
                if _erased_since(connection, session, index.read_upto):
                    index.clear()
        if not index.read_upto:
            for last, body in self._stored(session, _KEYWORDS, 1):
                index.extend(KeywordIndex.read(compression.unpack(body)))
                index.read_upto = index.stored_upto = last
        format = format_for(session.format)
        for message in log.scan(self._database, session, range(index.read_upto + 1, session.length + 1)):
            give_way()
            added = KeywordIndex.of(message.parts(format))
            index.extend(added)
            index.unstored.extend(added)
            index.read_upto = message.number
            # The runs depend on the log alone, so every replica stores the same ones.
            if index.unstored.term_count >= _SEGMENT_TERMS:
                body = compression.pack(index.unstored.written())
                self._store(session, _KEYWORDS, index.stored_upto + 1, message.number, body)
                index.unstored, index.stored_upto = KeywordIndex(), message.number
        index.read_upto = max(index.read_upto, session.length)

    def _update(self, session_id: str) -> None:
        with self._guard:
            session = self._waiting.pop(session_id)
        try:
            if self._embed_next(session):
                self.update_later(self._waiting.get(session_id, session))  # Sessions take turns at the model.
        except TercetError as error:
            logger.warning("The history of %s was not indexed, and will be when it is needed: %s", session.id, error)
        except Exception:
            logger.exception("The history of %s was not indexed.", session.id)

    def _embed_next(self, session: Session) -> bool:
        """Embeds one batch of passages, and says whether it found one."""
        embedder = self._embedder
        with self.of(session) as index:
            # An agent that works on a single request is never asked about its history.
            if embedder is None or not embedder.loaded or index.requests < 2:
                return False
            for last, body in self._stored(session, embedder.info.fingerprint, index.embedded + 1):
                if last > len(index.spoken):
                    return False  # Another replica has read further in the log.
                index.add_vectors(np.frombuffer(body, np.float16).reshape(last - index.embedded, -1).astype(np.float32))
            first = index.embedded
            batch = [index.keywords.passages[place] for place in index.spoken[first : first + _VECTOR_BATCH]]
        if not batch:
            return False
        messages = log.scan(self._database, session, {passage.number for passage in batch})
        whole = {part.ref: part.text for message in messages for part in message.parts(format_for(session.format))}
        # One at a time, so that a turn's own query never waits long for the model.
        vectors = [embedder.embed_passages([whole.get(p.ref, "")[p.start : p.end] or "."])[0] for p in batch]
        body = np.array(vectors, np.float16).tobytes()
        return self._store(session, embedder.info.fingerprint, first + 1, first + len(batch), body)

    def _stored(self, session: Session, method: str, first: int) -> Iterator[tuple[int, bytes]]:
        """The stored runs that follow one another from `first`, each with its last number."""
        query = select(*history_index.c["first", "last", "body"]).where(history_index.c.first >= first)
        query = query.filter_by(tenant=session.tenant, session_id=session.id, method=method)
        with self._database.read() as connection:
            rows = connection.execute(query.order_by(history_index.c.first)).all()
        for row in rows:
            if row.first == first:
                yield row.last, row.body
                first = row.last + 1

    def _store(self, session: Session, method: str, first: int, last: int, body: bytes) -> bool:
        """Stores nothing if the session, or one of its messages, has been erased since `session` was read."""
        alive = select(sessions.c.id).filter_by(tenant=session.tenant, id=session.id, erasure=None)
        with self._database.write() as connection:
            if not connection.scalar(alive.with_for_update()) or _erased_since(connection, session, session.length):
                return False
            key = {"tenant": session.tenant, "session_id": session.id, "method": method, "first": first}
            insert_if_new(connection, history_index, **key, last=last, body=body)
        return True


def _erased_since(connection: Connection, session: Session, number: int) -> bool:
    return bool(connection.scalar(_ERASED_SINCE, {"tenant": session.tenant, "session_id": session.id, "after": number}))
