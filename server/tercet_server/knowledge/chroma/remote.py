"""A Chroma server that replicas share."""

import contextlib
import logging
from collections.abc import Iterator
from urllib.parse import urlsplit

from tercet.errors import InvalidInput
from tercet_server.knowledge.chroma.collection import Collection, Down, Lost, connect, get_or_create

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 3


class Remote:
    max_open = 10_000  # only handles

    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        try:
            host, port = address.hostname, address.port or (443 if address.scheme == "https" else 80)
        except ValueError:
            host = None
        if address.scheme not in ("http", "https") or not host:
            raise InvalidInput("--chroma must be a URL such as http://chroma:8000.")
        self._api = connect(
            chroma_api_impl="chromadb.api.fastapi.FastAPI",
            chroma_server_host=host,
            chroma_server_http_port=port,
            chroma_server_ssl_enabled=address.scheme == "https",
        )
        self._api._session.timeout = _TIMEOUT_SECONDS  # the client has none, and no setting for one
        self.down = False

    def open(self, name: str, create: bool) -> Collection | None:
        with contextlib.suppress(Lost), self.failures(name):
            model = get_or_create(self._api, name) if create else self._api.get_collection(name)
            return Collection(name, self._api, model, self.failures, contextlib.nullcontext())
        return None

    def close(self, collection: Collection) -> None:
        collection.closed = True

    def drop(self, name: str) -> None:
        with contextlib.suppress(Lost), self.failures(name):
            self._api.delete_collection(name)

    def probe(self) -> None:
        """Once it is down no call waits for it, until this finds it up again."""
        try:
            self._api.heartbeat()
        except Exception as error:
            self._went_down(error)
        else:
            if self.down:
                logger.info("Chroma answers again.")
            self.down = False

    @contextlib.contextmanager
    def failures(self, name: str) -> Iterator[None]:
        from chromadb.errors import InternalError, NotFoundError

        if self.down:
            raise Down
        try:
            yield
        except (Lost, NotFoundError) as error:
            raise Lost from error
        except Exception as error:
            if isinstance(error, InternalError) and self._deleted(name):
                logger.warning("The vector index %s is damaged (%s); rebuilding it from SQL.", name, error)
                raise Lost from error
            self._went_down(error)
            raise Down from error

    def _deleted(self, name: str) -> bool:
        try:
            self._api.delete_collection(name)
        except Exception:  # then the fault is the server's, not the collection's
            return False
        return True

    def _went_down(self, error: Exception) -> None:
        if not self.down:
            logger.error("Chroma does not answer (%s: %s); recall goes on with keywords.", type(error).__name__, error)
        self.down = True
