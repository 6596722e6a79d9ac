"""One space's BM25 index. It lives in memory alone, so erased terms are in no file, and follows SQL."""

import math
from collections.abc import Collection, Iterable, Sequence

import tantivy
from tantivy import Occur, Query

_SCHEMA = (
    tantivy.SchemaBuilder()
    .add_text_field("terms", tokenizer_name="whitespace", index_option="freq")
    .add_unsigned_field("number", indexed=True, fast=True)
    .build()
)
_FEW = 100  # a set takes as long to build as this many single terms
_WRITER_BYTES = 15_000_000  # the least that tantivy takes; a full buffer becomes a segment


def _any_of(numbers: Collection[int]) -> Query:
    if len(numbers) > _FEW:
        return Query.term_set_query(_SCHEMA, "number", list(numbers))
    return Query.boolean_query([(Occur.Should, Query.term_query(_SCHEMA, "number", number)) for number in numbers])


class Keywords:
    def __init__(self) -> None:
        self._index = tantivy.Index(_SCHEMA)
        self._index.config_reader("manual")
        self._searcher = self._index.searcher()

    def apply(self, added: Iterable[tuple[int, str]], removed: Iterable[int]) -> None:
        # A writer holds threads and buffers, so none is kept.
        writer = self._index.writer(_WRITER_BYTES, 1)
        for number, terms in added:
            document = tantivy.Document()
            document.add_unsigned("number", number)
            document.add_text("terms", terms)
            writer.add_document(document)
        for number in removed:
            writer.delete_documents_by_term("number", number)
        writer.commit()
        writer.wait_merging_threads()
        self._index.reload()
        self._searcher = self._index.searcher()

    def search(self, terms: Sequence[str], limit: int, among: Collection[int] | None) -> dict[int, float]:
        """The best passages' BM25 scores, best first."""
        if not terms:
            return {}
        searcher = self._searcher
        query = Query.boolean_query([(Occur.Should, Query.term_query(_SCHEMA, "terms", t, "freq")) for t in terms])
        if among is not None:
            allowed = Query.const_score_query(_any_of(among), 0)
            query = Query.boolean_query([(Occur.Must, query), (Occur.Must, allowed)])
        hits = searcher.search(query, limit, count=False).hits
        numbers = searcher.fast_field_values("number", [address for _, address in hits])
        return {int(number or 0): score for number, (score, _) in zip(numbers, hits, strict=True)}

    def rarities(self, terms: Sequence[str], unseen: int = 0) -> list[float]:
        """Each term's inverse document frequency, as if the space had `unseen` more passages without it."""
        searcher = self._searcher
        total = searcher.num_docs + unseen
        counts = (min(searcher.doc_freq("terms", term), total) for term in terms)
        return [math.log((total + 1) / (count + 0.5)) for count in counts]
