"""What a rewrite has to work with, read once however many sizes it tries."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

from tercet_server.context import offload, pin, render
from tercet_server.context.digest import Digest
from tercet_server.context.parts import Part, number_of
from tercet_server.context.rounds import Round, group, parts_of, without_reasoning
from tercet_server.context.summary import LARGEST_SUMMARY
from tercet_server.context.turn import Turn
from tercet_server.context.view import Fragment, State, View


class Material:
    def __init__(self, old: View, state: State, turn: Turn) -> None:
        self.turn = turn
        refs = {ref for fragment in old.fragments if fragment.is_round for ref in fragment.sources}
        kept = [part for part in turn.read(sorted(set(map(number_of, refs)))) if part.ref in refs]
        self._logged = group([*kept, *(part for part in turn.new if not part.is_prompt)])
        self._prompt = [part for part in turn.read(state.prompt) if part.kind == "text" and part.text]
        self._systems: dict[frozenset[str], list[Fragment]] = {}
        self.state = state if state.opening else replace(state, opening=_opening(self._logged))
        self.rounds = offload.within_media_limits(
            _with_valid_references(_with_valid_reasoning(self._logged, turn), turn), turn, state.media_from, slack=2
        )
        self.tools = render.tools(turn, state.loaded_tools)
        self.late = render.late_system(turn, turn.setup.dynamic_sections)
        self.shown_notes = [fragment for fragment in old.fragments if fragment.kind == "note"]
        self.had_summary = "summary" in old.by_zone

    def system(self, constraints: Collection[str] = ()) -> list[Fragment]:
        """The system text, with these of the medium and low constraints."""
        turn, brief, kept = self.turn, self.turn.brief, frozenset(constraints)
        if kept not in self._systems:
            text = pin.system_text(brief, [part.text for part in self._prompt], turn.setup.sections, kept)
            sources = [part.ref for part in self._prompt]
            if brief:
                sources += [brief.id, *(c.id for c in brief.constraints if c.priority == "high" or c.id in kept)]
            self._systems[kept] = render.system(turn, text, self._prompt, sources)
        return self._systems[kept]

    @functools.cached_property
    def digest(self) -> Digest:
        """The digest with every round taken in, the kept ones too, so that none has to be read for it again."""
        capacity = 200 + int(min(self.turn.share("summary"), LARGEST_SUMMARY) / 4)
        quarter_window = max(self.turn.window, 16_000)  # in characters, at about four a token
        return self.turn.digest().absorbed(self._logged, capacity, quarter_window)


def _with_valid_reasoning(rounds: list[Round], turn: Turn) -> list[Round]:
    """Reasoning stays only where the provider needs it: the open reply's, unless it is bound to the old prefix."""
    if turn.format.needs_reasoning:
        return rounds
    spared = [] if turn.format.binds_reasoning else rounds[-1:]
    return [round if round in spared else without_reasoning(round) for round in rounds]


def _with_valid_references(rounds: list[Round], turn: Turn) -> list[Round]:
    """A result may load only tools that are still defined."""
    if not any(part.loads and part.kind != "call" for part in parts_of(rounds)):
        return rounds
    defined = turn.format.toolset(turn.setup.tools, ()).names

    def valid(part: Part) -> Part:
        stale = part.kind != "call" and not defined.issuperset(part.loads)
        return part.shortened("[It found tools, some of which are no longer offered.]", "snip") if stale else part

    return [round.changed(valid) for round in rounds]


def _opening(rounds: Sequence[Round]) -> tuple[str, ...]:
    """The first requests, up to the first reply to them. Of many, the first and the last two."""
    leading: list[Round] = []
    for round in rounds:
        if round.kind == "request":
            leading.append(round)
        elif leading and round.kind == "reply":
            break
    return tuple(ref for round in dict.fromkeys([*leading[:1], *leading[-2:]]) for ref in round.refs)
