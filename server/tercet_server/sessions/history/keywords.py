"""An inverted index over the passages of a run of messages, scored by BM25."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from tercet_server.formats.parts import Kind, Part, Ref, Role
from tercet_server.knowledge.terms import terms

_PASSAGE = 700  # characters
_INDEXED = 64_000  # characters of one part; a search scans the rest of a longer one
_NEWEST_POSTINGS = 5000  # of one term, so that a common word costs no more in a long session
_K1, _B = 1.2, 0.5
_ESCAPE = re.compile(r"\\+(?:[nrt]|u([0-9a-fA-F]{4}))")


class Author(IntEnum):
    USER = 1
    AGENT = 2
    TOOL = 3  # a call or a result


class Passage(NamedTuple):
    number: int
    part: int
    start: int
    end: int
    author: int

    @property
    def ref(self) -> Ref:
        return Ref(self.number, self.part)


@dataclass
class KeywordIndex:
    passages: list[Passage] = field(default_factory=list)
    lengths: array[int] = field(default_factory=lambda: array("I"))  # of each passage, in terms
    postings: dict[str, array[int]] = field(default_factory=dict)  # a passage stands once for each occurrence
    partly_indexed: list[int] = field(default_factory=list)  # the numbers of very long messages
    term_count: int = 0

    @classmethod
    def of(cls, parts: Iterable[Part]) -> Self:
        index = cls()
        for part in parts:
            # What Tercet's own tools copied belongs to its source, and must not be found here after that is erased.
            if part.ref and not part.sources:
                index._add(part, part.ref)
        return index

    @classmethod
    def read(cls, body: bytes) -> Self:
        passages, lengths, postings, partly_indexed = orjson.loads(body)
        by_term = {term: array("I", places) for term, places in postings.items()}
        return cls([Passage(*row) for row in passages], array("I", lengths), by_term, partly_indexed, sum(lengths))

    def written(self) -> bytes:
        return orjson.dumps([self.passages, self.lengths, self.postings, self.partly_indexed], default=list)

    def extend(self, later: KeywordIndex) -> None:
        offset = len(self.passages)
        for term, places in later.postings.items():
            self.postings.setdefault(term, array("I")).extend([place + offset for place in places])
        self.passages += later.passages
        self.lengths += later.lengths
        self.partly_indexed += later.partly_indexed
        self.term_count += later.term_count

    def scores(self, query: Mapping[str, float]) -> NDArray[np.float64]:
        """One for each passage. A term that only one passage of average length has gives it 1."""
        scores, lengths = np.zeros(len(self.passages)), np.array(self.lengths)
        for term, weight in query.items():
            if term in self.postings:
                places, counts = np.unique(self.postings[term][-_NEWEST_POSTINGS:], return_counts=True)
                # A result's passage can be many times longer than a chat's messages, and must still be found.
                norm = 1 - _B + _B * np.minimum(lengths[places] * len(lengths) / self.term_count, 2)
                scores[places] += weight * self._rarity(len(places)) * counts * (_K1 + 1) / (counts + _K1 * norm)
        return scores

    def rarity(self, term: str) -> float:
        return self._rarity(len(set(self.postings.get(term, ())[-_NEWEST_POSTINGS:])) or 1)

    def messages_with(self, alternatives: Sequence[str]) -> set[int]:
        places = (self.postings.get(term, ())[-_NEWEST_POSTINGS:] for term in alternatives)
        return {self.passages[place].number for of_term in places for place in of_term}

    def size_bytes(self) -> int:
        return 200 * (len(self.passages) + len(self.postings)) + 5 * self.term_count

    def _rarity(self, passages: int) -> float:
        total = max(len(self.passages), 20)
        return math.log(1 + (total - passages + 0.5) / (passages + 0.5)) / math.log(1 + (total - 0.5) / 1.5)

    def _add(self, part: Part, ref: Ref) -> None:
        spoken = part.kind is Kind.TEXT and part.role in (Role.USER, Role.ASSISTANT)
        author = Author.TOOL if not spoken else Author.USER if part.role is Role.USER else Author.AGENT
        if len(part.text) > _INDEXED:
            self.partly_indexed.append(ref.number)
        for start, end in _spans(part.text[:_INDEXED]):
            text = part.text[start:end] if spoken else unescaped(part.text[start:end])
            found = terms((text if start else f"{text} {part.name} {part.call_id}").encode(errors="replace").decode())
            for term in found:
                self.postings.setdefault(term, array("I")).append(len(self.passages))
            self.passages.append(Passage(ref.number, ref.part, start, end, author))
            self.lengths.append(len(found))
            self.term_count += len(found)


def unescaped(text: str) -> str:
    """Tools often return JSON, which spells line breaks and other scripts with escapes."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text) if "\\" in text else text


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Passages end at a line, or else at a sentence, or else at a word."""
    start = 0
    while len(text) - start > _PASSAGE * 1.3:
        ends = (text.rfind(mark, start + _PASSAGE // 2, start + _PASSAGE) for mark in ("\n", ". ", "。", " ", ","))
        end = next((end + 1 for end in ends if end > 0), start + _PASSAGE)
        yield start, end
        start = end
    yield start, len(text)
