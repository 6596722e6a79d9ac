"""A real model server: llama.cpp, running SmolLM2-135M-Instruct."""

import json
from pathlib import Path

import gguf
import httpx
import safetensors.torch
from huggingface_hub import snapshot_download

from dependencies import Process

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download():
    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["*/*"]))


def convert(folder, target):
    """Writes the model as a GGUF file. llama.cpp's own converter is not part of its packages."""
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)  # with the chat template

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
        weights, kind = tensor.float().numpy(), gguf.GGMLQuantizationType.F32
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring rows, and transformers halves
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        if weights.ndim == 2:
            kind = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaServer(Process):
    def __init__(self, folder, window):
        super().__init__(folder / "llama.log")
        self.url, self._file, self._window = f"http://127.0.0.1:{self.port}", folder / "model.gguf", window

    def start(self):
        convert(download(), self._file)
        flags = {
            "--model": self._file,
            "--port": self.port,
            "--ctx-size": self._window,
            "--parallel": 1,
            "--threads": 1,
        }
        return self.launch(["llama-server", "--jinja", *(item for pair in flags.items() for item in pair)])

    def ready(self):
        return super().ready() and httpx.get(f"{self.url}/health", trust_env=False).is_success
