"""What a rewrite works from. It is prepared once, however many sizes the rewrite tries."""

import functools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from tercet_server.context import render, task, validity
from tercet_server.context.rounds import Round, RoundKind, group, parts_of
from tercet_server.context.summary.batches import SummarySettings, Updated, updated
from tercet_server.context.summary.writing import LARGEST_SUMMARY
from tercet_server.context.turn import History, Turn
from tercet_server.context.view import Fragment, FragmentKind, State, View, Zone
from tercet_server.formats.parts import Kind, Part, Ref, Role
from tercet_server.formats.tools import declarations


@dataclass(frozen=True)
class CompactionInput:
    old: View
    turn: Turn
    history: History
    state: State
    originals: Sequence[Round]  # the rounds of the old view and the new ones, as they are in the log
    rounds: Sequence[Round]  # the same, without the reasoning and media that the provider would refuse
    prompt: Sequence[Part]
    tools: Sequence[Fragment]
    late_system: Sequence[Fragment]
    shown_notes: Sequence[Fragment]
    shown_earlier: Sequence[Fragment]  # what the newest request brought back, if it came on an earlier turn

    def system(self, constraints: Collection[str] = ()) -> list[Fragment]:
        """The system text, with these of the medium and low constraints."""
        turn, brief = self.turn, self.turn.brief
        text = task.system_text(brief, [part.text for part in self.prompt], turn.setup.sections, constraints)
        shown = [c.id for c in brief.constraints if c.priority == "high" or c.id in constraints] if brief else []
        return render.system(turn, text, self.prompt, [brief.id, *shown] if brief else [])

    @property
    def old_summary_tokens(self) -> int:
        return self.old.by_zone.get(Zone.SUMMARY, 0)

    @functools.cached_property
    def summary_settings(self) -> SummarySettings:
        return summary_settings(self.turn, self.originals, self.state.opening)

    @functools.cached_property
    def summary(self) -> Updated:
        """It takes in the rounds that stay too, so that none has to be read for it again."""
        return updated(self.history.summary, self.originals, self.summary_settings, self.history.prepared)


def summary_settings(turn: Turn, rounds: Iterable[Round] = (), opening: Collection[Ref] = ()) -> SummarySettings:
    tokens = int(min(max(turn.summary_tokens(turn.trigger), 1000), LARGEST_SUMMARY))
    opening_text = "\n".join(part.text for part in parts_of(rounds) if part.ref in opening)
    return SummarySettings(tokens, opening_text, declarations(turn.setup.tools))


def parts_in_view(view: View, history: History) -> list[Part]:
    """The originals of the parts that the view's rounds began with."""
    refs = {ref for fragment in view.fragments if fragment.is_round for ref in fragment.refs}
    return [part for part in history.parts if part.ref in refs]


def compaction_input(old: View, state: State, turn: Turn, history: History) -> CompactionInput:
    originals = group([*parts_in_view(old, history), *(part for part in turn.new if not part.is_prompt)])
    rounds = validity.reasoning_for_rewrite(originals, turn.format)
    rounds = validity.with_defined_tools(rounds, turn.format, turn.setup.tools)
    prompt = [part for part in (*history.parts, *turn.new) if part.ref and part.ref.number in state.prompt]
    return CompactionInput(
        old,
        turn,
        history,
        state if state.opening else replace(state, opening=_opening(originals)),
        originals,
        validity.within_media_limits(rounds, turn.format, state.media_from, slack=2),
        [part for part in prompt if part.kind is Kind.TEXT and part.text],
        render.tools(turn, state.loaded_tools),
        render.late_system(turn, turn.setup.dynamic_sections),
        [fragment for fragment in old.fragments if fragment.kind is FragmentKind.NOTE],
        [] if any(part.role is Role.USER for part in turn.new) else _earlier_for_newest_request(old),
    )


def _earlier_for_newest_request(old: View) -> list[Fragment]:
    requests = [i for i, fragment in enumerate(old.fragments) if fragment.is_round and fragment.first_role is Role.USER]
    since = requests[-2] if len(requests) > 1 else 0
    return [fragment for fragment in old.fragments[since:] if fragment.kind is FragmentKind.EARLIER][-1:]


def _opening(rounds: Sequence[Round]) -> tuple[Ref, ...]:
    """The first requests, up to the first reply to them. Of many, the first and the last two."""
    leading: list[Round] = []
    for round in rounds:
        if round.kind is RoundKind.REQUEST:
            leading.append(round)
        elif leading and round.kind is RoundKind.REPLY:
            break
    return tuple(ref for round in dict.fromkeys([*leading[:1], *leading[-2:]]) for ref in round.refs)
