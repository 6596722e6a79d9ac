"""The provider behind the proxy. This is the only place that a caller's API key is sent to."""

import urllib.request
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from tercet.channel import is_loopback
from tercet.errors import InvalidInput

Post = Callable[[bytes], AbstractAsyncContextManager[aiohttp.ClientResponse]]  # sends a body to the model

# These describe one connection, or a body that the proxy frames anew.
_NOT_RELAYED = frozenset(
    ("connection", "keep-alive", "proxy-authorization", "te", "trailer", "transfer-encoding", "upgrade", "expect")
) | {"host", "content-length"}


class Upstream:
    def __init__(self, url: str) -> None:
        try:
            self.url = URL(url.strip().rstrip("/"))
        except ValueError:
            self.url = URL()
        if self.url.scheme not in ("http", "https") or not self.url.host or self.url.query_string or self.url.user:
            raise InvalidInput("Write the upstream as https://HOST or https://HOST/PATH, with no user or query.")
        direct = is_loopback(f"{self.url.host}:0") or urllib.request.proxy_bypass(self.url.host)
        self._via = None if direct else urllib.request.getproxies().get(self.url.scheme)

    def send(
        self, http: aiohttp.ClientSession, request: web.Request, target: str, body: bytes, *, rewritten: bool = False
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Sends the request to `target`, which is a path and query as the client wrote them.

        The reply to a `rewritten` request is decompressed, because the proxy reads it. Others pass byte for byte.
        """
        headers = relayed(request.headers)
        if rewritten:
            headers.popall("Content-Encoding", None)
            headers.popall("Idempotency-Key", None)  # One request of the client's can become several different ones.
            headers["Accept-Encoding"] = "gzip"
        base = str(self.url).rstrip("/")
        if base.endswith("/v1") and target.startswith("/v1/"):  # Users put /v1 in either URL, or in both.
            base = base.removesuffix("/v1")
        return http.request(
            request.method,
            URL(base + target, encoded=True),
            headers=headers,
            data=body or None,
            proxy=self._via,
            allow_redirects=False,
            auto_decompress=rewritten,
        )


def new_session() -> aiohttp.ClientSession:
    """It adds no header and keeps no cookie. It waits for as long as the client does."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
    )


def is_stream(response: aiohttp.ClientResponse) -> bool:
    # Codex's backend streams without naming a content type.
    return "event-stream" in response.headers.get("Content-Type", response.request_info.headers.get("Accept", ""))


def relayed(headers: Mapping[str, str], *dropped: str) -> CIMultiDict[str]:
    unwanted = _NOT_RELAYED.union(dropped)
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if name.lower() not in unwanted and not name.lower().startswith("x-tercet-")
    )
