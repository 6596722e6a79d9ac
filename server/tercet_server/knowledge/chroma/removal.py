"""Takes vectors out of a collection, and out of its files. Chroma by itself only marks a vector as deleted."""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from tercet_server.common.priority import give_way
from tercet_server.knowledge.chroma.collection import BATCH_VECTORS, SYNC_THRESHOLD, Collection


def remove(collection: Collection, ids: Sequence[str]) -> None:
    """Overwrites each vector before deleting it, since it cannot be reached afterwards. The files follow in time."""
    for batch in batched(ids, BATCH_VECTORS):
        give_way()
        present, vectors = collection.get(batch)
        if present:
            # Random vectors are far from all others, so they form no cluster in which a search could get lost.
            collection.add(present, np.random.default_rng().standard_normal(vectors.shape, np.float32))
            collection.delete(present)


def erase(collection: Collection, ids: Sequence[str]) -> None:
    """Removes the vectors, and has them gone from the files when it returns."""
    remove(collection, ids)
    # Chroma writes its index, and empties its log, only after this many changes. Deleting nothing counts as one.
    for batch in batched(range(SYNC_THRESHOLD), BATCH_VECTORS):
        give_way()
        collection.delete([f"none.{n}" for n in batch])
    collection.scrub()
