"""What is searched for: a caller's text, or a short query made from the state of a session."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tercet_server.knowledge.embedder import Embedder, Vectors
from tercet_server.knowledge.terms import passage_terms, terms

_MAX_CHARACTERS, _MAX_TERMS = 2000, 64
_IMPLICIT_TOKENS = 32


@dataclass(frozen=True)
class Query:
    vector: Vectors
    parts: list[list[str]]  # the terms of each thing asked about; a passage need only cover one
    exact: str  # the terms of a passage that has the query's very words

    @functools.cached_property
    def terms(self) -> list[str]:
        return list(dict.fromkeys(term for part in self.parts for term in part))


def explicit(embedder: Embedder, text: str) -> Query:
    text = text[:_MAX_CHARACTERS].encode(errors="replace").decode()
    return Query(embedder.query(text), [_distinct_terms(text)], passage_terms(text))


def implicit(embedder: Embedder, texts: Sequence[str]) -> Query:
    """`texts` come most important first. The first gets half of the tokens, and what one leaves goes to the next."""
    texts = list(dict.fromkeys(filter(str.strip, texts)))
    parts, left = [], _IMPLICIT_TOKENS
    for position, text in enumerate(texts, 1):
        if share := left if position == len(texts) else left // 2:
            part, used = _shorten(embedder, text, share)
            parts.append(part)
            left -= used
    return Query(embedder.query("\n".join(parts)), [_distinct_terms(part) for part in parts], "")


def _shorten(embedder: Embedder, text: str, tokens: int) -> tuple[str, int]:
    """Keeps both ends, because a message opens with its topic and closes with its question."""
    reach = tokens * 8  # characters; tokenising more would be wasted
    text = text.strip()
    text = text if len(text) <= 2 * reach else f"{text[:reach]} {text[-reach:]}"
    text = " ".join(text.encode(errors="replace").decode().split())
    starts = embedder.token_starts(text)
    if len(starts) <= tokens:
        return text, len(starts)
    half = max(1, tokens // 2)
    return f"{text[: starts[half]].strip()} {text[starts[-half] :].strip()}", tokens


def _distinct_terms(text: str) -> list[str]:
    return list(dict.fromkeys(terms(text)))[:_MAX_TERMS]
