"""Shares out a context's tokens. Each part takes what it needs in order of priority, and history gets the rest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tercet_server.context import task, validity
from tercet_server.context.compaction import offload
from tercet_server.context.compaction.inputs import CompactionInput
from tercet_server.context.compaction.prune import clear_results, prune_history
from tercet_server.context.earlier import earlier_messages
from tercet_server.context.notes import for_rewrite
from tercet_server.context.rounds import Round, RoundKind, by_turn, parts_of, total
from tercet_server.context.summary.user_words import is_from_a_program
from tercet_server.context.summary.writing import BRIEFEST_SUMMARY, LARGEST_SUMMARY, wanted_tokens
from tercet_server.context.tokens import REQUEST_TOKENS
from tercet_server.context.turn import Compact
from tercet_server.context.view import Cut, Fragment
from tercet_server.formats.parts import Kind

_SMALLEST_REQUEST = 70  # tokens of an excerpt with its ref


@dataclass(frozen=True)
class Allocation:
    shown: Mapping[Round, Round]  # each round that stays, and the form in which it is shown
    task: task.Folded
    notes: Sequence[Fragment]
    omitted_notes: Sequence[Cut]
    earlier_tokens: float
    summary_tokens: float
    size: float  # what it aimed at


def allocate_budget(inputs: CompactionInput, limit: float, size: float | None) -> Allocation:
    """Stays within `limit` and aims at `size`, or for None at the policy's target.

    With a limit of 0 it gives the smallest context that can be sent.
    """
    return _Allocator(inputs, limit).allocate(size)


class _Allocator:
    def __init__(self, inputs: CompactionInput, limit: float) -> None:
        self._inputs, self._limit = inputs, limit
        self._turn, self._counter = inputs.turn, inputs.turn.counter
        *_, self._previous, self._newest = [list[Round](), list[Round](), *by_turn(inputs.rounds)]
        self._shown = {round: round for round in inputs.rounds if round.pinned}
        self._fixed = REQUEST_TOKENS + sum(f.tokens for f in (*inputs.tools, *inputs.system(), *inputs.late_system))
        self._left = limit - self._fixed - total(self._shown, self._counter) - BRIEFEST_SUMMARY

    def allocate(self, size: float | None) -> Allocation:
        turn = self._turn
        reserved = self._place_requests()
        permanent = (form for round, form in self._shown.items() if round.pinned or self._is_opening(round))
        flexible = max(0, turn.trigger - self._fixed - total(permanent, self._counter))
        target = turn.trigger - flexible * (1 - turn.policy.target) if size is None else size
        unused = self._limit - min(self._limit, target)  # kept free for the turns to come

        newest = self._unplaced(self._newest)
        arrived = offload.on_arrival(newest, turn)
        folded = self._place_task(arrived, reserved, unused)
        self._place_last_turns(newest, arrived)
        notes, omitted_notes = self._place_notes()
        earlier_tokens = self._reserve_for_earlier()
        self._place_exempt()
        share = turn.summary_tokens(flexible)
        summary_tokens = min(self._left * 0.85, share, LARGEST_SUMMARY) + BRIEFEST_SUMMARY
        self._place_history(self._left + earlier_tokens - unused, summary_tokens, compacting=size is None)
        return Allocation(self._shown, folded, notes, omitted_notes, earlier_tokens, summary_tokens, target)

    def _place_requests(self) -> float:
        """Places the opening and the newest request, whole where they fit.

        Returns the tokens that it keeps back, so that the newest turn can show at least its start.
        """
        counter, limit = self._counter, self._limit
        requests = [round for round in self._inputs.rounds if round.kind is RoundKind.REQUEST]
        newest_request = _newest_request(self._inputs.rounds)
        waiting = self._unplaced(round for round in requests if self._is_opening(round) or round in newest_request)
        newest = [round for round in self._unplaced(self._newest) if round not in waiting]
        reserved = min(total(newest, counter, limit), limit / 16)
        waiting.sort(key=lambda round: round.tokens(counter, limit), reverse=True)
        while waiting:
            request = waiting.pop()
            free = self._left - reserved - _SMALLEST_REQUEST * len(waiting)
            allowance = free if request.tokens(counter, free) <= free else min(free / (len(waiting) + 1), limit / 3)
            self._place([request], [offload.squeeze_request(request, allowance, self._turn)])
        return reserved

    def _place_task(self, arrived: Sequence[Round], reserved: float, unused: float) -> task.Folded:
        """The task gets its share, or more if the messages leave more."""
        turn = self._turn
        if turn.brief is None:
            return task.Folded()
        older = self._unplaced(self._inputs.rounds[: -len(self._newest) or None])
        spare = self._left - unused - total([*arrived, *older], self._counter, self._limit)
        allowance = min(self._left - reserved, max(turn.share("plan") + turn.share("system"), spare))
        folded = task.fold(turn.brief, allowance, self._counter)
        self._left -= folded.tokens
        return folded

    def _place_last_turns(self, newest: Sequence[Round], arrived: Sequence[Round]) -> None:
        turn, counter = self._turn, self._counter
        rest = self._unplaced(self._inputs.rounds)
        if not self._inputs.old_summary_tokens and total(rest, counter, self._limit) < BRIEFEST_SUMMARY - 10:
            self._place(rest, rest)  # they are smaller than the summary that would replace them
            return
        if total(arrived, counter, self._left) > self._left:
            lean = arrived if turn.format.needs_reasoning else list(map(validity.without_reasoning, arrived))
            arrived = offload.squeeze(lean, self._left, turn, forced=True)
        if total(arrived, counter) > self._left:
            arrived = [clear_results(round, turn) for round in arrived]
        if total(arrived, counter) <= self._left:  # otherwise the newest turn is pruned with the older rounds
            self._place(newest, arrived)
        previous = self._unplaced(self._previous)
        small = counter.content(parts_of([*self._previous, *self._newest]), turn.limit / 5) <= turn.limit / 5
        if small and turn.compact is not Compact.FULL and total(previous, counter) <= self._left:
            self._place(previous, previous)

    def _place_notes(self) -> tuple[list[Fragment], list[Cut]]:
        older = total(self._unplaced(self._inputs.rounds), self._counter, self._left)
        placed = for_rewrite(self._inputs.shown_notes, self._turn, self._left, self._left - older)
        self._left -= placed.tokens
        return placed.fragments, placed.omitted

    def _reserve_for_earlier(self) -> float:
        """Reserves tokens for recalled messages, on top of the size aimed at. The layout chooses the messages."""
        fragments = self._inputs.shown_earlier or earlier_messages(self._turn, (), self._left / 2)
        tokens = sum(fragment.tokens for fragment in fragments if fragment.tokens <= self._left / 2)
        self._left -= tokens
        return tokens

    def _place_exempt(self) -> None:
        """The newest result of each call to an exempt tool stays while it fits."""
        turn, seen = self._turn, set[tuple[str, str]]()
        room = min(self._left / 2, turn.limit / 4)
        for round in reversed(self._inputs.rounds if turn.policy.exempt_tools else ()):
            calls = {(call.name, call.text) for call, _ in round.calls() if offload.is_exempt(call, turn)}
            if calls - seen and round not in self._shown:
                form = clear_results(round, turn)
                if (tokens := form.tokens(self._counter, room)) <= room:
                    self._place([round], [form])
                    room -= tokens
            seen |= calls

    def _place_history(self, spare: float, summary_tokens: float, compacting: bool) -> None:
        turn, inputs = self._turn, self._inputs
        older = self._unplaced(inputs.rounds)
        if not compacting and inputs.old_summary_tokens:
            spare -= min(summary_tokens, inputs.old_summary_tokens)
        elif inputs.old_summary_tokens or turn.compact or total(older, self._counter, spare) > spare:
            spare -= min(summary_tokens, wanted_tokens(inputs.summary.whole, inputs.history.llm_summary))
            if compacting:
                spare = min(spare, turn.share("history") + turn.share("evidence") / 2)
        spare = 0 if turn.compact in (Compact.STAGE, Compact.FULL) else max(0, min(spare, self._left))
        self._shown |= prune_history(older, [*self._previous, *self._newest], spare, turn)

    def _place(self, rounds: Sequence[Round], forms: Sequence[Round]) -> None:
        self._shown.update(zip(rounds, forms, strict=True))
        self._left -= total(forms, self._counter)

    def _unplaced(self, rounds: Iterable[Round]) -> list[Round]:
        return [round for round in rounds if round not in self._shown]

    def _is_opening(self, round: Round) -> bool:
        return round.refs[0] in self._inputs.state.opening


def _newest_request(rounds: Sequence[Round]) -> list[Round]:
    """The user's last message, and the last in which they wrote something, if a screenshot or reminder followed it."""
    requests = [round for round in rounds if round.kind is RoundKind.REQUEST]
    for request in reversed(requests):
        if any(part.kind is Kind.TEXT and not is_from_a_program(part.text) for part in request.parts):
            at = rounds.index(request)
            # Of several messages in a row, the one before the last is often the real request.
            return [*(round for round in rounds[max(0, at - 1) : at + 1] if round in requests), requests[-1]]
    return requests[-1:]
