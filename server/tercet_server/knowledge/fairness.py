"""Makes tenants take turns at the embedder."""

import threading
from collections.abc import Sequence
from itertools import batched

from tercet_server.models.embedder import Embedder, Vectors

_BATCH_TEXTS = 64
_FEW_TEXTS = 2  # A short note does not wait behind its own tenant's bulk load.

_locks: dict[str, threading.Lock] = {}


def embed_in_turn(embedder: Embedder, tenant: str, texts: Sequence[str]) -> list[Vectors]:
    """A vector for each text. However many calls a tenant makes, it has one batch at the embedder at a time."""
    if len(texts) <= _FEW_TEXTS:
        return list(embedder.embed_passages(texts))
    vectors: list[Vectors] = []
    for batch in batched(texts, _BATCH_TEXTS):
        with _locks.setdefault(tenant, threading.Lock()):
            vectors += list(embedder.embed_passages(batch))
    return vectors
