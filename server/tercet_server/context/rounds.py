"""Groups parts into rounds, the units that stay or go together, and mends what a provider would refuse."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tercet_server.context.delimit import delimited
from tercet_server.context.parts import Part
from tercet_server.context.tokens import MESSAGE_TOKENS, TokenCounter

NO_RESULT = "[No result has arrived for this call yet.]"


@dataclass(frozen=True, eq=False)
class Round:
    """A user's request, a reply with the results of its calls, or an aside: a late result or instruction."""

    kind: str
    parts: tuple[Part, ...]
    refs: tuple[str, ...]  # of all the parts that it began with
    category: str = ""
    pinned: bool = False

    def tokens(self, counter: TokenCounter, enough: float = float("inf")) -> int:
        return MESSAGE_TOKENS + counter.parts(self.parts, enough)

    def changed(self, change: Callable[[Part], Part | None]) -> "Round":
        """Applies `change` to each part, and drops those for which it gives None."""
        return replace(self, parts=tuple(changed for part in self.parts if (changed := change(part))))

    def calls(self) -> list[tuple[Part, Part]]:
        """Each call with its result."""
        calls = [part for part in self.parts if part.kind == "call"]
        return list(zip(calls, (part for part in self.parts if part.kind == "result"), strict=True))


def group(parts: Iterable[Part]) -> list[Round]:
    """Every call gets exactly one result, in the order of the calls. A result with no open call becomes an aside."""
    groups: list[tuple[str, list[Part]]] = []
    waiting: dict[str, deque[Part]] = {}
    answers: dict[Part, Part] = {}
    before: Part | None = None
    for part in parts:
        if part.kind == "result":
            if waiting.get(part.call_id):
                call = waiting[part.call_id].popleft()
                part.name = call.name
                answers[call] = part
            else:
                groups.append(("aside", [replace(part, kind="late", role="user")]))
        elif before and before.kind != "result" and _continues(before, part):
            groups[-1][1].append(part)
        else:
            groups.append(({"assistant": "reply", "user": "request"}.get(part.role, "aside"), [part]))
        if part.kind == "call":
            same_id = waiting.setdefault(part.call_id, deque())
            if same_id and same_id[-1].origin is not part.origin:
                same_id.clear()  # where a later reply uses an id again, a result answers that one
            same_id.append(part)
        before = part
    return [_round(kind, members, answers) for kind, members in groups]


def _continues(before: Part, part: Part) -> bool:
    ends_reply = before.kind == "hosted_result" and part.kind != "hosted_result"
    return before.role == part.role and (part.origin is before.origin or (part.joins and not ends_reply))


def _round(kind: str, parts: list[Part], answers: dict[Part, Part]) -> Round:
    parts += [
        answers.get(call) or Part("result", "tool", NO_RESULT, call.name, call.call_id)
        for call in parts
        if call.kind == "call"
    ]
    origins = [part.origin for part in parts if part.origin]
    category = next((origin.category for origin in origins if origin.category), "")
    pinned = category == "system" or any(origin.pinned for origin in origins)
    return Round(kind, tuple(parts), tuple(part.ref for part in parts if part.ref), category, pinned)


def turns(rounds: Sequence[Round]) -> list[list[Round]]:
    """A turn is one reply of the model and all that follows it, up to the next."""
    grouped: list[list[Round]] = []
    for round in rounds:
        if round.kind == "reply" or not grouped:
            grouped.append([])
        grouped[-1].append(round)
    return grouped


def parts_of(rounds: Iterable[Round]) -> list[Part]:
    return [part for round in rounds for part in round.parts]


def total(rounds: Iterable[Round], counter: TokenCounter, enough: float = float("inf")) -> int:
    return sum(round.tokens(counter, enough) for round in rounds)


def without_reasoning(round: Round) -> Round:
    if all(part.kind != "reasoning" for part in round.parts):
        return round
    return detached(round)


def detached(round: Round) -> Round:
    """The round with no reasoning, and with whatever depended on it as text."""
    return round.changed(lambda p: None if p.kind == "reasoning" else _as_text(p) if p.follows_reasoning else p)


def _as_text(part: Part) -> Part:
    return replace(part.shortened(delimited("tool-record", part.text), "snip"), follows_reasoning=False)


def with_valid_items(rounds: Sequence[Round], taken: Collection[str]) -> list[Round]:
    """A reply gives up its items' ids, and its reasoning, if it repeats one or the item after its reasoning is cut."""
    seen: set[str] = set()
    unique = []
    for round in rounds:
        ids = list({part.origin: part.item_id for part in round.parts if part.item_id}.values())
        repeats = len(set(ids)) < len(ids) or any(id in seen or id in taken for id in ids)
        cut = any(a.kind == "reasoning" and a.item_id and b.whole for a, b in pairwise(round.parts))
        unique.append(detached(round) if repeats or cut else round)
        seen.update(ids)
    return [round for round in unique if round.parts]


def settle_hosted(
    rounds: Sequence[Round], open_before: Sequence[str], may_stay_open: bool
) -> tuple[list[Round], list[str]]:
    """Turns the lone half of a hosted pair into text. Gives the rounds, and the calls left open at their end."""
    hosted = [part for part in parts_of(rounds) if part.kind.startswith("hosted")]
    if not hosted:
        return list(rounds), []
    called = {part.call_id for part in hosted if part.kind == "hosted_call"}.union(open_before)
    answered = {part.call_id for part in hosted if part.kind == "hosted_result"}
    last = rounds[-1].parts if may_stay_open else ()
    still_open = [part.call_id for part in last if part.kind == "hosted_call" and part.call_id not in answered]
    valid = (called & answered).union(still_open)

    def settle(part: Part) -> Part:
        lone = part.kind.startswith("hosted") and part.call_id not in valid
        return _as_text(part) if lone else part

    return [round.changed(settle) for round in rounds], still_open
