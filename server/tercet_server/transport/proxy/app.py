"""The proxy's front door: who may come in, which requests are turns, and what happens when Tercet fails."""

import functools
import json
import logging
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from cachetools import LRUCache
from yarl import URL

from tercet.channel import is_loopback
from tercet.defaults import MAX_REQUEST_BYTES
from tercet.errors import InvalidInput, PermissionDenied, TercetError, Unauthenticated
from tercet.v1 import audit_pb2
from tercet_server.formats.endpoints import endpoint_at
from tercet_server.formats.endpoints.base import Endpoint, NotATurn
from tercet_server.transport.http.statuses import status_of
from tercet_server.transport.proxy import bodies, upstream
from tercet_server.transport.proxy.conversations import Family
from tercet_server.transport.proxy.exchange import Exchange
from tercet_server.transport.proxy.failures import log_failure
from tercet_server.transport.proxy.history import Outliner, digest
from tercet_server.transport.proxy.link import ServerLink
from tercet_server.transport.proxy.options import TOKEN_HEADER, TurnOptions, conversation_ids, credentials
from tercet_server.transport.proxy.savings import Outcome, Savings
from tercet_server.transport.proxy.summaries import Summaries
from tercet_server.transport.proxy.turn import Turn
from tercet_server.transport.proxy.upstream import Upstream

logger = logging.getLogger(__name__)

# Clients that are told of a small usage send an ever longer history, of which Tercet takes only the end.
MAX_BODY_BYTES = 4 * MAX_REQUEST_BYTES
_MAX_FAMILIES = 2000
_CARRIES_MESSAGES = re.compile(r"/(messages|responses|completions)(/|$)")  # such as /messages/count_tokens


@dataclass(frozen=True)
class Route:
    """Requests whose path starts with `prefix` go to `upstream`, without the prefix."""

    prefix: str
    upstream: Upstream
    by_header: Mapping[str, Upstream] = field(default_factory=dict)  # for requests that carry this header

    def upstream_for(self, request: web.Request) -> Upstream:
        return next((other for name, other in self.by_header.items() if name in request.headers), self.upstream)


