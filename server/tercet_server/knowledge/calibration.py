"""Learns from built-in examples what the cosines of one embedding model mean, so that one floor serves any model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tercet_server.knowledge.examples import ANSWERS, SMALL_TALK, SUBSTANCE
from tercet_server.models.embedder import Embedder, Vectors

_TYPICAL_ANSWER = 0.7  # the closeness that is given to an ordinary answer in other words
_RIDGE = 0.3


@dataclass(frozen=True)
class Calibration:
    unrelated: float  # the mean cosine of a question and an unrelated text
    related: float  # the mean cosine of a question and its answer
    centre: Vectors
    small_talk_direction: Vectors

    def similarity(self, cosines: Vectors) -> NDArray[np.float64]:
        """0 for unrelated texts and 1 for equal ones, on a linear scale."""
        return np.minimum((cosines.astype(np.float64) - self.unrelated) / (1 - self.unrelated), 1)

    def closeness(self, cosines: Vectors) -> NDArray[np.float64]:
        """From 0 to 1, on a scale where an answer gets about the same value from every model."""
        return np.interp(cosines, [self.unrelated, self.related, 1], [0, _TYPICAL_ANSWER, 1])

    def small_talk(self, vectors: Vectors) -> list[float]:
        """For each text, about 1 if it is a greeting or a courtesy, and about -1 if it has substance."""
        return list(((vectors - self.centre) @ self.small_talk_direction).tolist())


def calibrate(embedder: Embedder) -> Calibration:
    asked = embedder.embed_queries([*SMALL_TALK, *SUBSTANCE, *ANSWERS])
    cosines = asked[-len(ANSWERS) :] @ embedder.embed_passages(list(ANSWERS.values())).T
    unrelated = min(float(cosines[~np.eye(len(ANSWERS), dtype=bool)].mean()), 0.98)
    related = float(np.clip(cosines.diagonal().mean(), unrelated + 0.005, 0.995))

    # Ridge regression separates the two kinds of example.
    examples = asked[: -len(ANSWERS)]
    labels = np.array([1.0] * len(SMALL_TALK) + [-1.0] * len(SUBSTANCE))
    centre = examples.mean(axis=0)
    products = (examples - centre) @ (examples - centre).T
    penalty = (_RIDGE * products.diagonal().mean() + 1e-6) * np.eye(len(labels))
    direction = (examples - centre).T @ np.linalg.solve(products + penalty, labels)
    return Calibration(unrelated, related, centre, direction)
