"""Groups parts into rounds, the units that stay in a context or leave it together."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from tercet_server.context.tokens import MESSAGE_TOKENS, TokenCounter
from tercet_server.formats.parts import Category, Kind, Part, Ref, Role

NO_RESULT = "[No result has arrived for this call yet.]"


class RoundKind(Enum):
    REQUEST = auto()  # a user's message
    REPLY = auto()  # the model's reply, with the results of its calls
    ASIDE = auto()  # a late result, or an instruction in the system role


@dataclass(frozen=True, eq=False)
class Round:
    kind: RoundKind
    parts: tuple[Part, ...]
    refs: tuple[Ref, ...]  # of all the parts that it began with
    category: Category | None = None
    pinned: bool = False

    def tokens(self, counter: TokenCounter, enough: float = math.inf) -> int:
        return MESSAGE_TOKENS + counter.parts(self.parts, enough)

    def changed(self, change: Callable[[Part], Part | None]) -> Round:
        """Applies `change` to each part, and drops those for which it gives None."""
        return replace(self, parts=tuple(changed for part in self.parts if (changed := change(part))))

    def calls(self) -> list[tuple[Part, Part]]:
        """Each call with its result."""
        calls = [part for part in self.parts if part.kind is Kind.CALL]
        return list(zip(calls, (part for part in self.parts if part.kind is Kind.RESULT), strict=True))


def group(parts: Iterable[Part]) -> list[Round]:
    """Every call gets exactly one result, in the order of the calls. A result with no open call becomes an aside."""
    groups: list[tuple[RoundKind, list[Part]]] = []
    waiting: dict[str, deque[Part]] = {}
    answers: dict[Part, Part] = {}
    before: Part | None = None
    for part in parts:
        if part.kind is Kind.RESULT:
            if waiting.get(part.call_id):
                call = waiting[part.call_id].popleft()
                answers[call] = replace(part, name=call.name)
            else:
                groups.append((RoundKind.ASIDE, [replace(part, kind=Kind.LATE, role=Role.USER)]))
        elif before and before.kind is not Kind.RESULT and _continues(before, part):
            groups[-1][1].append(part)
        else:
            groups.append((_KINDS.get(part.role, RoundKind.ASIDE), [part]))
        if part.kind is Kind.CALL:
            same_id = waiting.setdefault(part.call_id, deque())
            if same_id and same_id[-1].origin is not part.origin:
                same_id.clear()  # where a later reply uses an id again, a result answers that one
            same_id.append(part)
        before = part
    return [_round(kind, members, answers) for kind, members in groups]


_KINDS = {Role.ASSISTANT: RoundKind.REPLY, Role.USER: RoundKind.REQUEST}


def _continues(before: Part, part: Part) -> bool:
    ends_reply = before.kind is Kind.HOSTED_RESULT and part.kind is not Kind.HOSTED_RESULT
    return before.role is part.role and (part.origin is before.origin or (part.joins and not ends_reply))


def _round(kind: RoundKind, parts: list[Part], answers: dict[Part, Part]) -> Round:
    parts += [
        answers.get(call) or Part(Kind.RESULT, Role.TOOL, NO_RESULT, call.name, call.call_id)
        for call in parts
        if call.kind is Kind.CALL
    ]
    origins = [part.origin for part in parts if part.origin]
    category = next((origin.category for origin in origins if origin.category), None)
    pinned = category is Category.SYSTEM or any(origin.pinned for origin in origins)
    return Round(kind, tuple(parts), tuple(part.ref for part in parts if part.ref), category, pinned)


def by_turn(rounds: Sequence[Round]) -> list[list[Round]]:
    """What each turn added: one reply of the model and all that follows it, up to the next."""
    grouped: list[list[Round]] = []
    for round in rounds:
        if round.kind is RoundKind.REPLY or not grouped:
            grouped.append([])
        grouped[-1].append(round)
    return grouped


def parts_of(rounds: Iterable[Round]) -> list[Part]:
    return [part for round in rounds for part in round.parts]


def total(rounds: Iterable[Round], counter: TokenCounter, enough: float = math.inf) -> int:
    return sum(round.tokens(counter, enough) for round in rounds)
