"""A keyword index of one tenant's messages, in this replica's memory. It holds terms and places, and no text."""

import contextlib
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from tantivy import Document, FieldType, Index, IndexWriter, Occur, Query, SchemaBuilder

from tercet_server.storage.schema import microseconds

_WRITER_BYTES = 30_000_000


class Place(NamedTuple):
    session_id: str
    number: int
    part: int  # its position in the message, from 0


class Entry(NamedTuple):
    place: Place
    time: datetime
    terms: Sequence[str]


class MessageIndex:
    """Hold `lock` to use it."""

    def __init__(self) -> None:
        builder = SchemaBuilder()
        builder.add_text_field("session", tokenizer_name="raw", index_option="basic")
        builder.add_text_field("place", stored=True, tokenizer_name="raw", index_option="basic")
        builder.add_text_field("terms", tokenizer_name="whitespace")
        builder.add_integer_field("time", indexed=True, fast=True)
        self._schema = builder.build()
        self._index = Index(self._schema)
        self._index.config_reader("manual")
        self._writer: IndexWriter | None = None
        self.lock = threading.Lock()
        self.indexed: dict[str, int] = {}  # by session, the number of the last entry that was read
        self.erasures = 0  # how many the tenant had when erased sessions were last removed

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Changes are made inside this, and can be found after it. Those made before an error are kept."""
        try:
            yield
        finally:
            if writer := self._writer:
                self._writer = None
                writer.commit()
                writer.wait_merging_threads()
                self._index.reload()

    def add(self, entries: Iterable[Entry]) -> None:
        for place, time, terms in entries:
            document = Document(session=place.session_id, place=_key(place), terms=" ".join(terms))
            document.add_integer("time", microseconds(time))
            self._open_writer().add_document(document)

    def remove(self, place: Place) -> None:
        self._open_writer().delete_documents_by_term("place", _key(place))

    def remove_session(self, session_id: str) -> None:
        if self.indexed.pop(session_id, 0):
            self._open_writer().delete_documents_by_term("session", session_id)

    def best(
        self, terms: Sequence[str], among: Collection[str], since: datetime | None, until: datetime | None, limit: int
    ) -> list[Place]:
        """By BM25, with the terms in their order counting again. `among` holds the ids of the sessions to search."""
        schema = self._schema
        wanted = [Query.term_query(schema, "terms", term) for term in dict.fromkeys(terms)]
        wanted += [Query.phrase_query(schema, "terms", list(terms))] if len(terms) > 1 else []
        filters = [Query.term_set_query(schema, "session", list(among))]
        if since or until:
            first, end = microseconds(since) if since else 0, microseconds(until) if until else 2**62
            filters.append(Query.range_query(schema, "time", FieldType.Integer, first, end, include_upper=False))
        any_term = Query.boolean_query([(Occur.Should, query) for query in wanted])
        required = [any_term, *(Query.const_score_query(query, 0) for query in filters)]
        searcher = self._index.searcher()
        found = searcher.search(Query.boolean_query([(Occur.Must, query) for query in required]), limit, count=False)
        keys = (str(searcher.doc(address).get_first("place")).split() for _, address in found.hits)
        return [Place(session_id, int(number), int(part)) for session_id, number, part in keys]

    def _open_writer(self) -> IndexWriter:
        self._writer = self._writer or self._index.writer(_WRITER_BYTES, num_threads=1)
        return self._writer


def _key(place: Place) -> str:
    return " ".join(map(str, place))
