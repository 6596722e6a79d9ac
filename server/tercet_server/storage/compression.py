"""Stores long JSON compressed. Short JSON would gain little, and stays as it is."""

import threading

import zstandard

_FROM_BYTES = 600
_MOST_BYTES = 2**29  # several times the largest request
_PACKED = zstandard.FRAME_HEADER  # No JSON text starts with these bytes.


class _Codecs(threading.local):
    """Each thread keeps its codecs. They are not thread-safe, and making one costs more than compressing a message."""

    def __init__(self) -> None:
        self.compressor, self.decompressor = zstandard.ZstdCompressor(level=1), zstandard.ZstdDecompressor()


_CODECS = _Codecs()


def pack(json: bytes) -> bytes:
    return json if len(json) < _FROM_BYTES else _CODECS.compressor.compress(json)


def unpack(stored: bytes) -> bytes:
    """Raises ValueError if it is damaged."""
    if stored[:4] != _PACKED:
        return stored
    try:
        if zstandard.frame_content_size(stored) > _MOST_BYTES:
            raise ValueError("it claims to be larger than any text")
        return _CODECS.decompressor.decompress(stored)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
