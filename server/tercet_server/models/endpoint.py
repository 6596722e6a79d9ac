"""An embedder that calls an OpenAI-compatible `/embeddings` endpoint."""

import hashlib
import logging
import time
from collections.abc import Sequence
from itertools import batched

import httpx
import numpy as np

from tercet_server.common.errors import Exhausted
from tercet_server.models.embedder import ModelInfo, Vectors, estimated_token_starts

logger = logging.getLogger(__name__)

FINGERPRINT_PREFIX = "endpoint-"

_WINDOW_TOKENS = 400  # Tokens are only estimated, and many models refuse more than 512.
_BATCH_TEXTS = 32  # This is the default limit of Hugging Face's embedding server.
_QUERY_SECONDS, _PASSAGE_SECONDS = 5, 60
# After a failure, calls fail at once for a while, so that turns do not wait for an endpoint that hangs.
_PAUSE_SECONDS, _PAUSE_AFTER_TIMEOUT_SECONDS = 2, 30


class EndpointEmbedder:
    """Its `embed` methods raise `Unavailable` when the endpoint fails."""

    loaded = True

    def __init__(self, url: str, model: str, api_key: str | None) -> None:
        fingerprint = FINGERPRINT_PREFIX + hashlib.sha256(model.encode()).hexdigest()[:23]
        self.info = ModelInfo(model, fingerprint, _WINDOW_TOKENS)
        self._url = url.rstrip("/").removesuffix("/embeddings") + "/embeddings"
        self._http = httpx.Client(headers={"Authorization": f"Bearer {api_key}"} if api_key else {})
        self._failure, self._paused_until = "", 0.0

    def embed_queries(self, texts: Sequence[str]) -> Vectors:
        return self._embed(texts, _QUERY_SECONDS)

    def embed_passages(self, texts: Sequence[str]) -> Vectors:
        return self._embed(texts, _PASSAGE_SECONDS)

    def token_starts(self, text: str) -> list[int]:
        return estimated_token_starts(text)

    def close(self) -> None:
        self._http.close()

    def _embed(self, texts: Sequence[str], seconds: float) -> Vectors:
        if not texts:
            return np.empty((0, 0), np.float32)
        if time.monotonic() < self._paused_until:
            raise Exhausted(self._failure)
        try:
            vectors = np.vstack([self._request(batch, seconds) for batch in batched(texts, _BATCH_TEXTS)])
        except httpx.HTTPStatusError as error:  # Its body is not quoted, because it may repeat the key or the text.
            raise self._failed(f"it answered {error.response.status_code} {error.response.reason_phrase}") from None
        except httpx.TimeoutException:
            raise self._failed("it does not answer", _PAUSE_AFTER_TIMEOUT_SECONDS) from None
        except httpx.HTTPError as error:
            raise self._failed(f"it cannot be reached ({type(error).__name__})") from None
        except ValueError, LookupError, TypeError:
            raise self._failed("its answer is not one embedding for each text") from None
        unit: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
        return unit

    def _request(self, texts: Sequence[str], seconds: float) -> Vectors:
        body = {"model": self.info.name, "input": list(map(_within_window, texts)), "encoding_format": "float"}
        items = self._http.post(self._url, json=body, timeout=seconds).raise_for_status().json()["data"]
        vectors = np.array(
            [item["embedding"] for item in sorted(items, key=lambda item: item.get("index", 0))], np.float32
        )
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or not np.isfinite(vectors).all():
            raise ValueError
        return vectors

    def _failed(self, cause: str, pause: float = _PAUSE_SECONDS) -> Exhausted:
        self._failure = f"The embedding endpoint failed: {cause}. Check --embedding-url, --model and the key."
        self._paused_until = time.monotonic() + pause
        logger.error("%s Recall goes on with keywords.", self._failure)
        return Exhausted(self._failure)


def _within_window(text: str) -> str:
    starts = estimated_token_starts(text)
    return (text[: starts[_WINDOW_TOKENS]] if len(starts) > _WINDOW_TOKENS else text).strip() or "."
