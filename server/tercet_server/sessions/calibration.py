"""Keeps what the provider's replies and errors have shown: how it counts, what it refuses, and its container."""

from dataclasses import replace

from tercet.errors import InvalidInput
from tercet_server.context.budget import calibrated
from tercet_server.context.view import State
from tercet_server.sessions.loading import Start
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.request import AssembleRequest, Target
from tercet_server.sessions.store import Session


def calibrated_state(
    start: Start, last: ContextRecord | None, target: Target, request: AssembleRequest, session: Session
) -> State:
    state, correction, reported = start.view.state, request.correction, _reported_tokens(start, target, request)
    if last is None or last.frame.sizing.model != target.sizing.model:
        factor, overhead, state = target.starting_factor, 0, replace(state, ceiling=0)
    elif reported and (target.format.model.name or state.factor > 1):
        factor, overhead = calibrated(state.factor, last.view.state.overhead, last.view.tokens, reported)
    else:
        factor, overhead = state.factor, last.view.state.overhead
    if ran := next((message.details for message in reversed(start.unseen) if message.details.container), None):
        state = replace(state, container=ran.container, container_expires=ran.container_expires)
    same_sizing = last is not None and last.frame.sizing == target.sizing
    return replace(
        state,
        factor=max(factor, correction.factor),
        overhead=overhead,
        cache_ttl=target.format.model.cache_ttl,
        ceiling=correction.ceiling or state.ceiling,
        refused_tokens=correction.refused_tokens or (state.refused_tokens if same_sizing else 0),
        media_from=session.length + 1 if correction.drop_media else state.media_from,
    )


def _reported_tokens(start: Start, target: Target, request: AssembleRequest) -> int:
    """The provider's count of the last context, or 0."""
    if request.usage is not None:
        if target.format.input_tokens(request.usage):
            return target.format.context_tokens(request.usage)
        raise InvalidInput("`usage` must be the provider's usage object, with `prompt_tokens` or `input_tokens`.")
    # Only the first reply can have come from the last context.
    return 0 if start.rebuilt or start.resumed else next((m.details.usage for m in start.unseen if m.details.usage), 0)
