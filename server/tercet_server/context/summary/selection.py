"""Chooses the calls and lines that say the most for their tokens.

It is a greedy cover: it keeps taking the line whose terms are worth most, counting only those not yet shown.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tercet_server.context.summary.calls import CallKind
from tercet_server.context.summary.scoring import Scored, estimated_tokens, scored
from tercet_server.context.summary.state import Call, Line, LineKind, Status, SummaryState

_VALUES_SHARE = 0.25
_LEAST_GAIN = 0.012  # for each token; what is worth less is noise, even where there is room for it
_SHOWN_ELSEWHERE = 0.5  # of its worth is left to a term that another part of the context shows
_HALVING_TOKENS = 400  # once one call or file has this many, its further lines are worth half
_LINE_TOKENS, _REPLY_TOKENS = 3, 5  # the indentation and the marks of cuts; the ref and the speaker
_SAME_MATTER = 0.25  # of their terms, which two sentences share
_NEWEST_SENTENCES = 20  # with one term, among which a later word on the same matter is looked for
_MOST_CALLS, _TOKENS_PER_ACTION = 2000, 60


@dataclass
class Selection:
    calls: dict[int, Call] = field(default_factory=dict)
    lines: dict[Line, None] = field(default_factory=dict)


class Selector:
    def __init__(self, state: SummaryState) -> None:
        self._state, self._calls, self._scored = state, {call.id: call for call in state.calls}, scored(state)
        self._terms = {candidate.item: candidate.terms for candidate in self._scored}
        self._results = {(line.call, line.place): line for line in state.lines if line.kind is LineKind.RESULT}
        self._sentences_with = defaultdict[str, list[Line]](list)
        for line in state.lines:
            for term in self._terms[line] if line.kind is LineKind.SENTENCE else ():
                self._sentences_with[term].append(line)

    def shortlist(self, tokens: float) -> tuple[list[Call], list[Line]]:
        """What a state of this size keeps. The newest actions stay, and the calls whose result is awaited."""
        chosen, calls = self.choose(tokens, estimated_tokens), self._state.calls
        kept = [call for call in calls if call.id in chosen.calls or call.status is Status.WAITING][-_MOST_CALLS:]
        actions = [call for call in calls if call.kind is CallKind.ACTION][-int(tokens // _TOKENS_PER_ACTION) :]
        ids = {0, *(call.id for call in kept)}
        return sorted({*kept, *actions}), [x for x in self._state.lines if x in chosen.lines and x.call in ids]

    def choose(
        self,
        tokens: float,
        count: Callable[[str], float],
        wanted: Callable[[Call | Line], bool] = lambda item: True,
        listed: Iterable[Call] = (),
        shown_terms: Iterable[str] = (),
    ) -> Selection:
        """`listed` calls are in the summary already, and `shown_terms` are elsewhere in the context."""
        chosen = Selection({call.id: call for call in listed})
        unshown = dict.fromkeys(shown_terms, _SHOWN_ELSEWHERE)  # the share of each term's worth that is left
        spent, values_left, texts, replies = Counter[object](), _VALUES_SHARE * tokens, set[str](), set[int]()

        def gain(candidate: Scored) -> float:
            worth = sum([value * unshown.get(term, 1) for term, value in candidate.terms.items()])
            topic = self._topic(candidate.item)
            worth += candidate.base if worth or not topic else 0  # A line with no new word is noise.
            return worth / candidate.tokens / (1 + spent[topic] / _HALVING_TOKENS if topic else 1)

        heap = [(-gain(candidate), i) for i, candidate in enumerate(self._scored) if wanted(candidate.item)]
        heapq.heapify(heap)
        while heap and tokens > _LINE_TOKENS and -heap[0][0] > _LEAST_GAIN:
            was, i = heapq.heappop(heap)
            item = self._scored[i].item
            if (now := -gain(self._scored[i])) > was and heap and now > heap[0][0]:  # Its terms have been shown since.
                heapq.heappush(heap, (now, i))
                continue
            is_line = isinstance(item, Line)
            if -now <= _LEAST_GAIN or (isinstance(item, Line) and (item.text in texts or count(item.text) > tokens)):
                continue
            call = self._calls.get(item.call) if isinstance(item, Line) else item
            calls = [call] if call and call.id not in chosen.calls else []
            lines = [line for line in self._with_what_it_needs(item) if line not in chosen.lines and wanted(line)]
            is_value = is_line and item.kind is LineKind.VALUE
            cost = sum(count(line.text) + (2 if is_value else _LINE_TOKENS * line.span) for line in lines)
            cost += sum(count(call.line()) + 2 for call in calls)
            new_replies = {line.number for line in lines if not line.call} - replies
            cost += _REPLY_TOKENS * len(new_replies)
            if cost <= (min(tokens, values_left) if is_value else tokens):
                tokens, values_left = tokens - cost, values_left - cost * is_value
                spent[self._topic(item)] += int(cost)
                chosen.calls.update((call.id, call) for call in calls)
                chosen.lines.update(dict.fromkeys(lines))
                added: list[Call | Line] = [*calls, *lines]
                unshown.update((term, 0) for shown in added for term in self._terms[shown])
                texts.update(line.text for line in lines)
                replies |= new_replies
        self._limit_values(chosen, spent.total(), count)
        return chosen

    def _limit_values(self, chosen: Selection, tokens: float, count: Callable[[str], float]) -> None:
        """A summary that came out shorter than its room must not be mostly values. The last chosen go first."""
        values = {line: count(line.text) + 2 for line in chosen.lines if line.kind is LineKind.VALUE}
        of_values = sum(values.values())
        while values and of_values > _VALUES_SHARE * tokens:
            line, cost = values.popitem()
            del chosen.lines[line]
            of_values, tokens = of_values - cost, tokens - cost

    def _with_what_it_needs(self, item: Call | Line) -> list[Line]:
        """A line needs its headings. A sentence needs the last word on its matter, so that it cannot pass for that."""
        if isinstance(item, Call):
            return []
        lines = [item]
        while heading := self._results.get((lines[-1].call, lines[-1].heading)):
            lines.append(heading)
        if item.kind is LineKind.SENTENCE:
            own = self._terms[item]
            shared = Counter(other for term in own for other in self._sentences_with[term][-_NEWEST_SENTENCES:])
            later = (other for other in shared if other.number > item.number)
            same = [x for x in later if shared[x] >= _SAME_MATTER * max(len(own), len(self._terms[x]))]
            same.sort(key=lambda other: (other.number, other.place), reverse=True)
            # The newest may share the words by chance, so the most alike comes too.
            lines += dict.fromkeys([*same[:1], *sorted(same, key=lambda x: -shared[x] / len(self._terms[x]))[:1]])
        return lines

    def _topic(self, item: Call | Line) -> object:
        """The file or call that a line tells of. None for prose, values and the calls themselves."""
        if isinstance(item, Call) or not item.call or item.kind is LineKind.VALUE:
            return None
        call = self._calls[item.call]
        return call.paths if call.kind is CallKind.EDIT else call.id
