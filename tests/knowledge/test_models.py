"""Other models, as folders. A tiny one with prompts is made here, with as many dimensions as the default."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from servers import Server, free_port, tercet
from tercet import InvalidInput
from tercet.defaults import DEFAULT_MODEL
from tercet_server.knowledge.reindex import reindex
from tercet_server.models import cache
from tercet_server.runtime.settings import Settings

MAKE_MODEL = """
import json, string, sys, torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from transformers import BertConfig, BertModel, BertTokenizer

torch.manual_seed(0)
pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.printable[:94]]
pieces += ["##" + character for character in string.printable[:36]]
BertTokenizer(vocab={piece: id for id, piece in enumerate(pieces)}).save_pretrained(sys.argv[1])
shape = dict(hidden_size=384, num_hidden_layers=1, num_attention_heads=4, intermediate_size=512)
BertModel(BertConfig(vocab_size=len(pieces), **shape)).save_pretrained(sys.argv[1])
model = SentenceTransformer(
    modules=[Transformer(sys.argv[1], max_seq_length=64), Pooling(384, include_prompt=False)],
    prompts={"query": "question: ", "document": "the answer is: "},
)
model.save(sys.argv[1])
print(json.dumps([model.encode_query("cats").tolist(), model.encode_document("cats").tolist()]))
"""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A portable folder, and the original's vectors for one text as a query and as a document."""
    home = tmp_path_factory.mktemp("tiny")
    made = subprocess.run([sys.executable, "-c", MAKE_MODEL, home / "tiny"], stdout=subprocess.PIPE, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        fetched = tercet("model", "fetch", home / "portable", "--model", home / "tiny")
    assert fetched.returncode == 0, fetched.stderr
    vectors = np.array(json.loads(made.stdout))
    return home / "portable", vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_a_model_keeps_its_query_and_document_prompts(tiny):
    folder, (query, document) = tiny
    embedder = cache.load(str(folder))
    [asked] = embedder.embed_queries(["cats"])
    assert asked @ query > 0.999 > asked @ document
    assert embedder.embed_passages(["cats"])[0] @ document > 0.999


def test_a_portable_folder_serves_with_an_empty_home_and_no_torch(tiny, tmp_path):
    (home := tmp_path / "home").mkdir()
    env = {"HOME": str(home), "XDG_CACHE_HOME": "", "HF_HOME": str(home), "HF_HUB_OFFLINE": "1"}
    with Server(tmp_path, "--model", tiny[0], env=env | {"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        id = server.operator().remember("Cats purr", space="s")
        assert server.operator().recall("cats", space="s")[0].id == id
    imported = {line.rpartition("|")[2].strip() for line in server.log.read_text().splitlines()}
    assert imported & {"onnxruntime", "torch", "transformers"} == {"onnxruntime"}
    assert list(home.iterdir()) == []  # onnxruntime's telemetry would leave a device id


def test_another_model_is_refused_until_a_reindex_that_can_resume(tiny, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    def refusal(*flags):
        return tercet("serve", "--data", server.data, "--port", free_port(), *flags).stderr

    with Server(tmp_path, "--model", tiny[0]) as server:
        ids = server.operator().remember_many([*map(str, range(120)), "Our cat sleeps all winter"], space="s")
        assert "in use" in tercet("reindex", "--data", server.data).stderr
    assert "tercet reindex" in refusal("--model", DEFAULT_MODEL)

    with pytest.raises(KeyboardInterrupt):
        reindex(Settings(data=server.data), interrupt)
    assert "partly re-embedded" in refusal("--model", tiny[0])
    assert "Embedded 21 notes" in tercet("reindex", "--data", server.data).stdout
    with Server(tmp_path) as server:
        assert server.operator().recall("猫", space="s")[0].id == ids[-1]


def test_a_damaged_export_is_refused(tiny, tmp_path):
    cache.fetch(str(tiny[0]), tmp_path / "copy")
    weights = tmp_path / "copy/weights.bin"
    weights.write_bytes(bytes(weights.stat().st_size))
    with pytest.raises(InvalidInput, match="fetch it again"):
        cache.load(str(tmp_path / "copy"))


def test_a_folder_that_is_no_model_gives_one_message(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "empty").mkdir()
    result = tercet("serve", "--data", tmp_path / "data", "--port", free_port(), "--model", tmp_path / "empty")
    assert "cannot be used" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_lazy_server_without_the_models_packages_serves_sessions_and_names_the_extra(tmp_path):
    for name in ("torch", "sentence_transformers", "chromadb", "onnxruntime", "sentencepiece"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    with Server(tmp_path, "--lazy-model", env=env) as server, server.operator() as memory:
        assert memory.session("chat", spaces=["s"]).assemble([{"role": "user", "content": "Hi"}], budget=1000).messages
        with pytest.raises(InvalidInput, match=r"tercet\[server\]"):
            memory.remember("Cats purr", space="s")


@pytest.mark.setups("embedded")
def test_a_reranker_puts_the_answer_above_a_look_alike(memory, tmp_path):
    notes = ["People who live in Berlin have many museums.", "Berlin had 3,520,031 registered inhabitants in 2015."]

    def best(client):
        client.remember_many(notes, space="s")
        return client.recall("How many people live in Berlin?", space="s")[0].text

    with Server(tmp_path, "--reranker", "cross-encoder/ms-marco-MiniLM-L6-v2") as server:
        assert (best(memory), best(server.operator())) == tuple(notes)
