"""An exported model's tokenizer.

A Unigram vocabulary is also written for sentencepiece, which holds 250,000 pieces in a fraction of the time and memory.
"""

import base64
import json
from collections.abc import Sequence
from pathlib import Path

import sentencepiece
import tokenizers

GENERAL, PIECES = "tokenizer.json", "tokenizer.model"


class General:
    def __init__(self, path: Path) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def ids(self, text: str) -> list[int]:
        """Without the special tokens at either end."""
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def starts(self, text: str) -> list[int]:
        """The offset of each token. The batch call releases the interpreter lock, which matters for a long text."""
        return [start for start, _ in self._tokenizer.encode_batch([text], add_special_tokens=False)[0].offsets]


class Pieces:
    def __init__(self, path: Path) -> None:
        self._processor = sentencepiece.SentencePieceProcessor(model_file=str(path), num_threads=1)

    def ids(self, text: str) -> list[int]:
        return list(self._processor.encode(text))

    def starts(self, text: str) -> list[int]:
        return [start for start, _ in self._processor.encode(text, return_type="offset_mapping")["offsets"]]


def load(folder: Path) -> General | Pieces:
    return Pieces(folder / PIECES) if (folder / PIECES).exists() else General(folder / GENERAL)


def write_pieces(folder: Path, probes: Sequence[str]) -> None:
    """Converts the folder's tokenizer, if it can be, and keeps the result if it cuts the probes the same way."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    described = json.loads((folder / GENERAL).read_bytes())
    vocabulary, normalizer = described["model"], described["normalizer"] or {}
    steps = normalizer.get("normalizers", [normalizer])
    table = next((step["precompiled_charsmap"] for step in steps if step.get("type") == "Precompiled"), None)
    if vocabulary["type"] != "Unigram" or vocabulary.get("byte_fallback") or vocabulary["unk_id"] is None or not table:
        return
    kinds = {token["id"]: "CONTROL" for token in described["added_tokens"]} | {vocabulary["unk_id"]: "UNKNOWN"}
    model = ModelProto(normalizer_spec={"precompiled_charsmap": base64.b64decode(table)})
    for id, (piece, score) in enumerate(vocabulary["vocab"]):
        model.pieces.add(piece=piece, score=score, type=kinds.get(id, "NORMAL"))
    (folder / PIECES).write_bytes(model.SerializeToString())
    general, pieces = General(folder / GENERAL), Pieces(folder / PIECES)
    same = all(general.ids(probe) == pieces.ids(probe) for probe in probes)
    (folder / (GENERAL if same else PIECES)).unlink()
