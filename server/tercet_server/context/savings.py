"""Estimates what a context would have held with the session's whole history, for the overview of savings.

The view keeps a running count of the tokens that it hides, so that no turn has to read the whole log for it.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from tercet_server.context.budget import in_model_tokens
from tercet_server.context.rounds import Round, by_turn, group, total
from tercet_server.context.turn import Outcome, Rewrite, Turn
from tercet_server.context.view import Fragment, View, Zone

_COUNTED_EXACTLY = 1000  # tokens of one text; the rest of a long one is estimated from its start
# These change the start of a request, and so would cost the cache with the whole history too.
_NEW_PREFIX = (Rewrite.START, Rewrite.MODEL, Rewrite.TOOLS, Rewrite.SYSTEM, Rewrite.TASK)


class Whole(NamedTuple):
    """In the model's tokens."""

    tokens: int
    reused_tokens: int


def with_hidden_tokens(old: View, turn: Turn, outcome: Outcome) -> Outcome:
    """The outcome, with `State.hidden_tokens` brought up to date."""
    view, hidden = outcome.view, old.state.hidden_tokens
    if not outcome.rewrite:
        brought_back = (fragment for fragment in outcome.added if not fragment.is_round)
        hidden += _cut_tokens(outcome.added) - _history_tokens(brought_back)
    elif view.has_summary:
        rewound = [fragment for fragment in old.fragments if fragment.is_round and not fragment.refs]
        before = hidden + _history_tokens(old.fragments) - _history_tokens(rewound) - _cut_tokens(rewound)
        hidden = before + _new_tokens(turn) - _history_tokens(view.fragments)
    else:
        hidden = _cut_tokens(view.fragments)
    if (hidden := max(0, hidden)) == view.state.hidden_tokens:
        return outcome
    return replace(outcome, view=replace(view, state=replace(view.state, hidden_tokens=hidden)))


def whole_history(old: View, turn: Turn, outcome: Outcome, reused_tokens: int) -> Whole | None:
    """None if the context hides nothing. `outcome` has its hidden tokens counted, and `reused_tokens` is its own."""
    view = outcome.view
    if not view.state.hidden_tokens:
        return None
    sent, whole = (in_model_tokens(view.tokens + more, turn.factor) for more in (0, view.state.hidden_tokens))
    # No provider takes more than the window, so the caller would have had to drop the rest.
    tokens = max(sent, min(whole, turn.format.model.window or whole))
    if outcome.rewrite in _NEW_PREFIX:
        return Whole(tokens, reused_tokens)
    if outcome.rewrite is Rewrite.REWIND:  # The engine may have read the whole log again, but only its end is new.
        new = sum(total(rounds, turn.counter, _COUNTED_EXACTLY) for rounds in by_turn(_new_rounds(turn))[-1:])
    else:
        new = _new_tokens(turn) if outcome.rewrite else _with_hidden(view) - _with_hidden(old)
    return Whole(tokens, max(0, tokens - in_model_tokens(max(0, new), turn.factor)))


def _with_hidden(view: View) -> int:
    return view.tokens + view.state.hidden_tokens


def _new_rounds(turn: Turn) -> list[Round]:
    return group(part for part in turn.new if not part.is_prompt)


def _new_tokens(turn: Turn) -> int:
    return total(_new_rounds(turn), turn.counter, _COUNTED_EXACTLY)


def _history_tokens(fragments: Iterable[Fragment]) -> int:
    """The tokens of the messages shown, and of what stands in for others. The task and notes count on both sides."""
    return sum(each.tokens for each in fragments if each.is_round or each.zone in (Zone.HISTORY, Zone.SUMMARY))


def _cut_tokens(fragments: Iterable[Fragment]) -> int:
    return sum(cut.tokens for fragment in fragments if fragment.is_round for cut in fragment.cuts)
