"""Splits an iterable into lists that are bounded in bytes."""

from collections.abc import Callable, Iterable, Iterator

BATCH_BYTES = 8_000_000


def batched_by_size[T](
    items: Iterable[T], size_of: Callable[[T], int], max_items: int, max_bytes: int = BATCH_BYTES
) -> Iterator[list[T]]:
    """Lists of at most `max_items` items and `max_bytes`. A larger item has a list to itself."""
    batch: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        if batch and (len(batch) == max_items or total + size > max_bytes):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch
