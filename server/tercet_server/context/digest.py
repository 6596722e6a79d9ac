"""What the summary is written from: a bounded record of the whole log, taken in a message at a time."""

import hashlib
import heapq
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tercet_server.context.delimit import one_line
from tercet_server.context.excerpt import ERROR
from tercet_server.context.parts import Part, number_of
from tercet_server.context.rounds import Round
from tercet_server.context.statements import agent_statement, sentences, user_statement

_DECAY = 0.95  # of a value's weight, each turn
_AUTHORED = 6  # times the weight, for a value that the agent or the user wrote
_GIST = 40  # characters
_CROWD = 20  # the number of values in one text at which each counts for less
_KEPT = {"rule": 24, "preference": 12, "fact": 30, "completed": 12, "pending": 6, "call": 20, "failed": 10}
_FAILURE = re.compile(r"""^.{0,60}?(?<![_"])(?<!no )(?<!0 )\b(?:%s)""" % ERROR.pattern, re.IGNORECASE | re.DOTALL)  # noqa: UP031
_ESCAPE, _PUNCTUATION = re.compile(r"\\+[nrt]"), re.compile(r'[{}"\\]')


class Line(NamedTuple):
    kind: str  # rule, preference, fact, completed, pending, call or failed
    ref: str
    text: str
    label: str = ""  # the date of a rule, the speaker of a fact, or the identity of a call


class Value(NamedTuple):
    weight: float
    phrase: str
    ref: str  # where the phrase stands
    place: int  # its order there
    last_ref: str


class Source(NamedTuple):
    heading: str
    call: str = ""
    replaced_by: str = ""


@dataclass(frozen=True)
class Digest:
    upto: int = 0  # the newest message taken in
    turns: int = 0
    since: str = ""
    tools: dict[str, int] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    values: dict[str, Value] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)

    def absorbed(self, rounds: Iterable[Round], capacity: int, batch_characters: int) -> "Digest":
        """This digest with the rounds taken in, a batch at a time, so that it never holds much more than `capacity`."""
        digest, batch, size = self, list[Round](), 0
        for round in rounds:
            characters = sum(len(part.text) for part in round.parts if part.origin and part.origin.number > self.upto)
            if batch and size + characters > batch_characters:
                digest = _Absorber(digest, self.upto, batch).digest
                digest, batch, size = digest.condensed(capacity) if len(digest.values) > 3 * capacity else digest, [], 0
            if any(number_of(ref) > self.upto for ref in round.refs):
                batch.append(round)
                size += characters
        return _Absorber(digest, self.upto, batch).digest.condensed(capacity)

    def condensed(self, capacity: int) -> "Digest":
        """Stage 5, the summary of summaries: rules, conclusions and state stay, and old detail goes."""
        lines: list[Line] = []
        for kind, most in _KEPT.items():
            same = list({line.text: line for line in self.lines if line.kind == kind}.values())
            # The earliest rules and facts tend to be the founding ones, so some of those stay too.
            founding = most // 3 if kind in ("rule", "preference", "fact") else 0
            lines += same if len(same) <= most else same[:founding] + same[founding - most :]
        values = self.values
        if len(values) > capacity:
            values = dict(heapq.nlargest(capacity, values.items(), key=lambda item: item[1].weight))
        used = {value.ref for value in values.values()}
        tools = dict(heapq.nlargest(50, self.tools.items(), key=lambda item: item[1]))
        sources = {ref: source for ref, source in self.sources.items() if ref in used}
        return replace(self, lines=lines, values=values, sources=sources, tools=tools)


