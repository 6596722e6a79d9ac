"""The providers' HTTP endpoints as the proxy sees them: whole requests, whole replies and streams."""

from tercet_server.formats.endpoints.anthropic import MessagesEndpoint
from tercet_server.formats.endpoints.base import Endpoint
from tercet_server.formats.endpoints.chat import ChatEndpoint
from tercet_server.formats.endpoints.responses import ResponsesEndpoint

_ENDPOINTS = (ChatEndpoint(), ResponsesEndpoint(), MessagesEndpoint())


def endpoint_at(path: str) -> Endpoint | None:
    return next((endpoint for endpoint in _ENDPOINTS if endpoint.path.search(path)), None)
