"""The budget of a request that names none."""

import itertools
from collections.abc import Sequence

from tercet.defaults import PROXY_HISTORY_TOKENS
from tercet_server.context.budget import plan_budget
from tercet_server.context.policy import Policy
from tercet_server.context.tokens import token_counter
from tercet_server.formats import format_for
from tercet_server.formats.endpoints.base import ClientRequest
from tercet_server.formats.model_table import find_model
from tercet_server.transport.proxy.history import Outline


def default_budget(format: str, request: ClientRequest, prompt: Outline, history: Sequence[Outline]) -> int:
    """Room for the history, on top of what the client cannot do without. It never exceeds a known window.

    That is the system prompt, the tools, the opening messages, and the longest message that the user wrote later.
    """
    model = find_model(request.model, 0, {})
    opening = list(itertools.takewhile(lambda step: not step.is_reply, history))
    needed = sum(step.written_tokens for step in (prompt, *opening))
    needed += max((step.written_tokens for step in history[len(opening) :]), default=0)
    if request.tools:
        toolset = format_for(format, model).toolset(request.tools, ())
        needed += token_counter().text(toolset.billed_text) + toolset.surcharge
    budget = PROXY_HISTORY_TOKENS + int(round(needed * model.starting_factor, -3))
    return min(budget, plan_budget(model, Policy(), 0, 0).limit) if model.window else budget
