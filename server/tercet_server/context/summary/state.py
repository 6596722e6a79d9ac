"""What the summary is written from: a bounded record of the whole log, taken in a message at a time."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import orjson

from tercet_server.common.delimit import one_line
from tercet_server.context.compaction.excerpt import ERROR
from tercet_server.context.rounds import Round, RoundKind
from tercet_server.context.summary.statements import agent_statement, sentences, user_statement
from tercet_server.context.summary.values import ESCAPE, labelled_values
from tercet_server.formats.parts import Part

_DECAY = 0.95  # of a value's weight, each turn
_AUTHORED = 6  # times the weight, for a value that the agent or the user wrote
_GIST = 40  # characters
_CROWD = 20  # the number of values in one text at which each counts for less
_KEPT = {"rule": 24, "preference": 12, "fact": 30, "completed": 12, "pending": 6, "call": 20, "failed": 10}
_FAILURE = re.compile(r"""^.{0,60}?(?<![_"])(?<!no )(?<!0 )\b(?:%s)""" % ERROR.pattern, re.IGNORECASE | re.DOTALL)  # noqa: UP031
_PUNCTUATION = re.compile(r'[{}"\\]')


class Line(NamedTuple):
    kind: str  # rule, preference, fact, completed, pending, call or failed
    ref: str
    text: str
    label: str = ""  # the date of a rule, or the speaker of a fact
    call: str = ""  # the identity of the call whose outcome it is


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


@dataclass
class SummaryState:
    upto: int = 0  # the newest message taken in
    turns: int = 0
    unit: float = 1  # the weight of a sighting now
    since: str = ""
    tools: dict[str, int] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    values: dict[str, Value] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)

    @classmethod
    def read(cls, body: bytes) -> Self:
        stored = orjson.loads(body)
        stored["lines"] = [Line(*line) for line in stored["lines"]]
        stored["values"] = {word: Value(*value) for word, value in stored["values"].items()}
        stored["sources"] = {ref: Source(*source) for ref, source in stored["sources"].items()}
        return cls(**stored)

    def written(self) -> bytes:
        return orjson.dumps(vars(self), default=tuple)

    def absorbed(self, rounds: Iterable[Round], capacity: int, batch_characters: int) -> "SummaryState":
        """A copy with the rounds taken in, a batch at a time, so that it never holds much more than `capacity`."""
        digest = replace(
            self, tools=dict(self.tools), lines=list(self.lines), values=dict(self.values), sources=dict(self.sources)
        )
        absorber, size = _Absorber(digest, self.upto), 0
        for round in rounds:
            size += absorber.take(round)
            if size > batch_characters and (len(digest.values) > 3 * capacity or len(digest.lines) > 500):
                digest.condense(capacity)
                size = 0
        digest.condense(capacity)
        return digest

    def condense(self, capacity: int) -> None:
        """Stage 5, the summary of summaries: rules, conclusions and state stay, and old detail goes."""
        lines: list[Line] = []
        outcomes = {line.call: line for line in self.lines}  # of one call made several times, the last
        current = [line for line in self.lines if not line.call or outcomes[line.call] is line]
        for kind, most in _KEPT.items():
            same = list({line.text: line for line in current if line.kind == kind}.values())
            # The earliest rules and facts tend to be the founding ones, so some of those stay too.
            founding = most // 3 if kind in ("rule", "preference", "fact") else 0
            lines += same if len(same) <= most else same[:founding] + same[founding - most :]
        self.lines = lines
        if len(self.values) > capacity:
            self.values = dict(sorted(self.values.items(), key=lambda item: item[1][0])[-capacity:])
        used = {value.ref for value in self.values.values()}
        self.sources = {ref: source for ref, source in self.sources.items() if ref in used}
        self.tools = dict(sorted(self.tools.items(), key=lambda item: -item[1])[:50])

    def next_turn(self) -> None:
        """Old values fade because new ones weigh more, which spares touching them all on each turn."""
        self.turns += 1
        self.unit /= _DECAY
        if self.unit > 1e6:
            self.values = {word: value._replace(weight=value.weight / self.unit) for word, value in self.values.items()}
            self.unit = 1


