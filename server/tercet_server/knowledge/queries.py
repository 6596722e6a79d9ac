"""What is searched for: a caller's text, or a short query made from the state of a session."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tercet_server.knowledge.terms import passage_terms, terms
from tercet_server.models.embedder import Embedder, Vectors

_MAX_CHARACTERS, _MAX_TERMS = 2000, 64
_PART_TOKENS = 28  # of each text in a default query
_STANDING_WEIGHT = 0.5  # of the open step and the goal, beside the newest message's 1


@dataclass(frozen=True)
class QueryPart:
    vector: Vectors
    terms: list[str]


@dataclass(frozen=True)
class Query:
    parts: Sequence[QueryPart]  # The first orders the hits. Any can make a passage relevant.
    exact: str = ""  # the terms of a passage that has the query's very words

    @property
    def vectors(self) -> Vectors:
        return np.array([part.vector for part in self.parts])


def explicit(embedder: Embedder, text: str) -> Query:
    text = text[:_MAX_CHARACTERS].encode(errors="replace").decode()
    part = QueryPart(embedder.embed_queries([text])[0], list(dict.fromkeys(terms(text)))[:_MAX_TERMS])
    return Query([part], passage_terms(text))


def implicit(embedder: Embedder, newest: str, *standing: str) -> Query:
    """Each text is embedded on its own, so that a long goal does not drown a question about something else."""
    weighed = [(1.0, _part(embedder, newest))] if newest.strip() else []
    weighed += [(_STANDING_WEIGHT, _standing_part(embedder, text)) for text in dict.fromkeys(standing) if text.strip()]
    vector = np.sum([weight * part.vector for weight, part in weighed], axis=0)
    all_terms = dict.fromkeys(term for _, part in weighed for term in part.terms)
    blend = QueryPart(vector / np.linalg.norm(vector), list(all_terms)[:_MAX_TERMS])
    return Query([blend, *(part for _, part in weighed if len(part.terms) >= 3)])


def _part(embedder: Embedder, text: str) -> QueryPart:
    text, reach = text.strip(), _PART_TOKENS * 6  # tokenising more of a long text would be wasted
    text = text if len(text) <= 2 * reach else f"{text[:reach]} {text[-reach:]}"
    text = " ".join(text.encode(errors="replace").decode().split())
    return explicit(embedder, _shorten(text, embedder.token_starts(text), _PART_TOKENS)).parts[0]


_standing_part = functools.lru_cache(256)(_part)
forget_cached = _standing_part.cache_clear


def _shorten(text: str, starts: Sequence[int], tokens: int) -> str:
    """Keeps both ends, because a message opens with its topic and closes with its question."""
    if len(starts) <= tokens:
        return text
    # Each cut moves to the start of a word, where there are spaces.
    head, tail = (
        max(text.rfind(" ", max(0, at - 12), at + 1), 0) or at for at in (starts[tokens // 2], starts[-tokens // 2])
    )
    return f"{text[:head].strip()} {text[tail:].strip()}"
