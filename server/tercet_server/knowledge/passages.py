"""A note's searchable form. A passage is what a hit shows and keywords match; each of its windows has a vector."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tercet_server.knowledge import chunking
from tercet_server.knowledge.embedder import Embedder, Vectors
from tercet_server.knowledge.terms import passage_terms

_PASSAGE_TOKENS = 500


class Prepared(NamedTuple):
    """A passage's columns, before it has a place in a space."""

    start: int
    length: int
    windows: int
    terms: str
    vectors: bytes


def prepare(embedder: Embedder, texts: Sequence[str]) -> list[list[Prepared]]:
    cuts = [_cut(embedder, text) for text in texts]
    vectors = iter(embedder.documents([window for cut in cuts for _, windows in cut for window in windows]))
    prepared = []
    for cut in cuts:
        start, passages = 0, []
        for text, windows in cut:
            packed = np.array(list(itertools.islice(vectors, len(windows))), "<f2").tobytes()
            passages.append(Prepared(start, len(text.encode()), len(windows), passage_terms(text), packed))
            start += passages[-1].length
        prepared.append(passages)
    return prepared


def unpack(packed: Iterable[bytes], dimension: int) -> Vectors:
    return np.frombuffer(b"".join(packed), "<f2").reshape(-1, dimension).astype(np.float32)


def _cut(embedder: Embedder, text: str) -> list[tuple[str, list[str]]]:
    starts = embedder.token_starts(text)
    spans = chunking.split(text, starts, (0, len(text)), _PASSAGE_TOKENS)
    # A model heeds the start of a window most. A long text changes its subject, so it gets more starts.
    window = embedder.window_tokens // (1 if len(spans) == 1 else 2)
    return [(text[slice(*span)], [text[a:b] for a, b in chunking.split(text, starts, span, window)]) for span in spans]
