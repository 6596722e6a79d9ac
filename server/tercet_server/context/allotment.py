"""Shares out a context's room. Each part takes what it needs in order of its claim, and history gets the rest."""

from collections.abc import Iterable, Sequence

from tercet_server.context import clear, offload, pin, render
from tercet_server.context.material import Material
from tercet_server.context.rounds import Round, parts_of, total, turns, without_reasoning
from tercet_server.context.summary import BRIEFEST_SUMMARY, LARGEST_SUMMARY
from tercet_server.context.thin import thin
from tercet_server.context.tokens import REQUEST_TOKENS
from tercet_server.context.view import Cut, Fragment

_SMALLEST_REQUEST = 70


class Allotment:
    """Stays within `room`, and aims at `size`, or at the policy's target for None. With no room it is the least."""

    def __init__(self, material: Material, room: float, size: float | None) -> None:
        self._material, self._room = material, room
        self._turn, self._counter = turn, counter = material.turn, material.turn.counter
        *_, self._previous, self._newest = [list[Round](), list[Round](), *turns(material.rounds)]
        self.forms = {round: round for round in material.rounds if round.pinned}  # each kept round, as it is shown
        fixed = REQUEST_TOKENS + sum(f.tokens for f in (*material.tools, *material.system(), *material.late))
        self._left = room - fixed - total(self.forms, counter) - BRIEFEST_SUMMARY

        self._place_requests()
        standing = (form for round, form in self.forms.items() if round.pinned or self._opens(round))
        flexible = max(0, turn.trigger - fixed - total(standing, counter))
        self._goal = min(room, turn.trigger - flexible * (1 - turn.policy.target) if size is None else size)
        working = self._unplaced(self._newest)
        arrived = offload.on_arrival(working, turn)
        self.folded = self._fold_task(arrived)
        self._place_last_turns(working, arrived)
        self.notes, self.unshown_notes = self._place_notes()
        share = turn.share("summary") * flexible / max(1, turn.trigger)
        self.summary_tokens = min(self._left * 0.85, share, LARGEST_SUMMARY) + BRIEFEST_SUMMARY
        self._place_history(compacting=size is None)

    def _place_requests(self) -> None:
        """The opening and the newest request are whole wherever they fit beside a glimpse of the newest turn."""
        counter, room = self._counter, self._room
        requests = [round for round in self._material.rounds if round.kind == "request"]
        waiting = self._unplaced(round for round in requests if self._opens(round) or round is requests[-1])
        working = [round for round in self._unplaced(self._newest) if round not in waiting]
        self._glimpse = min(total(working, counter, room), room / 16)
        waiting.sort(key=lambda round: round.tokens(counter, room), reverse=True)
        while waiting:
            request = waiting.pop()
            free = self._left - self._glimpse - _SMALLEST_REQUEST * len(waiting)
            allowance = free if request.tokens(counter, free) <= free else min(free / (len(waiting) + 1), room / 3)
            self._place([request], [offload.squeeze_request(request, allowance, self._turn)])

    def _fold_task(self, arrived: Sequence[Round]) -> pin.Folded:
        """The task has its share, or all the room that the log leaves unused."""
        turn = self._turn
        if turn.brief is None:
            return pin.Folded()
        older = self._unplaced(self._material.rounds[: -len(self._newest) or None])
        unused = self._spare() - total([*arrived, *older], self._counter, self._room)
        allowance = min(self._left - self._glimpse, max(turn.share("plan") + turn.share("system"), unused))
        folded = pin.fold(turn.brief, allowance, self._counter)
        self._left -= folded.tokens
        return folded

    def _place_last_turns(self, working: Sequence[Round], arrived: Sequence[Round]) -> None:
        turn, counter = self._turn, self._counter
        rest = self._unplaced(self._material.rounds)
        if not self._material.had_summary and total(rest, counter, self._room) < BRIEFEST_SUMMARY - 10:
            self._place(rest, rest)  # smaller than the summary that would replace them
            return
        if total(arrived, counter, self._left) > self._left:
            lean = arrived if turn.format.needs_reasoning else list(map(without_reasoning, arrived))
            arrived = offload.squeeze(lean, self._left, turn, forced=True)
        if total(arrived, counter) > self._left:
            arrived = [clear.results(round, turn) for round in arrived]
        if total(arrived, counter) <= self._left:  # or else it is thinned with the older rounds
            self._place(working, arrived)
        before = self._unplaced(self._previous)
        small = counter.content(parts_of([*self._previous, *self._newest]), turn.limit / 5) <= turn.limit / 5
        if small and turn.compact != "full" and total(before, counter) <= self._left:
            self._place(before, before)

    def _place_notes(self) -> tuple[list[Fragment], list[Cut]]:
        """This turn's notes, and those already shown that are still relevant."""
        recalled, tokens = self._turn.recalled(), min(self._left, self._turn.note_tokens)
        notes, omitted = render.notes(self._turn, recalled.passages, tokens)
        tokens -= sum(note.tokens for note in notes)
        for note in self._material.shown_notes:
            if note.sources[0] in recalled.still_relevant - self._turn.withdrawn and note.tokens <= tokens:
                notes.insert(0, note)
                tokens -= note.tokens
            else:
                omitted.append(Cut(note.sources[0], "omit", note.tokens))
        self._left -= sum(note.tokens for note in notes)
        return notes, omitted

    def _place_history(self, compacting: bool) -> None:
        turn, material, spare = self._turn, self._material, self._spare()
        older = self._unplaced(material.rounds)
        if material.had_summary or turn.compact or total(older, self._counter, spare) > spare:
            # A summary with little to say lends the rest of its share.
            spare -= min(self.summary_tokens, 200 + 8 * len(material.digest.values) + 30 * len(material.digest.lines))
            if compacting:
                spare = min(spare, turn.share("history") + turn.share("evidence") / 2)
        spare = 0 if turn.compact in ("stage", "full") else max(0, spare)
        self.forms |= thin(older, [*self._previous, *self._newest], spare, turn)

    def _place(self, rounds: Sequence[Round], forms: Sequence[Round]) -> None:
        self.forms.update(zip(rounds, forms, strict=True))
        self._left -= total(forms, self._counter)

    def _unplaced(self, rounds: Iterable[Round]) -> list[Round]:
        return [round for round in rounds if round not in self.forms]

    def _opens(self, round: Round) -> bool:
        return round.refs[0] in self._material.state.opening

    def _spare(self) -> float:
        """What is left below the size aimed at."""
        return self._goal - (self._room - self._left)
