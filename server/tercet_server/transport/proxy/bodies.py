"""Decompresses a request's body. Codex compresses its requests when it is signed in with ChatGPT."""

import gzip
import io
import zlib
from compression import zstd

from tercet.errors import InvalidInput


def decompressed(body: bytes, encoding: str, max_bytes: int) -> bytes:
    if (encoding := encoding.strip().lower()) in ("", "identity"):
        return body
    if encoding not in ("gzip", "zstd"):
        raise InvalidInput("The request's Content-Encoding is neither gzip nor zstd.")
    try:
        with (gzip.open if encoding == "gzip" else zstd.open)(io.BytesIO(body), "rb") as file:
            plain: bytes = file.read(max_bytes + 1)
    except OSError, EOFError, zlib.error, zstd.ZstdError:
        raise InvalidInput(f"The request's body is not valid {encoding}.") from None
    if len(plain) > max_bytes:
        raise InvalidInput(f"The request's body has more than {max_bytes:,} bytes.")
    return plain
