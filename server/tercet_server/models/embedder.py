"""What the server needs from an embedding model, and a wrapper that loads one on first use."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

_TOKEN_LIKE = re.compile(r"[A-Za-z]{1,5}|[\u00c0-\u06ff]{1,3}|\d{1,2}|\S")


@dataclass(frozen=True)
class ModelInfo:
    name: str
    fingerprint: str  # vectors can be compared only if their models' fingerprints are equal
    window_tokens: int  # the model ignores whatever a passage has beyond this many tokens


class Embedder(Protocol):
    """Both `embed` methods return one unit vector for each text, as the rows of a matrix."""

    @property
    def loaded(self) -> bool:
        """False if the next use would first have to load the model."""

    @property
    def info(self) -> ModelInfo: ...

    def embed_queries(self, texts: Sequence[str]) -> Vectors: ...

    def embed_passages(self, texts: Sequence[str]) -> Vectors: ...

    def token_starts(self, text: str) -> list[int]:
        """The offset in `text` of each of the model's tokens."""

    def close(self) -> None: ...


def estimated_token_starts(text: str) -> list[int]:
    """Stands in for a tokenizer where none is at hand. It errs towards too many tokens."""
    return [match.start() for match in _TOKEN_LIKE.finditer(text)]


class LazyEmbedder:
    """Loads its model when it is first used. If that fails, the next use tries again."""

    def __init__(self, load: Callable[[], Embedder]) -> None:
        self._load, self._lock = load, threading.Lock()
        self._embedder: Embedder | None = None

    @property
    def loaded(self) -> bool:
        return self._embedder is not None

    @property
    def info(self) -> ModelInfo:
        return self._get().info

    def embed_queries(self, texts: Sequence[str]) -> Vectors:
        return self._get().embed_queries(texts)

    def embed_passages(self, texts: Sequence[str]) -> Vectors:
        return self._get().embed_passages(texts)

    def token_starts(self, text: str) -> list[int]:
        return self._get().token_starts(text)

    def close(self) -> None:
        if self._embedder is not None:
            self._embedder.close()

    def _get(self) -> Embedder:
        with self._lock:
            if self._embedder is None:
                self._embedder = self._load()
            return self._embedder
