"""Counts the proxy's requests, and estimates what it saved."""

from enum import StrEnum

from prometheus_client import CollectorRegistry, Counter

from tercet.v1 import sessions_pb2 as pb
from tercet_server.formats.cache_prices import input_cost
from tercet_server.formats.model_table import find_model
from tercet_server.transport.proxy.conversations import Conversation


class Outcome(StrEnum):
    MANAGED = "managed"  # Tercet built the request
    PASSED = "passed"  # it was not a turn of a conversation, and passed through
    FAILED_OPEN = "failed_open"  # Tercet failed, and the request passed through
    REFUSED = "refused"  # the proxy answered with an error of its own
    UNRECORDED = "unrecorded"  # Tercet built the request, and then failed to store the reply


class Savings:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry
        self._requests = Counter("tercet_proxy_requests", "Requests to the proxy.", ["outcome"], registry=registry)
        self._tokens = Counter("tercet_proxy_input_tokens", "Estimated input.", ["request"], registry=registry)
        self._cost = Counter("tercet_proxy_input_cost", "The same, with caching.", ["request"], registry=registry)
        for outcome in Outcome:
            self._requests.labels(outcome)

    def count(self, outcome: Outcome) -> None:
        self._requests.labels(outcome).inc()

    def add_sent(self, context: pb.Context) -> None:
        """Adds one call to the model. A client's request can take several."""
        self._add("sent", context.report.tokens, context.report.reused_tokens)

    def add_cached_call(self, tokens: int) -> None:
        """Adds a call that repeats a context which the model has just read."""
        self._add("sent", tokens, tokens)

    def add_unchanged(self, conversation: Conversation, context: pb.Context, model: str, received_bytes: int) -> None:
        """Adds what the client's own request would have cost, taking it to have as many tokens to a byte as ours."""
        report, before = context.report, conversation.received_bytes
        tokens_a_byte = report.tokens / len(context.request_json.encode())
        tokens = int(received_bytes * tokens_a_byte)
        tokens = min(tokens, find_model(model, 0, {}).window or tokens)  # The client would have compacted by then.
        uncached = report.tokens - report.reused_tokens  # Until something is cut, both have the same new messages.
        if before and report.cuts:
            uncached = int(max(0, received_bytes - before) * tokens_a_byte)
        self._add("unchanged", tokens, max(0, tokens - uncached))
        conversation.received_bytes = received_bytes

    def _add(self, request: str, tokens: int, cached: int) -> None:
        self._tokens.labels(request).inc(tokens)
        self._cost.labels(request).inc(input_cost(tokens, cached))

    def requests(self, outcome: Outcome) -> int:
        return int(self._value("requests", outcome=outcome))

    def summary(self) -> str:
        sent, unchanged = (int(self._value("input_tokens", request=kind)) for kind in ("sent", "unchanged"))
        if not unchanged:
            return "No conversation went through Tercet."
        saved = 1 - self._value("input_cost", request="sent") / self._value("input_cost", request="unchanged")
        count = self.requests(Outcome.MANAGED)
        change = f"saved about {saved:.0%} of" if saved >= 0 else f"added about {-saved:.0%} to"
        return (
            f"Tercet {change} the input cost, with caching: {count:,} request{'s' * (count != 1)}, "
            f"about {sent:,} tokens sent instead of {unchanged:,}."
        )

    def _value(self, name: str, **labels: str) -> float:
        return self._registry.get_sample_value(f"tercet_proxy_{name}_total", labels) or 0
