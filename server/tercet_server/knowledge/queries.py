"""What is searched for: a caller's text, or what is new in a session."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tercet.errors import Unavailable
from tercet_server.knowledge.calibration import Calibration, calibrate
from tercet_server.knowledge.messages import asks_in
from tercet_server.knowledge.terms import passage_terms, terms
from tercet_server.models.embedder import Embedder, Vectors

_MAX_CHARACTERS, _MAX_TERMS = 2000, 64
_FOLLOW_UP_TOKENS = 12  # A message this short may only make sense after the one before it.
_PREVIOUS_CHARACTERS = 300


@dataclass(frozen=True)
class Prompt:
    """What a turn brings that is worth a search."""

    message: str = ""  # the user's
    previous: str = ""  # the user's message before it
    topics: Sequence[str] = ()  # a new goal, step or error


@dataclass(frozen=True)
class Query:
    """Each text is searched for on its own, so that a long one does not drown a short one."""

    texts: Sequence[str]
    terms: Sequence[Sequence[str]]
    vectors: Vectors | None  # None while the embedding endpoint is down
    calibration: Calibration | None
    exact: str = ""  # the terms of a passage that has the query's very words
    dated_text: str = ""  # the text in which a date would count
    leading: int | None = None  # If set, the texts after this many are background, whose matches rank lower.


class QueryReader:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder, self._lock = embedder, threading.Lock()
        self._calibration: Calibration | None = None

    def calibration(self) -> Calibration:
        with self._lock:
            self._calibration = self._calibration or calibrate(self._embedder)
            return self._calibration

    def read(self, asked: Prompt | str) -> Query | None:
        return self.of_text(asked) if isinstance(asked, str) else self._of_prompt(asked)

    def of_text(self, text: str) -> Query:
        text = _valid(text[:_MAX_CHARACTERS])
        return replace(self._query([text], {}), exact=passage_terms(text), dated_text=text)

    def _of_prompt(self, prompt: Prompt) -> Query | None:
        """None if the user's message is only small talk. The topics then wait for a later turn."""
        embedded: dict[str, Vectors] = {}

        def judge(texts: Sequence[str]) -> list[float]:
            try:
                return self.calibration().small_talk(self._embed(texts, embedded)) if texts else []
            except Unavailable:
                return [0.0] * len(texts)

        asks = asks_in(_valid(prompt.message), judge)
        if prompt.message.strip() and not asks:
            return None
        texts = [*asks, *(_valid(topic[:_MAX_CHARACTERS]) for topic in prompt.topics)]
        if len(asks) == 1 and prompt.previous and self._is_short(asks[0]):
            texts.append(f"{_valid(prompt.previous[-_PREVIOUS_CHARACTERS:])} {asks[0]}")
        if not texts:
            return None
        return replace(self._query(texts, embedded), dated_text=asks[0] if asks else "", leading=len(asks) or None)

    def _is_short(self, text: str) -> bool:
        return len(self._embedder.token_starts(text[:_PREVIOUS_CHARACTERS])) <= _FOLLOW_UP_TOKENS

    def _query(self, texts: list[str], embedded: dict[str, Vectors]) -> Query:
        words = [list(dict.fromkeys(terms(text)))[:_MAX_TERMS] for text in texts]
        try:
            return Query(texts, words, self._embed(texts, embedded), self.calibration())
        except Unavailable:
            return Query(texts, words, None, None)

    def _embed(self, texts: Sequence[str], embedded: dict[str, Vectors]) -> Vectors:
        """`embedded` holds the vectors made so far for this query."""
        if new := [text for text in dict.fromkeys(texts) if text not in embedded]:
            embedded.update(zip(new, self._embedder.embed_queries([t[:_MAX_CHARACTERS] for t in new]), strict=True))
        return np.array([embedded[text] for text in texts])


def _valid(text: str) -> str:
    """Replaces lone surrogates, which a tokenizer refuses."""
    return text.encode(errors="replace").decode()