class Proxy:
    def __init__(self, link: ServerLink, options: TurnOptions, savings: Savings, needs_token: bool) -> None:
        self._link, self._options, self._savings, self._needs_token = link, options, savings, needs_token
        self._families: LRUCache[bytes, Family] = LRUCache(_MAX_FAMILIES)
        self._outliner, self._summaries = Outliner(), Summaries(savings)

    def application(self, routes: list[Route]) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.cleanup_ctx.append(self._connections)
        for route in routes:
            app.router.add_route("*", route.prefix + "/{path:.*}", functools.partial(self._handle, route))
        return app

    async def _connections(self, _: web.Application) -> AsyncIterator[None]:
        async with upstream.new_session() as self._http:
            yield
            await self._summaries.close()
        await self._link.disconnect()

    async def _handle(self, route: Route, request: web.Request) -> web.StreamResponse:
        provider, target = route.upstream_for(request), request.rel_url.raw_path_qs.removeprefix(route.prefix)
        try:
            await self._admit(request)
            if request.headers.get("Upgrade", "").lower() == "websocket":  # On this status, Codex falls back to HTTP.
                return _error(426, "invalid_request_error", "Tercet's proxy takes HTTP requests, and no WebSocket.")
            body, path = await request.read(), target.partition("?")[0]
            if request.method == "POST" and (endpoint := endpoint_at(path)):
                if response := await self._take_turn(request, provider, target, endpoint, body):
                    return response
            elif body and self._options.redacts and _CARRIES_MESSAGES.search(path):
                raise InvalidInput("This call would send messages without their redaction, so it is not forwarded.")
            else:
                self._savings.count(Outcome.PASSED)
            return await self._pass_through(request, provider, target, body)
        except TercetError as error:
            self._savings.count(Outcome.REFUSED)
            return _error(status_of(error), f"tercet_{error.status.lower()}", f"Tercet: {error}")
        except (aiohttp.ClientError, TimeoutError) as error:
            # The error's own text may hold the URL, and a URL may hold a key.
            message = f"Tercet's proxy got no answer from {provider.url} ({type(error).__name__})."
            logger.warning("%s", message)
            return _error(502, "api_error", message)

    async def _admit(self, request: web.Request) -> None:
        if self._needs_token:
            if not request.headers.get(TOKEN_HEADER):
                raise Unauthenticated("Beyond loopback, send a Tercet token in the header X-Tercet-Token.")
            await self._link.call(audit_pb2.ListSessionsRequest(name="-", page_size=1), request.headers[TOKEN_HEADER])
        # Any web page can make a browser post to loopback, and would then act with this proxy's own token.
        elif not all(map(_is_local, [f"//{request.host}", request.headers.get("Origin", "//localhost")])):
            raise PermissionDenied("On loopback the proxy answers only to localhost, and to no other site's pages.")

    async def _take_turn(
        self, request: web.Request, provider: Upstream, target: str, endpoint: Endpoint, body: bytes
    ) -> web.StreamResponse | None:
        """None if the request is to be forwarded as it came."""
        options, turn = self._options.overridden_by(request.headers), None
        try:
            try:
                plain = bodies.decompressed(body, request.headers.get("Content-Encoding", ""), MAX_BODY_BYTES)
                turn = self._turn(request, provider, endpoint, options, plain)
                context = await turn.begin()
            except Exception as error:
                self._forward_or_raise(error, options, brought_token=TOKEN_HEADER in request.headers)
                return None
            self._savings.count(Outcome.MANAGED)
            post = functools.partial(provider.send, self._http, request, target, rewritten=True)
            exchange = Exchange(request, endpoint, turn, post, self._savings)
            try:
                return await exchange.run(context)
            finally:
                if answered := exchange.answered_context:  # A request that got no reply costs nothing either way.
                    self._savings.add_unchanged(turn.conversation, context, turn.model, len(plain))
                    if options.summarise and answered.report.nearly_full:
                        session_id, tokens = turn.conversation.session_id, answered.report.tokens
                        self._summaries.start(session_id, endpoint.format, tokens, turn.call, post)
        finally:
            if turn:
                turn.answered.set()

    def _turn(
        self, request: web.Request, provider: Upstream, endpoint: Endpoint, options: TurnOptions, body: bytes
    ) -> Turn:
        try:
            fields = json.loads(body)
        except ValueError, RecursionError:
            fields = None
        if not isinstance(fields, dict):
            raise InvalidInput("The request's body is not a JSON object.")
        given, ids = endpoint.split(fields), conversation_ids(request.headers)
        owner = str(provider.url), credentials(request.headers, request.query), given.end_user, ids

        def family(first_message: bytes) -> Family:
            # Only this digest is kept of a credential. It names the sessions, so that no other key reaches them.
            key = digest([owner, endpoint.format, options.of_session, bool(given.tools), first_message])
            return self._families.setdefault(key, Family(f"proxy-{key[:10].hex()}"))

        call = functools.partial(self._link.call, token=request.headers.get(TOKEN_HEADER))
        return Turn(call, endpoint, given, options, self._outliner, bool(ids), family)

    def _forward_or_raise(self, error: Exception, options: TurnOptions, brought_token: bool) -> None:
        if isinstance(error, PermissionDenied) and brought_token:
            raise error
        if isinstance(error, NotATurn) and options.may_be_skipped:
            logger.info("A request was forwarded unchanged, because %s.", error)
            self._savings.count(Outcome.PASSED)
        elif isinstance(error, NotATurn):
            raise InvalidInput(f"The request cannot get its task or redaction, because {error}.")
        elif options.may_be_skipped:
            log_failure("Tercet failed on a request, which was forwarded unchanged", error)
            self._savings.count(Outcome.FAILED_OPEN)
        else:
            log_failure("Tercet failed on a request, which was refused because it has a task or a redaction", error)
            raise error if isinstance(error, TercetError) else TercetError("The proxy failed; see its log.")

    async def _pass_through(
        self, request: web.Request, provider: Upstream, target: str, body: bytes
    ) -> web.StreamResponse:
        async with provider.send(self._http, request, target, body) as answer:
            response = web.StreamResponse(status=answer.status, headers=upstream.relayed(answer.headers))
            response.content_length = answer.content_length
            await response.prepare(request)
            try:
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            except aiohttp.ClientError, ConnectionError:
                if request.transport:  # The status has been sent, so only a broken connection can tell the client.
                    request.transport.close()
            return response


def _is_local(url: str) -> bool:
    try:
        return is_loopback(f"{URL(url).host}:0")
    except ValueError:
        return False


def _error(status: int, kind: str, message: str) -> web.Response:
    """Every provider's SDK reads this shape."""
    return web.json_response({"type": "error", "error": {"type": kind, "message": message}}, status=status)
