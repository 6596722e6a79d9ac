"""Takes new rounds into the summary's state, and drops from it what a summary would never have room for."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tercet_server.common.delimit import one_line
from tercet_server.common.masking import masked
from tercet_server.context.rounds import Round
from tercet_server.context.summary import user_words
from tercet_server.context.summary.calls import CallKind, Described, Edit, describe
from tercet_server.context.summary.outcomes import (
    is_short,
    is_unchanged_notice,
    outcome_of,
    status_of,
    without_boilerplate,
)
from tercet_server.context.summary.plans import plan_in_call, plan_in_prose
from tercet_server.context.summary.quotes import (
    KEY_LINE,
    edit_quotes,
    prose_quotes,
    result_quotes,
    value_quotes,
    written_quotes,
)
from tercet_server.context.summary.results import FIGURE, Row, lines_of, rows_of
from tercet_server.context.summary.selection import Selector
from tercet_server.context.summary.state import Call, FileChange, Line, LineKind, Plan, Said, Status, SummaryState, Use
from tercet_server.context.summary.text import CUT, is_question, shape_of, terms
from tercet_server.formats.parts import Category, Kind, Part, Role
from tercet_server.formats.tools import Declared

_SPARE = 2.5  # the state holds this many times what a summary can show, since what matters changes with the work
_ASKED_LASTS = 300  # a user's terms are kept for this many messages longer than the agent's
_LONGEST_RUN = 20  # more calls to one tool in one reply also get a line that counts them
_PASTED = 1500  # characters; the values in a longer user message are kept like those of a result
_LONG_MESSAGE = "the user's long message"
_SHORT_ANSWER = 60  # characters
_MOST_FILES, _MOST_USES, _MOST_SEEN, _NEWEST_EDITS = 300, 3000, 200, 3


def absorb(state: SummaryState, rounds: Sequence[Round], known: int, tools: Mapping[str, Declared]) -> SummaryState:
    """Skips the messages up to `known`. That can be below `state.upto`, since a late result joins its call."""
    return _Absorber(state, known, tools).take(rounds)


class _Absorber:
    def __init__(self, state: SummaryState, known: int, tools: Mapping[str, Declared]) -> None:
        self._known = known
        self._state, self._tools, self._plan = state, tools, state.plan
        self._said, self._files, self._uses = list(state.said), dict(state.files), dict(state.uses)
        self._call_count, self._action_count = state.call_count, state.action_count
        self._seen = Counter(state.seen)
        self._calls = {call.id: call for call in state.calls}
        self._newest = {call.identity: call.id for call in state.calls}
        self._lines: dict[int, list[Line]] = {0: []}  # by the id of their call
        for line in state.lines:
            self._lines.setdefault(line.call, []).append(line)

    def take(self, rounds: Sequence[Round]) -> SummaryState:
        origins = [part.origin for round in rounds for part in round.parts if part.origin]
        for round in rounds:
            for part in filter(self._is_new, round.parts):
                self._take_part(part, round)
            self._take_calls([(call, result) for call, result in round.calls() if self._is_new(call)])
        return replace(
            self._state,
            upto=max(self._state.upto, *(origin.number for origin in origins)),
            since=self._state.since or f"{origins[0].time:%Y-%m-%d %H:%M}",
            call_count=self._call_count,
            action_count=self._action_count,
            said=tuple(self._said),
            plan=self._plan,
            files=self._files,
            calls=tuple(self._calls.values()),
            lines=tuple(line for lines in self._lines.values() for line in lines),
            uses=self._uses,
            seen=dict(self._seen.most_common(_MOST_SEEN)),
        )

    def _is_new(self, part: Part) -> bool:
        return part.ref is not None and part.ref.number > self._known

    def _take_part(self, part: Part, round: Round) -> None:
        assert part.origin
        number = part.origin.number
        if part.kind is Kind.TEXT and part.role is Role.ASSISTANT:
            text = masked(part.text[:40_000])
            plan = lines_of(text) if round.category is Category.PLAN else plan_in_prose(text)
            self._plan = Plan(number, tuple(plan)) if plan else self._plan
            self._lines[0] += prose_quotes(
                text, number, part.ref.part if part.ref else 0, set(plan), bool(round.calls())
            )
            self._note_uses(text, number)
        elif part.kind is Kind.TEXT:
            self._take_said(part)
        elif part.kind in (Kind.LATE, Kind.HOSTED_RESULT, Kind.OTHER):
            self._take_lone_result(part, "a late result" if part.kind is Kind.LATE else "a hosted tool's record")
        elif part.kind is Kind.RESULT and not self._is_new(round.parts[0]):
            self._take_lone_result(part, "a late result")

    def _take_said(self, part: Part) -> None:
        assert part.origin
        origin, longest = part.origin, max(4000, 3 * self._state.capacity)
        speaker = "system" if part.role is Role.SYSTEM else one_line(origin.speaker, 60)
        said = Said(origin.number, speaker, f"{origin.time:%Y-%m-%d}", part.text.strip())
        if self._said and self._said[-1].number == said.number:  # another block of the same message
            before = self._said.pop()
            said = before._replace(text=f"{before.text}\n{said.text}")
        said = user_words.shorten(said, longest)
        self._said.append(said._replace(text=masked(said.text)))
        self._note_uses(self._said[-1].text, origin.number, asked=True)
        prose = self._lines[0]
        if len(said.text) <= _SHORT_ANSWER and not is_question(said.text):
            # A short answer makes sense only beside the question.
            prose[-3:] = [line._replace(weight=KEY_LINE) if is_question(line.text) else line for line in prose[-3:]]
        if len(part.text) > _PASTED:
            # Only values are taken. A line apart from its message could pass for an order, or outlive a correction.
            call = Call(self._next_id(), origin.number, str(part.ref), CallKind.READ, _LONG_MESSAGE, "", Status.DONE)
            if values := value_quotes(_masked(rows_of(part.text)), call, origin.number):
                self._calls[call.id], self._lines[call.id] = call, values

    def _take_lone_result(self, part: Part, heading: str) -> None:
        assert part.ref
        call = self._calls.get(self._newest.pop(_digest(part.call_id), 0))
        call = call or Call(self._next_id(), part.ref.number, "", CallKind.READ, heading, "", Status.DONE)
        call, lines = self._with_result(call._replace(ref=str(part.ref), identity=""), part)
        self._calls[call.id] = call
        self._lines.setdefault(call.id, []).extend(lines)

    def _with_result(self, call: Call, result: Part) -> tuple[Call, list[Line]]:
        assert result.ref
        # What Tercet's own tools return belongs to a note or a task, and must not outlive it here.
        rows = [] if result.sources or result.text.startswith("<tercet-") else _masked(rows_of(result.text))
        status = status_of(result, rows, call.kind)
        rows = without_boilerplate(rows, self._seen)
        call = call._replace(status=status, size=len(result.text))
        call = call._replace(outcome=outcome_of(rows, call))
        if _is_script(call):
            self._drop_older_figures(rows)
        number = result.ref.number
        return call, [] if is_short(rows) else [*result_quotes(rows, call, number), *value_quotes(rows, call, number)]

    def _drop_older_figures(self, rows: Sequence[Row]) -> None:
        """Once a script has reported "Total rows: 164", an earlier "Total rows: 41" must not be shown without it."""
        if not (newer := {shape_of(row.text) for row in rows if FIGURE.fullmatch(row.text)}):
            return
        for call in [call for call in self._calls.values() if _is_script(call)]:
            lines = self._lines.get(call.id, ())
            self._lines[call.id] = [line for line in lines if newer.isdisjoint(map(shape_of, line.text.split("\n")))]
            outcome = (CUT if shape_of(line) in newer else line for line in call.outcome.split(" | "))
            self._calls[call.id] = call._replace(outcome=" | ".join(outcome))

    def _take_calls(self, pairs: Sequence[tuple[Part, Part]]) -> None:
        statuses: dict[str, list[Status]] = {}
        for call, result in pairs:
            statuses.setdefault(call.name, []).append(self._take_call(call, result))
        for name, of_tool in statuses.items():
            if len(of_tool) > _LONGEST_RUN and (ref := pairs[0][0].ref):
                counts = ", ".join(f"{of_tool.count(status)} {status}" for status in Status if status in of_tool)
                heading = f"{one_line(name, 64)} was called {len(of_tool)} times at once: {counts}"
                run = Call(self._next_id(), ref.number, f"m{ref.number}", CallKind.COMMAND, heading, "", Status.DONE)
                self._calls[run.id] = run

    def _take_call(self, call: Part, result: Part) -> Status:
        assert call.ref
        number, arguments = call.ref.number, masked(call.text)
        if plan := plan_in_call(call.name, arguments):
            self._plan = self._plan if result.failed else Plan(number, tuple(plan))
            return Status.FAILED if result.failed else Status.DONE
        described = describe(call.name, arguments, self._tools.get(call.name), self._seen)
        # A call that waits is found again by its id, when its result comes.
        identity = _digest(f"{call.name} {described.check or call.text}" if result.ref else call.call_id)
        entry = Call(
            self._next_id(),
            number,
            str(result.ref or call.ref),
            described.kind,
            described.heading,
            identity,
            Status.WAITING,
            tuple(described.paths),
        )
        entry, lines = self._with_result(entry, result) if result.ref else (entry, [])
        status = entry.status
        if described.kind is CallKind.EDIT and status is Status.WAITING:
            entry = entry._replace(kind=CallKind.ACTION)
        elif described.kind is CallKind.EDIT and status is Status.DONE:
            entry, lines = entry._replace(ref=str(call.ref), outcome=""), []
        self._calls[entry.id] = entry = self._after_repeat(entry)
        self._newest[identity] = entry.id
        self._lines[entry.id] = written_quotes(described.rows, LineKind.ARGUMENT, entry) + lines
        self._action_count += described.kind is CallKind.ACTION and status is Status.DONE
        # A command can write its file and fail afterwards.
        took_effect = status is Status.DONE or (status is Status.FAILED and described.kind is CallKind.COMMAND)
        for edit in described.edits if took_effect else ():
            self._take_edit(edit, entry, str(call.ref))
        self._note_uses(_written(described), number)
        return status

    def _after_repeat(self, call: Call) -> Call:
        """Only a later result replaces an earlier one, and a failure replaces no content."""
        earlier = self._calls.get(self._newest.get(call.identity, 0))
        call = call._replace(times=earlier.times + 1) if earlier else call
        if earlier is None:
            return call
        if earlier.status is Status.FAILED and call.status is Status.DONE:
            # Output that went through a filter may only have hidden the failure.
            how = "it was run again at" if "|" in call.heading else "it worked later, at"
            self._calls[earlier.id] = earlier._replace(repeated=True, remark=f"{how} {call.ref}")
            self._lines.pop(earlier.id, None)
        elif earlier.kind in (CallKind.EDIT, CallKind.ACTION):
            return call
        elif call.kind is CallKind.COMMAND or not (
            earlier.status is Status.DONE
            and (call.status is Status.FAILED or is_unchanged_notice(earlier.size, call.size))
        ):
            del self._calls[earlier.id]
            self._lines.pop(earlier.id, None)
        if earlier.status is Status.DONE and call.status is Status.FAILED:
            return call._replace(remark=f"it had worked at {earlier.ref}")
        return call

    def _take_edit(self, edit: Edit, call: Call, ref: str) -> None:
        others = [other for other in self._calls.values() if other.id != call.id and _mentions(other, edit.path)]
        refs, times, created = self._files.pop(edit.path, FileChange((), 0, edit.whole_file and not others))
        again = ref in refs  # one call can hold several edits
        self._files[edit.path] = FileChange(
            refs if again else (*refs, ref)[-_NEWEST_EDITS:], times + (not again), created
        )
        removed = set(edit.removed)
        for other in others:
            outdated = edit.whole_file and other.kind in (CallKind.EDIT, CallKind.READ)
            lines = [] if outdated else self._lines.get(other.id, [])
            self._lines[other.id] = [
                line for line in lines if removed.isdisjoint(map(_as_in_the_file, line.text.split("\n")))
            ]
            if other.kind is CallKind.READ and other.status is Status.DONE:
                self._calls[other.id] = other._replace(remark="since changed")
        if call.kind is CallKind.EDIT:
            entry = call._replace(paths=(edit.path,))
            if self._lines[call.id] and self._calls[call.id].paths != entry.paths:  # a patch to several files
                entry = entry._replace(id=self._next_id())
            self._calls[entry.id] = entry
            self._lines.setdefault(entry.id, []).extend(edit_quotes(edit, entry, len(self._lines.get(entry.id, ()))))

    def _note_uses(self, text: str, number: int, asked: bool = False) -> None:
        uses = self._uses
        for term in sorted(terms(text[:20_000])):
            use = uses.pop(term, None)
            uses[term] = (
                Use(use.first, number, use.times + 1, use.asked or asked) if use else Use(number, number, 1, asked)
            )

    def _next_id(self) -> int:
        self._call_count += 1
        return self._call_count


def trimmed(state: SummaryState, opening: str) -> SummaryState:
    room = _SPARE * state.capacity
    said = user_words.fit(state.said, opening, room, lambda message: 6 + len(message.text) / 4)
    calls, lines = Selector(state).shortlist(room)
    return replace(
        state,
        said=tuple(said),
        said_dropped=state.said_dropped + len(state.said) - len(said),
        files=dict(list(state.files.items())[-_MOST_FILES:]),
        calls=tuple(calls),
        lines=tuple(lines),
        uses=dict(
            sorted(state.uses.items(), key=lambda item: item[1].last + _ASKED_LASTS * item[1].asked)[-_MOST_USES:]
        ),
    )


def _is_script(call: Call) -> bool:
    """An agent rewrites a script from one run to the next, so no two runs count as the same call."""
    return call.kind is CallKind.COMMAND and call.heading.endswith(f"{CUT})")


def _masked(rows: list[Row]) -> list[Row]:
    """The rows are masked as one text, since a private key takes many lines."""
    text = "\n".join(row.text for row in rows)
    if (safe := masked(text)) == text:
        return rows
    lines = safe.split("\n")
    return (
        [row._replace(text=line) for row, line in zip(rows, lines, strict=True)]
        if len(lines) == len(rows)
        else list(map(Row, lines))
    )


def _written(call: Described) -> str:
    edited = (line for edit in call.edits for line in (*edit.removed, *edit.added))
    return "\n".join([call.heading.partition("(")[2], *(row.text for row in call.rows), *edited])


def _mentions(call: Call, path: str) -> bool:
    if call.paths:
        return any(other == path or other.endswith(f"/{path}") or path.endswith(f"/{other}") for other in call.paths)
    return call.kind is CallKind.READ and path in call.heading


def _as_in_the_file(line: str) -> str:
    """A quoted line without its line number or its label."""
    number, _, rest = line.partition(" ")
    return rest if number == "now:" or number.rstrip(":|→").isdigit() else line


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()
