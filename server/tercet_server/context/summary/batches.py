"""Brings the summary's state up to date in batches, of which all but the last can be done ahead of need.

Where a batch ends and when the state is trimmed follow from the rounds alone. So the result is the same, however
much was prepared.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tercet_server.common.batching import batched_by_size
from tercet_server.context.rounds import Round, parts_of
from tercet_server.context.summary.absorb import absorb, trimmed
from tercet_server.context.summary.scoring import with_features
from tercet_server.context.summary.state import SummaryState
from tercet_server.formats.tools import Declared

NEWEST_ROUNDS = 2  # They are the last batch.
_BATCH_ROUNDS = 50
# Sizes are in characters. A batch has one for each token of the summary, and at most these many come between two trims.
_UNTRIMMED_PER_TOKEN = 60
_PART_CHARACTERS, _LONGEST_READ = 100, 60_000


@dataclass(frozen=True)
class SummarySettings:
    tokens: int  # the size of the summary that the state must be able to fill
    opening: str
    tools: Mapping[str, Declared]


@dataclass(frozen=True)
class Prepared:
    """A state that has taken in some batches, with all that it was made from."""

    start: SummaryState
    settings: SummarySettings
    batches: tuple[int, ...]  # a hash of each
    state: SummaryState


class Updated(NamedTuple):
    older: SummaryState  # without the newest rounds
    whole: SummaryState


def updated(
    start: SummaryState, rounds: Sequence[Round], settings: SummarySettings, prepared: Prepared | None = None
) -> Updated:
    """Skips the messages that `start` has taken in, and the work that is `prepared`, if that is still valid."""
    older = _batches(start, rounds[:-NEWEST_ROUNDS], settings)
    for step in _steps(start, older, settings, prepared):
        state = step.state
    newest = _unseen(start, rounds[-NEWEST_ROUNDS:])
    return Updated(state, _after(state, newest, start.upto, settings) if newest else state)


def prepare(
    start: SummaryState, rounds: Sequence[Round], settings: SummarySettings, prepared: Prepared | None
) -> Iterator[Prepared]:
    """Yields after each batch. It leaves out the last one, which later rounds may join."""
    return _steps(start, _batches(start, rounds, settings)[:-1], settings, prepared)


def _steps(
    start: SummaryState, batches: Sequence[Sequence[Round]], settings: SummarySettings, done: Prepared | None
) -> Iterator[Prepared]:
    hashes = tuple(map(_hash, batches))
    if not (done and done.start == start and done.settings == settings and done.batches == hashes[: len(done.batches)]):
        state = replace(start, capacity=max(start.capacity, settings.tokens))
        done = Prepared(start, settings, (), _trimmed_above(_UNTRIMMED_PER_TOKEN, with_features(state), settings))
    yield done
    for i in range(len(done.batches), len(batches)):
        state = _after(done.state, batches[i], start.upto, settings)
        # What the last compaction took in is trimmed only now, off that turn's path. Later lines wait for the next one,
        # since what the agent goes on to do shows which of them matter.
        state = _trimmed_above(0 if i == 0 and start.untrimmed else _UNTRIMMED_PER_TOKEN, state, settings)
        yield (done := Prepared(start, settings, hashes[: i + 1], state))


def _trimmed_above(characters_per_token: int, state: SummaryState, settings: SummarySettings) -> SummaryState:
    if state.untrimmed <= characters_per_token * state.capacity:
        return state
    return replace(with_features(trimmed(state, settings.opening)), untrimmed=0)


def _after(state: SummaryState, batch: Sequence[Round], known: int, settings: SummarySettings) -> SummaryState:
    untrimmed = state.untrimmed + sum(map(_size, batch))
    return with_features(replace(absorb(state, batch, known, settings.tools), untrimmed=untrimmed))


def _batches(start: SummaryState, rounds: Sequence[Round], settings: SummarySettings) -> list[list[Round]]:
    return list(batched_by_size(_unseen(start, rounds), _size, _BATCH_ROUNDS, settings.tokens))


def _unseen(start: SummaryState, rounds: Sequence[Round]) -> list[Round]:
    return [round for round in rounds if max(round.refs).number > start.upto]


def _size(round: Round) -> int:
    return sum(_PART_CHARACTERS + min(len(part.text), _LONGEST_READ) for part in round.parts)


def _hash(batch: Sequence[Round]) -> int:
    """A round changes when a result arrives for its call, or when a note that it copied is withdrawn."""
    return hash(tuple((part.ref, part.kind, part.text, part.sources) for part in parts_of(batch)))
