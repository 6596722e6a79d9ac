"""An embedder that runs an exported model in this process, with ONNX Runtime."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from itertools import batched
from pathlib import Path

import numpy as np
import onnxruntime

from tercet_server.models import tokenizer
from tercet_server.models.embedder import ModelInfo, Vectors

CARD, GRAPH = "tercet-model.json", "model.onnx"
INPUTS = ("input_ids", "attention_mask", "pooling_mask")
MIN_AGREEMENT = 0.97  # the least cosine between an exported model's vector and the original's
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Card:
    """What an export records of its model."""

    name: str
    fingerprint: str  # of the weights and prompts: equal fingerprints give comparable vectors
    max_tokens: int
    opening: list[int]  # the special tokens before a text
    closing: list[int]
    query_prompt: str
    document_prompt: str
    pools_prompt: bool
    probe: str
    probe_vector: list[float]  # the original model's, for `probe` as a query


class LocalEmbedder:
    """Every text runs alone. That wastes nothing on padding, and since 8-bit activations are scaled by their
    batch, it is also what makes a text's vector independent of the texts that came with it."""

    loaded = True

    def __init__(self, folder: Path) -> None:
        recorded = json.loads((folder / CARD).read_text())
        self.card = Card(**{field.name: recorded[field.name] for field in fields(Card)})
        self._dimension = len(self.card.probe_vector)
        self._pool = ThreadPoolExecutor(_CORES, "embed")
        sessions = [self._pool.submit(_session, folder / GRAPH, threads) for threads in (1, min(_CORES, 4))]
        self._tokenizer = tokenizer.load(folder)
        self._one_thread, self._all_threads = (session.result() for session in sessions)
        self._inputs = [tensor.name for tensor in self._one_thread.get_inputs()]
        self._prompt_tokens = {p: len(self._ids(p)) for p in (self.card.query_prompt, self.card.document_prompt)}
        window_tokens = self.card.max_tokens - self._prompt_tokens[self.card.document_prompt]
        self.info = ModelInfo(self.card.name, self.card.fingerprint, window_tokens)
        self._running: set[int] = set()
        self._queried_at = 0.0
        self._bulk_share = threading.Semaphore(max(1, _CORES // 2))

    def embed_queries(self, texts: Sequence[str]) -> Vectors:
        self._queried_at = time.monotonic()
        # Spreading one text over the cores only pays while they are idle.
        session = self._one_thread if self._running else self._all_threads
        vectors = [self._embed(session, self.card.query_prompt, text) for text in texts]
        return np.array(vectors, np.float32).reshape(-1, self._dimension)

    def embed_passages(self, texts: Sequence[str]) -> Vectors:
        if len(texts) <= 2:  # a single note does not queue behind a bulk load
            vectors = [self._embed(self._one_thread, self.card.document_prompt, text) for text in texts]
        else:
            # Only a few texts are queued at a time, so that callers take turns.
            batches = batched(texts, 8 * _CORES)
            vectors = [vector for batch in batches for vector in self._pool.map(self._in_bulk, batch)]
        return np.array(vectors, np.float32).reshape(-1, self._dimension)

    def token_starts(self, text: str) -> list[int]:
        return self._tokenizer.starts(text)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _in_bulk(self, text: str) -> Vectors:
        """While queries are coming in, half of the cores are left to them."""
        with self._bulk_share if time.monotonic() - self._queried_at < 1 else contextlib.nullcontext():
            return self._embed(self._one_thread, self.card.document_prompt, text)

    def _ids(self, text: str) -> list[int]:
        card = self.card
        room = card.max_tokens - len(card.opening) - len(card.closing)
        return card.opening + self._tokenizer.ids(text)[:room] + card.closing

    def _embed(self, session: onnxruntime.InferenceSession, prompt: str, text: str) -> Vectors:
        ids = np.array([self._ids(prompt + text) or [0]], np.int64)
        pooled = np.ones_like(ids)
        if prompt and not self.card.pools_prompt:
            pooled[0, : self._prompt_tokens[prompt] - len(self.card.closing)] = 0
        tensors = dict(zip(INPUTS, (ids, np.ones_like(ids), pooled), strict=True))
        self._running.add(threading.get_ident())
        try:
            vector: Vectors = session.run(None, {name: tensors[name] for name in self._inputs})[0][0]
        finally:
            self._running.discard(threading.get_ident())
        return vector / np.float32(np.sqrt(vector @ vector) or 1)


def _session(graph: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # It would keep a plan for every length of text.
    options.add_session_config_entry("session.force_spinning_stop", "1")  # The rest of the turn needs the cores.
    slower = ["SkipLayerNormFusion"]  # This fused kernel is slower than the two that it replaces.
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], disabled_optimizers=slower)
