"""Corrects the local token count with what the provider's usage and errors have shown."""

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
        state = replace(state, factor=target.starting_factor, ceiling=0)
    elif reported and (target.format.model.name or state.factor > 1):
        state = replace(state, factor=calibrated(state.factor, last.view.tokens, reported))
    same_sizing = last is not None and last.frame.sizing == target.sizing
    return replace(
        state,
        factor=max(state.factor, correction.factor),
        ceiling=correction.ceiling or state.ceiling,
        refused_tokens=correction.refused_tokens or (state.refused_tokens if same_sizing else 0),
        media_from=session.length + 1 if correction.drop_media else state.media_from,
    )


def _reported_tokens(start: Start, target: Target, request: AssembleRequest) -> int:
    """The provider's count of the last context, or 0."""
    if request.usage is not None:
        if tokens := target.format.input_tokens(request.usage):
            return tokens
        raise InvalidInput("`usage` must be the provider's usage object, with `prompt_tokens` or `input_tokens`.")
    # Only the first reply can have come from the last context.
    return 0 if start.rebuilt or start.resumed else next((m.details.usage for m in start.unseen if m.details.usage), 0)
