"""Export a sentence-transformers model to ONNX: `python -m tercet_server.models.export MODEL FOLDER`.

Only this module imports torch, and it runs in a process of its own, so a server never holds torch.
"""

import dataclasses
import hashlib
import json
import logging
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from sentence_transformers import SentenceTransformer

from tercet_server.models import modernbert, tokenizer
from tercet_server.models.local import CARD, GRAPH, INPUTS, MIN_AGREEMENT, Card, LocalEmbedder

MAX_TOKENS = 512  # attention is quadratic, and a vector of more text than this finds little

# The export is verified on these.
PROBES = [
    "When does the night train to Vienna leave?",
    "Knead the dough for ten minutes, then let it rest under a damp cloth.",
    "def idempotency(call, attempts=3):\n    return next(filter(None, (call() for _ in range(attempts))))",
    "The tenant must give two months' notice in writing.",
    "Glaciers carve U-shaped valleys as they advance.",
    "My sister finally passed her violin exam!",
    "会议改到星期四下午三点，请带上季度报表。",
    "Take one tablet twice a day after meals.",
]


class _Whole(torch.nn.Module):  # type: ignore[misc]
    """Tokens in, one vector out: the transformer, its pooling and whatever follows."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, pooling_mask: Any) -> Any:
        transformer, *rest = self.model
        features = transformer({"input_ids": input_ids, "attention_mask": attention_mask})
        features["attention_mask"] = pooling_mask
        for module in rest:
            features = module(features)
        return features["sentence_embedding"]


def export(name: str, folder: Path) -> None:
    _progress(f"Fetching the embedding model {name}")
    options = {"attn_implementation": "eager", "dtype": torch.float32}  # eager attention is what the optimiser fuses
    model = SentenceTransformer(name, device="cpu", model_kwargs=options).eval()
    model.max_seq_length = min(model.max_seq_length, MAX_TOKENS)
    texts = [*PROBES, " ".join(PROBES * 8)]
    queries = model.encode_query(texts, normalize_embeddings=True)
    documents = model.encode_document(texts, normalize_embeddings=True)
    card = _card(name, model, queries)
    (folder / CARD).write_text(json.dumps(dataclasses.asdict(card)))
    model.tokenizer.backend_tokenizer.save(str(folder / tokenizer.GENERAL), pretty=False)
    tokenizer.write_pieces(folder, texts)

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        _progress("Converting it to ONNX; this happens once")
        _smooth(model, texts)
        is_cls = [getattr(module, "pooling_mode", None) for module in model][1:2] == ["cls"]
        modernbert.simplify(model[0].auto_model, is_cls and not (card.query_prompt or card.document_prompt))
        plain = _trace(model, Path(scratch) / "plain.onnx")
        _save(_quantised(plain, model[0].auto_model.config), folder)
        if (agreement := _agreement(folder, texts, queries, documents)) < MIN_AGREEMENT:
            _progress(f"In 8 bits it agrees with the original only to {agreement:.3f}, so it keeps full precision")
            _save(plain, folder)
            agreement = _agreement(folder, texts, queries, documents)
    if agreement < MIN_AGREEMENT:
        raise ValueError(f"its ONNX export agrees with the original only to {agreement:.3f}")
    _progress(f"Verified: its vectors agree with the original's to {agreement:.3f} or better")


def _card(name: str, model: Any, queries: Any) -> Card:
    default = model.prompts.get(model.default_prompt_name, "")
    query_prompt = model.prompts.get("query", default)
    document_prompt = next((model.prompts[k] for k in ("document", "passage", "corpus") if k in model.prompts), default)
    fingerprint = hashlib.sha256(repr((query_prompt, document_prompt, [type(m).__name__ for m in model])).encode())
    fingerprint.update(repr([getattr(module, "pooling_mode", None) for module in model]).encode())
    for weights in model.parameters():
        fingerprint.update(weights.detach().contiguous().numpy())
    framed = model.tokenizer.backend_tokenizer.encode(PROBES[0])
    first, last = framed.special_tokens_mask.index(0), len(framed) - framed.special_tokens_mask[::-1].index(0)
    return Card(
        name=Path(name).name if Path(name).is_dir() else name,
        fingerprint=fingerprint.hexdigest()[:32],
        max_tokens=model.max_seq_length,
        opening=framed.ids[:first],
        closing=framed.ids[last:],
        query_prompt=query_prompt,
        document_prompt=document_prompt,
        pools_prompt=all(getattr(module, "include_prompt", True) for module in model),
        probe=PROBES[0],
        probe_vector=queries[0].tolist(),
    )


def _smooth(model: Any, texts: list[str]) -> None:
    """A few outsized activations would use up the 8 bits of each feed-forward layer's second half. Dividing those
    channels, and multiplying their weights, leaves the result the same (SmoothQuant, by Xiao and others)."""
    layers = [m for m in model[0].modules() if isinstance(m, torch.nn.Linear) and m.in_features > m.out_features]
    seen: dict[Any, list[Any]] = {layer: [] for layer in layers}
    hooks = [
        layer.register_forward_pre_hook(lambda layer, inputs: seen[layer].append(inputs[0].abs().amax((0, 1))))
        for layer in layers
    ]
    model.encode(texts, batch_size=1)
    for layer, hook in zip(layers, hooks, strict=True):
        hook.remove()
        peaks = torch.stack(seen[layer]).amax(0).clone()
        scale = (peaks / peaks.quantile(0.9)).clamp(min=1) ** 0.75
        layer.weight.data *= scale
        layer.register_forward_pre_hook(lambda _, inputs, shrink=1 / scale: inputs[0] * shrink)


def _trace(model: Any, path: Path) -> Path:
    ids = model.tokenizer(PROBES[:1], return_tensors="pt")["input_ids"]
    torch.onnx.export(
        _Whole(model).eval(),
        (ids, torch.ones_like(ids), torch.ones_like(ids)),
        str(path),
        input_names=list(INPUTS),
        output_names=["vector"],
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in INPUTS},
        opset_version=17,
        dynamo=False,
    )
    return path


def _quantised(plain: Path, config: Any) -> Path:
    fusions = FusionOptions("bert")
    fusions.enable_embed_layer_norm = False  # fused, the word table would stay in floats, four times the size
    fusions.enable_skip_layer_norm = False  # its kernel takes three times as long as the two that it replaces
    fusions.disable_attention_mask()  # every text runs alone, so there is no padding to mask
    heads, width = config.num_attention_heads, config.hidden_size
    fused = optimize_model(str(plain), "bert", heads, width, optimization_options=fusions, opt_level=0)
    fused.save_model_to_file(str(plain.with_name("fused.onnx")), use_external_data_format=True)
    quantize_dynamic(
        plain.with_name("fused.onnx"),
        plain.with_name("int8.onnx"),
        op_types_to_quantize=["MatMul", "Attention", "Gather"],
        per_channel=True,
        reduce_range=True,  # full-range weights silently overflow on a CPU with AVX2 and no VNNI
        weight_type=QuantType.QInt8,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    return plain.with_name("int8.onnx")


def _save(graph: Path, folder: Path) -> None:
    """Weights in a file of their own are mapped, not read: sessions share them, and unused words cost no memory."""
    (folder / "weights.bin").unlink(missing_ok=True)
    onnx.save(onnx.load(graph), folder / GRAPH, save_as_external_data=True, location="weights.bin")


def _agreement(folder: Path, texts: list[str], queries: Any, documents: Any) -> float:
    embedder = LocalEmbedder(folder)
    ours = np.vstack([embedder.embed_queries(texts), embedder.embed_passages(texts)])
    embedder.close()
    return float((ours * np.vstack([queries, documents])).sum(axis=1).min())


def _progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the tracer warns of every branch; the verification is what counts
    logging.disable(logging.WARNING)
    try:
        export(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:
        print(f"{type(error).__name__}: {error}")  # the parent words the message
        sys.exit(1)
