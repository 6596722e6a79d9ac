"""A note's searchable form.

A passage is the part of a note that a hit shows and that keywords match. A passage is cut into windows that the model
can read whole, and each window has a vector.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, LargeBinary, bindparam, func, select

from tercet_server.common.priority import give_way
from tercet_server.knowledge import chunking
from tercet_server.knowledge.fairness import embed_in_turn
from tercet_server.knowledge.spaces import SpaceRow
from tercet_server.knowledge.tables import notes, passages
from tercet_server.knowledge.terms import passage_terms
from tercet_server.models.embedder import Embedder, Vectors, estimated_token_starts
from tercet_server.storage.texts import texts

_PASSAGE_TOKENS, _SHORT_WINDOW = 500, 64

_OF_NOTE = (notes.c.tenant == passages.c.tenant) & (notes.c.id == passages.c.note_id)
WITH_TEXT = passages.join(notes, _OF_NOTE).join(
    texts, (texts.c.tenant == notes.c.tenant) & (texts.c.id == notes.c.text_id)
)
TEXT = func.substr(texts.c.body, passages.c.start + 1, passages.c.length, type_=LargeBinary).label("text")


class Partition(NamedTuple):
    """Which of a space's passages: those with no subject, those of one subject, or all that have a subject."""

    subject: str | None = None
    all_subjects: bool = False


SHARED, PERSONAL = Partition(), Partition(all_subjects=True)


class NewPassage(NamedTuple):
    """A passage's columns, before it has a place in a space."""

    start: int
    length: int
    terms: str
    windows: int = 0
    vectors: bytes | None = None


class PassageRow(NamedTuple):
    """A passage as the indexes read it. The table `passages` explains the fields, and the last three are its note's."""

    number: int
    change: int
    note_id: str
    subject: str | None
    windows: int
    terms: str | None
    vectors: bytes | None
    source: str | None
    session_id: str | None
    time: datetime


def changes_between(
    connection: Connection, space: SpaceRow, partition: Partition, after: int, limit: int = 2**31 - 1
) -> list[PassageRow]:
    """The partition's passages that were added, embedded or removed after this change, in order."""
    values = {"tenant": space.tenant, "space_id": space.id, "after": after, "limit": limit}
    query = _changes_query(partition.subject is not None, partition.all_subjects)
    return [PassageRow(*row) for row in connection.execute(query, values | {"subject": partition.subject})]


@functools.cache
def _changes_query(one_subject: bool, all_subjects: bool) -> Any:
    chosen: ColumnElement[bool] = passages.c.subject.is_not(None) if all_subjects else passages.c.subject.is_(None)
    if one_subject:
        chosen = passages.c.subject == bindparam("subject")
    return (
        select(*passages.c[PassageRow._fields[:-3]], *notes.c[PassageRow._fields[-3:]])
        .select_from(passages.outerjoin(notes, _OF_NOTE))  # An erased note has no row.
        .where(passages.c.tenant == bindparam("tenant"), passages.c.space_id == bindparam("space_id"), chosen)
        .where(passages.c.change > bindparam("after"))
        .order_by(passages.c.change)
        .limit(bindparam("limit"))
    )


def prepare(embedder: Embedder, note_texts: Sequence[str], tenant: str) -> list[list[NewPassage]]:
    """Each text's passages, with their vectors."""
    cut, windows = [], []
    for text in note_texts:
        starts = embedder.token_starts(text)
        spans = chunking.split(text, starts, (0, len(text)), _PASSAGE_TOKENS)
        # A model heeds the start of a window most. A long text changes its topic, so it gets more and shorter windows.
        size = embedder.info.window_tokens if len(spans) == 1 else min(embedder.info.window_tokens // 2, _SHORT_WINDOW)
        windows += [[text[a:b] for a, b in chunking.split(text, starts, span, size)] for span in spans]
        cut.append(_passages(text, spans))
    embedded = iter(_embed(partial(embed_in_turn, embedder, tenant), windows))
    return [[NewPassage(new.start, new.length, new.terms, *next(embedded)) for new in of_note] for of_note in cut]


def prepare_without_vectors(text: str) -> list[NewPassage]:
    """Keywords find these at once. `embed_passages` makes their vectors later."""
    return _passages(text, chunking.split(text, estimated_token_starts(text), (0, len(text)), _PASSAGE_TOKENS))


def embed_passages(embedder: Embedder, passage_texts: Sequence[str]) -> list[tuple[int, bytes]]:
    """Each passage's number of windows, and their packed vectors."""
    size = embedder.info.window_tokens
    spans = [chunking.split(text, embedder.token_starts(text), (0, len(text)), size) for text in passage_texts]
    windows = [[text[a:b] for a, b in cuts] for text, cuts in zip(passage_texts, spans, strict=True)]
    return _embed(embedder.embed_passages, windows)


def unpack(packed: Iterable[bytes | None], count: int) -> Vectors:
    """`count` is the number of vectors in all, and is not 0."""
    return np.frombuffer(b"".join(filter(None, packed)), "<f2").reshape(count, -1).astype(np.float32)


def _passages(text: str, spans: Sequence[chunking.Span]) -> list[NewPassage]:
    found, start = [], 0
    for first, last in spans:
        give_way()
        found.append(NewPassage(start, len(text[first:last].encode()), passage_terms(text[first:last])))
        start += found[-1].length
    return found


def _embed(
    embed: Callable[[list[str]], Iterable[Vectors]], windows: Sequence[Sequence[str]]
) -> list[tuple[int, bytes]]:
    vectors = iter(embed([window for of_passage in windows for window in of_passage]))
    return [(len(own), np.array(list(itertools.islice(vectors, len(own))), "<f2").tobytes()) for own in windows]
