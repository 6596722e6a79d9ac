"""Counts what turns do, and traces their steps. Neither holds any text of a message."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter

from tercet_server.context.budget import in_model_tokens
from tercet_server.context.turn import Rewrite, Turn
from tercet_server.context.view import FragmentKind, View
from tercet_server.runtime.tracing import Attributes, Tracer
from tercet_server.sessions.records import ContextRecord, context_id


@dataclass
class TurnTrace:
    """What one turn has done so far."""

    steps: list[tuple[str, int]] = field(default_factory=list)  # each with its start, in nanoseconds since 1970
    context: ContextRecord | None = None
    tokens_in: int = 0
    recalls: tuple[str, ...] = ()  # the sources that brought something new into the context

    def begin(self, step: str) -> None:
        self.steps.append((step, time.time_ns()))

    def end(self, before: View, turn: Turn, context: ContextRecord) -> None:
        self.context, self.tokens_in = context, in_model_tokens(turn.counter.parts(turn.new, turn.trigger), turn.factor)
        if context.view.notes.keys() - before.notes.keys():
            self.recalls += ("notes",)
        if turn.earlier.groups and any(fragment.kind is FragmentKind.EARLIER for fragment in context.added):
            self.recalls += ("history",)


class TurnMonitor:
    def __init__(self, tracer: Tracer | None) -> None:
        self._tracer, self.registry = tracer, CollectorRegistry()
        self._tokens = {
            "in": self._counter("tercet_tokens_in", "Tokens of the messages that turns took in."),
            "sent": self._counter("tercet_tokens_sent", "Tokens of the contexts that turns gave."),
            "reused": self._counter("tercet_tokens_reused", "Tokens sent that the provider's cache can serve."),
        }
        self._compactions = self._counter("tercet_compactions", "Turns that compacted their context.")
        self._rewrites = self._counter("tercet_rewrites", "Turns that did not extend the last context.", "reason")
        self._recalls = self._counter("tercet_recalls", "Turns that recalled something new.", "source")

    @contextlib.contextmanager
    def watching(self, session_id: str) -> Iterator[TurnTrace]:
        trace, error = TurnTrace(), ""
        try:
            yield trace
        except Exception as raised:
            error = type(raised).__name__  # Its message may quote users' text.
            raise
        finally:
            attributes: Attributes = {"tercet.session_id": session_id}
            if trace.context:
                attributes["tercet.context_id"] = context_id(session_id, trace.context.number)
                attributes |= self._count(trace, trace.context)
            if self._tracer:
                self._tracer.record("tercet.turn", trace.steps, attributes, error)

    def close(self) -> None:
        if self._tracer:
            self._tracer.close()

    def _count(self, trace: TurnTrace, context: ContextRecord) -> Attributes:
        """Adds the turn to the counters, and gives the same figures for its span."""
        sent, rewrite = in_model_tokens(context.view.tokens, context.view.state.factor), context.frame.rewrite
        tokens = {"in": trace.tokens_in, "sent": sent, "reused": context.frame.reused_tokens}
        for name, count in tokens.items():
            self._tokens[name].inc(count)
        if rewrite:
            self._rewrites.labels(rewrite.value).inc()
            self._compactions.inc(rewrite is Rewrite.COMPACTION)
        for source in trace.recalls:
            self._recalls.labels(source).inc()
        figures: Attributes = {f"tercet.tokens_{name}": count for name, count in tokens.items()}
        return figures | {"tercet.rewrite": str(rewrite or ""), "tercet.recalls": trace.recalls}

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(name, description, labels, registry=self.registry)