class _Absorber:
    """Takes rounds into a digest, but for their messages up to `known`."""

    def __init__(self, digest: SummaryState, known: int) -> None:
        self._digest, self._known = digest, known
        self._results = {source.call: ref for ref, source in digest.sources.items() if not source.replaced_by}

    def _is_new(self, part: Part) -> bool:
        return part.origin is not None and part.origin.number > self._known

    def take(self, round: Round) -> int:
        """Gives the number of characters that were new."""
        digest, new = self._digest, [part for part in round.parts if self._is_new(part)]
        if round.kind is RoundKind.REPLY and self._is_new(round.parts[0]):
            digest.next_turn()
        for part in new:
            assert part.origin
            digest.upto = max(digest.upto, part.origin.number)
            digest.since = digest.since or f"{part.origin.time:%Y-%m-%d %H:%M}"
            if part.kind == "text":
                self._take_statements(part)
                self._take_values(part, Source("you" if part.role == "assistant" else f"the {part.role}"), _AUTHORED)
            elif part.kind in ("late", "hosted_result", "other") and not part.sources:
                self._take_values(part, Source("a tool"), 1)
        for call, result in round.calls() if new else ():
            self._take_call(call, result)
        return sum(len(part.text) + 100 for part in new)

    def _take_statements(self, part: Part) -> None:
        assert part.origin
        for sentence in sentences(part.text)[:12] if part.role == "assistant" else sentences(part.text):
            if part.role == "assistant":
                if kind := agent_statement(sentence):
                    self._digest.lines.append(Line(kind, str(part.ref), sentence, "you"))
            else:
                kind = "rule" if part.role == "system" else user_statement(sentence)
                label = "the user" if kind == "fact" else f"{part.origin.time:%Y-%m-%d}"
                if kind != "fact" or len(part.text) < 2000:
                    self._digest.lines.append(Line(kind, str(part.ref), sentence, label))

    def _take_call(self, call: Part, result: Part) -> None:
        identity = hashlib.blake2b(f"{call.name} {call.text}".encode(), digest_size=6).hexdigest()
        heading = f"{one_line(call.name, 64)}({_gist(call.text)})"
        if self._is_new(call):
            self._digest.tools[call.name] = self._digest.tools.get(call.name, 0) + 1
            self._take_values(call, Source(f"you, to {one_line(call.name, 64)}"), _AUTHORED)
        if not result.origin:
            self._digest.lines.append(
                Line("pending", str(call.ref), f"No result had come for {heading}", call=identity)
            )
        if not self._is_new(result) or result.sources:
            return
        if result.failed or (len(result.text) < 3000 and _FAILURE.match(result.text)):
            cause = one_line(_plain(result.text[:600]), 120)
            self._digest.lines.append(Line("failed", str(result.ref), f"{heading}: {cause}", call=identity))
        else:
            self._digest.lines.append(Line("call", str(result.ref), heading, call=identity))
            earlier, self._results[identity] = self._results.get(identity, ""), str(result.ref)
            if source := self._digest.sources.get(earlier):
                self._digest.sources[earlier] = source._replace(replaced_by=str(result.ref))
        self._take_values(result, Source(heading, identity), 1)

    def _take_values(self, part: Part, source: Source, scale: float) -> None:
        found, ref = labelled_values(part.text), str(part.ref)
        values, sources = self._digest.values, self._digest.sources
        sources[ref] = source
        scale *= self._digest.unit / (1 + len(found) / _CROWD) ** 0.5
        for word, (phrase, weight, place) in found.items():
            old = values.get(word)
            if old is None:
                values[word] = Value(weight * scale, phrase, ref, place, ref)
            elif sources[old.ref].replaced_by == ref:  # still true in the newer result
                values[word] = Value(old.weight + weight * scale, phrase, ref, place, ref)
            else:
                values[word] = Value(old.weight + weight * scale, old.phrase, old.ref, old.place, ref)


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
    return _PUNCTUATION.sub("", ESCAPE.sub(" ", json_text))
