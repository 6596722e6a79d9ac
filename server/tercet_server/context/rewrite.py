"""Builds a context afresh. Room goes to each part in order of its claim, and what is left over to history."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from tercet.errors import BudgetTooSmall
from tercet_server.context import offload, pin, render
from tercet_server.context.budget import in_model_tokens
from tercet_server.context.digest import Digest
from tercet_server.context.meter import REQUEST_TOKENS
from tercet_server.context.parts import number_of
from tercet_server.context.rounds import (
    Round,
    group,
    parts_of,
    settle_hosted,
    total,
    turns,
    with_unique_items,
    without_reasoning,
)
from tercet_server.context.summary import write_summary
from tercet_server.context.thin import thin
from tercet_server.context.turn import Turn
from tercet_server.context.view import Cut, Fragment, State, View

NOTES_SHARE = 0.1  # of the budget, for the notes of one turn
_BRIEFEST_SUMMARY = 45
_LARGEST_SUMMARY = 12_000
# Framing is only estimated while room is shared out, so a try can overshoot. The last is the least that can be sent.
_TRIES = (1, 0.95, 0.8, 0.5, 0)


class Rewrite:
    def __init__(self, old: View, state: State, turn: Turn) -> None:
        self._old, self._turn, self._meter = old, turn, turn.meter
        refs = {ref for fragment in old.fragments if fragment.kind in ("opening", "round") for ref in fragment.sources}
        kept = [part for part in turn.read(sorted(set(map(number_of, refs)))) if part.ref in refs]
        self._logged = group([*kept, *(part for part in turn.new if not part.is_prompt)])
        self._state = state if state.opening else replace(state, opening=_opening(self._logged))
        self._rounds = offload.within_media_limits(self._without_stale_reasoning(), turn, state.media_from, slack=2)
        self._prompt = [part for part in turn.read(state.prompt) if part.kind == "text"]
        self._tools = render.tools(turn, state.loaded_tools)
        self._late = render.late_system(turn, turn.setup.dynamic_sections)
        self._had_summary = any(fragment.kind == "summary" for fragment in old.fragments)
        self.digest: Digest | None = None

    def view(self, size: float | None) -> View:
        """A view of about `size` tokens; with None, a compaction to the policy's target."""
        turn = self._turn
        for fraction in _TRIES:
            view = self._arranged(turn.limit * fraction, size)
            fits = in_model_tokens(view.tokens, turn.factor) <= turn.budget.limit
            if fits and (not fraction or turn.format.accepts(view.image_sides, view.size_bytes)):
                return view
        minimum = in_model_tokens(view.tokens, turn.factor)
        raise BudgetTooSmall(
            f"The system prompt, tools, task and pinned messages need a budget of {minimum:,} tokens, "
            f"and this one is {turn.budget.limit:,}. Raise it, or pin less.",
            minimum,
        )

    def _without_stale_reasoning(self) -> list[Round]:
        """Reasoning stays only where the provider needs it: the open reply's, unless it is bound to the old prefix."""
        format, last = self._turn.format, self._logged[-1:]
        if format.needs_reasoning:
            return self._logged
        spared = [] if format.binds_reasoning else last
        return [round if round in spared else without_reasoning(round) for round in self._logged]

    def _arranged(self, room: float, size: float | None) -> View:
        turn, meter, rounds = self._turn, self._meter, self._rounds
        *_, previous, newest = [list[Round](), list[Round](), *turns(rounds)]
        requests = [round for round in rounds if round.kind == "request"]
        anchors = [round for round in requests if round.refs[0] in self._state.opening or round is requests[-1]]
        forms = {round: round for round in rounds if round.pinned}
        fixed = sum(f.tokens for f in (*self._tools, *self._system(pin.Folded()), *self._late)) + REQUEST_TOKENS
        left = room - fixed - total(forms.values(), meter) - _BRIEFEST_SUMMARY

        def place(originals: Sequence[Round], shown: Sequence[Round]) -> float:
            forms.update(zip(originals, shown, strict=True))
            return total(shown, meter)

        # The opening and the newest request are whole wherever they fit beside a glimpse of the newest turn.
        working = [round for round in newest if round not in forms and round not in anchors]
        glimpse = min(total(working, meter, room), room / 16)
        waiting = sorted(
            (round for round in anchors if round not in forms), key=lambda round: round.tokens(meter, room)
        )
        for i, anchor in enumerate(waiting):
            free = left - glimpse - 70 * (len(waiting) - i - 1)
            allowance = free if anchor.tokens(meter, free) <= free else min(free / (len(waiting) - i), room / 3)
            left -= place([anchor], offload.squeeze([anchor], allowance, turn, forced=True))
        fixed += total((forms[round] for round in forms if round.pinned or round.refs[0] in self._state.opening), meter)
        scale = max(0, turn.trigger - fixed) / max(1, turn.trigger)
        goal = min(room, fixed + (turn.trigger - fixed) * turn.policy.target if size is None else size)

        shown = offload.on_arrival(working, turn)
        older = [round for round in rounds if round not in forms and round not in working]
        unused = goal - (room - left) - total(shown, meter, room) - total(older, meter, room)
        folded = self._folded(min(left - glimpse, max(turn.share("plan") + turn.share("system"), unused)))
        left -= folded.tokens

        if total(shown, meter, left) > left:
            shown = offload.squeeze([self._lean(round) for round in shown], left, turn, forced=True)
        # With no room at all, a turn stays only if it is smaller than the summary that would replace it.
        tiny = not self._had_summary and total([*older, *working], meter, room) < _BRIEFEST_SUMMARY - 10
        if tiny or total(shown, meter) <= left:
            left -= place(working, shown)

        # The turn before the newest goes last, and stays whole if the two are small.
        before = [round for round in previous if round not in forms]
        small = meter.content(parts_of([*previous, *newest]), room) <= turn.limit / 5 and turn.compact != "full"
        if tiny or (small and total(before, meter) <= left):
            before = older if tiny else before
            left -= place(before, before)
            older = [round for round in older if round not in forms]

        notes, unshown = self._notes(min(left, turn.limit * NOTES_SHARE))
        left -= sum(note.tokens for note in notes)

        spare = goal - (room - left)
        summary_room = min(left * 0.85, turn.share("summary") * scale, _LARGEST_SUMMARY) + _BRIEFEST_SUMMARY
        if self._had_summary or turn.compact or total(older, meter, spare) > spare:
            wanted = min(summary_room, 200 + 8 * len(self._absorbed.values) + 30 * len(self._absorbed.lines))
            spare = min(spare - wanted, turn.share("history") + turn.share("evidence") / 2 if size is None else spare)
        forms |= thin(older, [*previous, *newest], 0 if turn.compact in ("stage", "full") else max(0, spare), turn)
        return self._laid_out(forms, folded, summary_room, notes, unshown)

    def _lean(self, round: Round) -> Round:
        return round if self._turn.format.needs_reasoning else without_reasoning(round)

    def _folded(self, tokens: float) -> pin.Folded:
        brief = self._turn.brief
        return pin.fold(brief, tokens, self._meter) if brief else pin.Folded()

    def _system(self, folded: pin.Folded) -> list[Fragment]:
        turn, brief = self._turn, self._turn.brief
        text = pin.system_text(brief, [part.text for part in self._prompt], turn.setup.sections, folded.constraints)
        sources = [part.ref for part in self._prompt]
        if brief:
            held = [c.id for c in brief.constraints if c.priority == "high" or c.id in folded.constraints]
            sources += [brief.id, *held]
        return render.system(turn, text, self._prompt, sources)

    def _notes(self, tokens: float) -> tuple[list[Fragment], list[Cut]]:
        """This turn's notes, and those already shown that are still relevant."""
        recalled = self._turn.recalled()
        shown, omitted = render.notes(self._turn, recalled.passages, tokens)
        tokens -= sum(note.tokens for note in shown)
        for note in (fragment for fragment in self._old.fragments if fragment.kind == "note"):
            if note.sources[0] in recalled.still_relevant - self._turn.withdrawn and note.tokens <= tokens:
                shown.insert(0, note)
                tokens -= note.tokens
            else:
                omitted.append(Cut(note.sources[0], "omit", note.tokens))
        return shown, omitted

    @functools.cached_property
    def _absorbed(self) -> Digest:
        turn = self._turn
        capacity = 200 + int(min(turn.share("summary"), _LARGEST_SUMMARY) / 3)
        # A batch is a quarter of the window, at about four characters a token.
        self.digest = turn.digest().absorbed(self._logged, capacity, batch_characters=max(turn.window, 16_000))
        return self.digest

    def _laid_out(
        self,
        forms: dict[Round, Round],
        folded: pin.Folded,
        summary_room: float,
        notes: list[Fragment],
        unshown: list[Cut],
    ) -> View:
        turn, brief = self._turn, self._turn.brief
        gone = [round for round in self._rounds if round not in forms]
        kept = [forms[round] for round in self._rounds if round in forms and forms[round].parts]
        kept, open_hosted = settle_hosted(
            with_unique_items(kept, ()), (), turn.format.resumes_hosted_calls and not self._late
        )
        body = render.rounds(turn, kept, (), self._state.opening)

        standing = []
        if brief and folded.progress:
            text = pin.progress_text(folded.progress, len(brief.progress) - len(folded.progress))
            standing.append(render.said(turn, "progress", "plan", text, [brief.id]))
        thinned = any(cut.stage in ("clear", "replace") for fragment in body for cut in fragment.cuts)
        if gone or thinned or self._had_summary:
            standing.append(self._summary(kept, gone, summary_room))
        at = max((i + 1 for i, fragment in enumerate(body) if fragment.kind == "opening"), default=0)
        if at == len(body):
            at = 0  # the request stays last, where the model looks for what to answer
        if open_hosted:  # nothing may follow an open hosted call
            standing, notes = standing + notes, []
        body[at:at] = standing
        body = [*before_request(body, notes), *self._late]

        fragments = render.bridged(turn, "start", [*self._tools, *self._system(folded), *body], close=not open_hosted)
        omitted = [*folded.omitted, *unshown]
        if gone:
            omitted.append(Cut(f"{gone[0].refs[0]}-{gone[-1].refs[-1]}", "collapse", total(gone, self._meter, 1000)))
        return View(omitted=tuple(omitted)).extended(fragments, replace(self._state, open_hosted=tuple(open_hosted)))

    def _summary(self, kept: list[Round], gone: list[Round], tokens: float) -> Fragment:
        digest = self._absorbed
        last = next((part.origin for part in reversed(parts_of(gone or self._logged)) if part.origin), None)
        count = digest.turns - sum(round.kind == "reply" for round in kept if gone)
        covers = f"turns 1 to {max(1, count)}, from {digest.since}"
        covers += f" to {last.time:%Y-%m-%d %H:%M} UTC, up to m{last.number}" if last else ""
        text = write_summary(digest, parts_of(kept), covers, self._turn.narrative(), tokens - 10, self._meter)
        return render.said(self._turn, "summary", "summary", text, [f"m1-m{digest.upto}"])


def before_request(fragments: list[Fragment], extras: list[Fragment]) -> list[Fragment]:
    """Adds Tercet's own messages at the end, but ahead of a closing request, which the model should read last."""
    last = fragments[-1] if fragments else None
    at = len(fragments) - bool(last and last.kind in ("opening", "round") and last.first_role == "user")
    return [*fragments[:at], *extras, *fragments[at:]]


def _opening(rounds: Sequence[Round]) -> tuple[str, ...]:
    """The first requests, up to the first reply to them. Of many, the first and the last two."""
    leading: list[Round] = []
    for round in rounds:
        if round.kind == "request":
            leading.append(round)
        elif leading and round.kind == "reply":
            break
    return tuple(ref for round in dict.fromkeys([*leading[:1], *leading[-2:]]) for ref in round.refs)
