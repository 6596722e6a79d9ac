"""Embeddings from a local server that speaks OpenAI's protocol."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from servers import Server, eventually, free_port, tercet
from tercet import Unavailable
from tercet.defaults import DEFAULT_MODEL
from tercet_server.models import cache


@pytest.fixture
def endpoint():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked = (self.path, self.headers["Authorization"], request["model"], all(request["input"]))
            vectors = 3 * embedder.embed_queries(request["input"])  # Not every endpoint gives unit vectors.
            data = [{"index": i, "embedding": vector} for i, vector in enumerate(vectors.tolist())]
            self.send_response(http.status if asked == ("/v1/embeddings", "Bearer dummy", "far", True) else 400)
            self.end_headers()
            self.wfile.write(json.dumps({"data": data[::-1]}).encode())

        def log_message(self, *arguments):
            pass

    with (
        contextlib.closing(cache.load(DEFAULT_MODEL)) as embedder,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http,
    ):
        http.status, http.url = 200, f"http://127.0.0.1:{http.server_port}/v1"
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield http
        http.shutdown()


def test_an_endpoint_embeds_and_while_it_is_down_recall_goes_on_by_keywords(endpoint, tmp_path):
    flags, env = ("--embedding-url", endpoint.url, "--model", "far"), {"TERCET_EMBEDDING_KEY": "dummy"}
    with Server(tmp_path, *flags, env=env) as server, server.operator() as memory:
        cat, _ = memory.remember_many(["Our cat sleeps all winter", "The train leaves at dawn"], space="s")
        assert memory.recall("猫", space="s")[0].id == cat

        endpoint.status = 503
        hits = memory.recall("winter", space="s")
        assert (hits[0].id, hits.degraded) == (cat, True)
        asking = [{"role": "user", "content": "Does our cat sleep?"}]
        report = memory.session("chat", spaces=["s"]).assemble(asking, budget=4000).report
        assert (report.notes, report.degraded) == ([cat], True)
        with pytest.raises(Unavailable, match="answered 503"):
            memory.remember("Dogs bark", space="s")
        assert memory.count_notes("s") == 2

        endpoint.status = 200
        eventually(lambda: not memory.recall("猫", space="s").degraded)
    assert "dummy" not in server.log.read_text()
    assert "--embedding-url" in tercet("serve", "--data", server.data, "--port", free_port()).stderr