class _Absorber:
    """Takes one batch of rounds into a copy of a digest."""

    def __init__(self, old: Digest, known: int, rounds: list[Round]) -> None:
        self._known = known
        self._turns_left = turns = sum(round.kind == "reply" for round in rounds)
        fading = _DECAY**turns
        self._values = {word: Value(value[0] * fading, *value[1:]) for word, value in old.values.items()}
        self._lines, self._sources, self._tools = list(old.lines), dict(old.sources), dict(old.tools)
        for round in rounds:
            self._take(round)
        origins = [part.origin for round in rounds for part in round.parts if part.origin]
        upto = max([old.upto, *(origin.number for origin in origins)])
        since = old.since or next((f"{origin.time:%Y-%m-%d %H:%M}" for origin in origins), "")
        self.digest = Digest(upto, old.turns + turns, since, self._tools, self._lines, self._values, self._sources)

    def _is_new(self, part: Part) -> bool:
        return part.origin is not None and part.origin.number > self._known

    def _take(self, round: Round) -> None:
        self._turns_left -= round.kind == "reply"
        for part in filter(self._is_new, round.parts):
            if part.kind == "text":
                self._take_statements(part)
                self._take_values(part, Source("you" if part.role == "assistant" else f"the {part.role}"), _AUTHORED)
            elif part.kind in ("late", "hosted_result", "other"):
                self._take_values(part, Source("a tool"), 1)
        for call, result in round.calls():
            self._take_call(call, result)

    def _take_statements(self, part: Part) -> None:
        assert part.origin
        for sentence in sentences(part.text)[:12] if part.role == "assistant" else sentences(part.text):
            if part.role == "assistant":
                if kind := agent_statement(sentence):
                    self._lines.append(Line(kind, part.ref, sentence, "you"))
            else:
                kind = "rule" if part.role == "system" else user_statement(sentence)
                label = "the user" if kind == "fact" else f"{part.origin.time:%Y-%m-%d}"
                if kind != "fact" or len(part.text) < 2000:
                    self._lines.append(Line(kind, part.ref, sentence, label))

    def _take_call(self, call: Part, result: Part) -> None:
        identity = hashlib.blake2b(f"{call.name} {call.text}".encode(), digest_size=6).hexdigest()
        heading = f"{one_line(call.name, 64)}({_gist(call.text)})"
        if self._is_new(call):
            self._tools[call.name] = self._tools.get(call.name, 0) + 1
            self._take_values(call, Source(f"you, to {one_line(call.name, 64)}"), _AUTHORED)
        if not result.origin:
            self._lines.append(Line("pending", call.ref, f"No result had come for {heading}", identity))
        if not self._is_new(result):
            return
        self._lines = [line for line in self._lines if line.label != identity]
        if result.failed or (len(result.text) < 3000 and _FAILURE.match(result.text)):
            cause = one_line(_plain(result.text[:600]), 120)
            self._lines.append(Line("failed", result.ref, f"{heading}: {cause}", identity))
        else:
            self._lines.append(Line("call", result.ref, heading, identity))
            for ref, source in self._sources.items():
                if source.call == identity:
                    self._sources[ref] = source._replace(replaced_by=result.ref)
        self._take_values(result, Source(heading, identity), 1)

    def _take_values(self, part: Part, source: Source, scale: float) -> None:
        found, ref = part.values(), part.ref
        if not found:
            return
        self._sources[ref] = source
        scale *= _DECAY**self._turns_left / (1 + len(found) / _CROWD) ** 0.5
        for word, (phrase, weight, place) in found.items():
            old, weight = self._values.get(word), weight * scale
            if old is None:
                self._values[word] = Value(weight, phrase, ref, place, ref)
            elif self._sources[old.ref].replaced_by == ref:  # still true in the newer result
                self._values[word] = Value(old.weight + weight, phrase, ref, place, ref)
            else:
                self._values[word] = Value(old.weight + weight, old.phrase, old.ref, old.place, ref)


def _gist(arguments: str) -> str:
    """Enough of a call's arguments to tell it from its neighbours: of a path the end, and of other text the start."""
    try:
        fields = json.loads(arguments)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        return one_line(_plain(arguments[:200]), _GIST)
    shown = []
    for key, value in list(fields.items())[:4]:
        if not isinstance(value, str):
            shown.append(one_line(f"{key}={value}" if not isinstance(value, dict | list) else f"{key}=…", _GIST))
        elif "/" in value and " " not in value and len(value) > 24:
            shown.append(one_line(f"…/{value.rstrip('/').rpartition('/')[2]}", _GIST))
        else:
            shown.append(one_line(value, _GIST))
    return one_line(", ".join(shown), _GIST + 10).encode(errors="replace").decode()


def _plain(json_text: str) -> str:
    return _PUNCTUATION.sub("", _ESCAPE.sub(" ", json_text))
