"""What is searched for: a caller's text, or a short query made from the state of a session."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tercet_server.knowledge.embedder import Embedder, Vectors
from tercet_server.knowledge.terms import passage_terms, terms

_MAX_CHARACTERS, _MAX_TERMS = 2000, 64
_IMPLICIT_TOKENS, _SURE_TOKENS = 32, 8


@dataclass(frozen=True)
class Query:
    vector: Vectors
    terms: list[str]
    exact: str  # the terms of a passage that has the query's very words
    parts: tuple[frozenset[str], ...] = ()  # the terms of each text that it was made from


def explicit(embedder: Embedder, text: str) -> Query:
    text = text[:_MAX_CHARACTERS].encode(errors="replace").decode()
    return Query(embedder.query(text), list(dict.fromkeys(terms(text)))[:_MAX_TERMS], passage_terms(text))


def implicit(embedder: Embedder, texts: Sequence[str]) -> Query:
    """`texts` come most important first. Each is sure of a few tokens, and the rest go to them in order."""
    texts = [_ends(text) for text in dict.fromkeys(filter(str.strip, texts))]
    starts = [embedder.token_starts(text) for text in texts]
    spare = max(0, _IMPLICIT_TOKENS - sum(min(len(offsets), _SURE_TOKENS) for offsets in starts))
    parts = []
    for text, offsets in zip(texts, starts, strict=True):
        extra = min(spare, max(0, len(offsets) - _SURE_TOKENS))
        spare -= extra
        parts.append(_shorten(text, offsets, _SURE_TOKENS + extra))
    return replace(explicit(embedder, "\n".join(parts)), parts=tuple(frozenset(terms(part)) for part in parts))


def _ends(text: str) -> str:
    """Tokenising more of a long text would be wasted."""
    text, reach = text.strip(), _IMPLICIT_TOKENS * 6
    text = text if len(text) <= 2 * reach else f"{text[:reach]} {text[-reach:]}"
    return " ".join(text.encode(errors="replace").decode().split())


def _shorten(text: str, starts: Sequence[int], tokens: int) -> str:
    """Keeps both ends, because a message opens with its topic and closes with its question."""
    if len(starts) <= tokens:
        return text
    # Each cut moves to the start of a word, where there are spaces.
    head, tail = (
        max(text.rfind(" ", max(0, at - 12), at + 1), 0) or at for at in (starts[tokens // 2], starts[-tokens // 2])
    )
    return f"{text[:head].strip()} {text[tail:].strip()}"
