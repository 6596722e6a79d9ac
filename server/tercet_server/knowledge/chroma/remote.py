"""A Chroma server that replicas share.

It is called through its HTTP API, because Chroma's own client has no timeout and would hang with the server.
"""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx
import numpy as np
import orjson

from tercet.errors import InvalidInput
from tercet_server.knowledge.chroma.collection import CONFIGURATION, ChromaDown, CollectionLost, Progress
from tercet_server.models.embedder import Vectors

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 3
_COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"


class RemoteCollection:
    def __init__(self, chroma: RemoteChroma, description: dict[str, Any]) -> None:
        self._chroma, self._name, self._path = chroma, description["name"], f"/{description['id']}"
        self.progress = Progress.of(description.get("metadata"))

    def nearest(self, vectors: Vectors, limit: int) -> list[list[str]]:
        return list(self._call("POST", "/query", query_embeddings=vectors, n_results=limit, include=[])["ids"])

    def get(self, ids: Sequence[str]) -> tuple[list[str], Vectors]:
        found = self._call("POST", "/get", ids=ids, include=["embeddings"])
        return found["ids"], np.array(found["embeddings"], np.float32)

    def add(self, ids: Sequence[str], vectors: Vectors) -> None:
        self._call("POST", "/upsert", ids=ids, embeddings=vectors)

    def delete(self, ids: Sequence[str]) -> None:
        self._call("POST", "/delete", ids=ids)

    def record(self, progress: Progress) -> None:
        self._call("PUT", "", new_metadata=progress._asdict())
        self.progress = progress

    def scrub(self) -> None:
        """The files are the Chroma server's."""

    def _call(self, method: str, action: str, **body: object) -> Any:
        return self._chroma.call(self._name, method, self._path + action, body)


class RemoteChroma:
    shared = True

    def __init__(self, url: str) -> None:
        try:
            address = urlsplit(url)
            valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InvalidInput("--chroma must be a URL such as http://chroma:8000.")
        self._http = httpx.Client(base_url=f"{address.scheme}://{address.netloc}", timeout=_TIMEOUT_SECONDS)
        self._open: dict[str, RemoteCollection] = {}
        self.down = False

    def open(self, name: str, create: bool) -> RemoteCollection | None:
        """Always asks the server, since another replica may have added to the collection."""
        creation = {"name": name, "configuration": CONFIGURATION, "get_or_create": True}
        try:
            description = self.call(name, "POST", "", creation) if create else self.call(name, "GET", f"/{name}")
        except CollectionLost:
            return None
        collection = self._open[name] = RemoteCollection(self, description)
        return collection

    def opened(self, name: str) -> RemoteCollection | None:
        return self._open.get(name)

    def close(self, name: str) -> None:
        self._open.pop(name, None)

    def close_all(self) -> None:
        self._http.close()

    def drop(self, name: str) -> None:
        self.close(name)
        with contextlib.suppress(CollectionLost):
            self.call(name, "DELETE", f"/{name}")

    def private_names(self) -> list[str]:
        return []

    def probe(self) -> None:
        """Once the server is down, no call waits for it until a probe finds it up again."""
        try:
            self._http.get("/api/v2/heartbeat").raise_for_status()
        except httpx.HTTPError as error:
            self._went_down(error)
        else:
            if self.down:
                logger.info("Chroma answers again.")
            self.down = False

    def call(self, name: str, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        """Makes one request about the collection `name`."""
        if self.down:
            raise ChromaDown
        content = body and orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
        try:
            reply = self._http.request(
                method, _COLLECTIONS + path, content=content or None, headers={"Content-Type": "application/json"}
            )
            if reply.status_code == httpx.codes.NOT_FOUND:
                raise CollectionLost
            # If the server can still delete the collection, the fault was the collection's and not the server's.
            failed = reply.status_code == httpx.codes.INTERNAL_SERVER_ERROR
            if failed and self._http.delete(f"{_COLLECTIONS}/{name}").is_success:
                logger.warning("The vector index %s is damaged (%s); rebuilding it from SQL.", name, reply.text[:200])
                raise CollectionLost
            return reply.raise_for_status().json()
        except (httpx.HTTPError, ValueError) as error:
            self._went_down(error)
            raise ChromaDown from error

    def _went_down(self, error: Exception) -> None:
        if not self.down:
            logger.error("Chroma does not answer (%s: %s); recall goes on with keywords.", type(error).__name__, error)
        self.down = True
