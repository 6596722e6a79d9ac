"""Chooses the embedder that a server's settings ask for."""

from tercet.errors import InvalidInput, MissingExtra
from tercet.extras import needs
from tercet_server.models.embedder import Embedder, LazyEmbedder
from tercet_server.runtime.settings import Settings


def open_embedder(settings: Settings) -> Embedder:
    if settings.lazy_model:
        return LazyEmbedder(lambda: _load_for_request(settings.model))
    return _load(settings.model)


def _load(model: str) -> Embedder:
    with needs("server"):
        from tercet_server.models import cache

    return cache.load(model)


def _load_for_request(model: str) -> Embedder:
    """Reports a missing package as an error that reaches the client."""
    try:
        return _load(model)
    except MissingExtra as error:
        raise InvalidInput(f"Notes need an embedding model, which this server cannot load. {error}") from None
