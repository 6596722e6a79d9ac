"""Stores long JSON compressed. Short JSON would gain little, and stays as it is."""

import threading
from compression import zstd

_FROM_BYTES = 600
_MOST_BYTES = 2**29  # several times the largest request
_PACKED = b"\x28\xb5\x2f\xfd"  # These bytes start every zstd frame, and no JSON text.


class _PerThread(threading.local):
    """Each thread keeps its compressor, because making one costs as much as compressing a message."""

    def __init__(self) -> None:
        self.compressor = zstd.ZstdCompressor(level=1)


_THREAD = _PerThread()


def pack(json: bytes) -> bytes:
    return json if len(json) < _FROM_BYTES else _THREAD.compressor.compress(json, zstd.ZstdCompressor.FLUSH_FRAME)


def unpack(stored: bytes) -> bytes:
    """Raises ValueError if it is damaged."""
    if stored[:4] != _PACKED:
        return stored
    try:
        size = zstd.get_frame_info(stored).decompressed_size
        if size is None or size > _MOST_BYTES:
            raise ValueError("it does not state the size of a text")
        return zstd.decompress(stored)
    except zstd.ZstdError as error:
        raise ValueError(str(error)) from None
