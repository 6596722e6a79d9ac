"""An optional model that reads a query together with each of the best passages, to order them better."""

import threading
from collections.abc import Sequence
from typing import Protocol

from tercet.errors import InvalidInput
from tercet.extras import needs

_MAX_TOKENS = 256  # of a query and a passage together


class Reranker(Protocol):
    def scores(self, query: str, passages: Sequence[str]) -> list[float]:
        """For each passage, the log-odds that it answers the query."""


class CrossEncoderReranker:
    """Runs a sentence-transformers cross-encoder, by name or folder. Unlike the embedder, it keeps torch loaded."""

    def __init__(self, model: str) -> None:
        with needs("server"):
            import torch
            from sentence_transformers import CrossEncoder
        try:
            self._model = CrossEncoder(model, device="cpu", max_length=_MAX_TOKENS, activation_fn=torch.nn.Identity())
        except Exception as error:  # The hub, the files and the model share no narrower type.
            raise InvalidInput(f"The reranker {model} cannot be used: {' '.join(str(error).split())[:400]}") from None
        if self._model.num_labels != 1:
            raise InvalidInput(f"{model} is not a reranker: it gives {self._model.num_labels} scores for a passage.")
        self._lock = threading.Lock()  # The tokenizer is not safe to share between threads.

    def scores(self, query: str, passages: Sequence[str]) -> list[float]:
        with self._lock:
            return list(self._model.predict([(query, text) for text in passages], show_progress_bar=False).tolist())
