"""Chooses the embedder that a server's settings and stored knowledge ask for."""

from typing import NamedTuple

from tercet.defaults import DEFAULT_MODEL
from tercet.errors import InvalidInput, MissingExtra
from tercet.extras import needs
from tercet_server.models.embedder import Embedder, LazyEmbedder
from tercet_server.models.endpoint import FINGERPRINT_PREFIX, EndpointEmbedder
from tercet_server.runtime.settings import Settings

_FORMER_DEFAULT = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class StoredModel(NamedTuple):
    """The model that the stored knowledge was embedded with."""

    name: str = ""
    fingerprint: str = ""


def open_embedder(settings: Settings, stored: StoredModel | None = None) -> Embedder:
    """If the settings name no model, the stored one is kept."""
    stored = stored or StoredModel()
    from_endpoint = stored.fingerprint.startswith(FINGERPRINT_PREFIX)
    if settings.embedding_url:
        if not (name := settings.model or (stored.name if from_endpoint else "")):
            raise InvalidInput("--embedding-url needs --model, with the name that the endpoint gives its model.")
        return EndpointEmbedder(settings.embedding_url, name, settings.embedding_key)
    if from_endpoint:
        raise InvalidInput(
            f"The stored knowledge was embedded with {stored.name} by an endpoint. Pass its --embedding-url, or stop "
            "the server and run `tercet reindex`."
        )
    if settings.lazy_model:
        return LazyEmbedder(lambda: _load_for_request(settings.model, stored))
    return _load(settings.model, stored)


def _load(model: str | None, stored: StoredModel) -> Embedder:
    with needs("server"):
        from tercet_server.models import cache

    # A stored name may come from an imported file, so it never starts the download of an unknown model.
    keep = stored.name == _FORMER_DEFAULT or (stored.name and cache.holds(stored.name))
    return cache.load(model or (stored.name if keep else DEFAULT_MODEL))


def _load_for_request(model: str | None, stored: StoredModel) -> Embedder:
    """Reports a missing package as an error that reaches the client."""
    try:
        return _load(model, stored)
    except MissingExtra as error:
        raise InvalidInput(f"Notes need an embedding model, which this server cannot load. {error}") from None
