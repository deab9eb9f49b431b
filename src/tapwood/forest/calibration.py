"""Platt scaling: a logistic curve from a forest's score to a probability."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tapwood.runtime.jit import kernel, shared

_MAX_STEPS = 100
_RIDGE = 1e-12  # keeps the Newton step defined when all scores are equal
_INVERSE_LOG_OF_TWO = 1.4426950408889634
_LOG_OF_TWO = 0.6931471805599453
_EXP_TERMS = 14


@dataclass(frozen=True)
class Platt:
    """The log-odds are `slope * score + intercept`, for any score that rises with a forest's votes."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, scores: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Fit by maximum likelihood on rows that the forest has not seen. A weight counts as that many rows.

        As Platt proposed, the targets are (n + 1) / (n + 2) for n positives and 1 / (n + 2) for n negatives, so the
        curve stays finite when the scores separate the classes.
        """
        x, positive = np.asarray(scores, np.float64), np.asarray(y, bool)
        w = np.ones_like(x) if weights is None else np.asarray(weights, np.float64)
        if x.ndim != 1 or not x.shape == positive.shape == w.shape:
            raise ValueError("scores, labels and weights must be vectors of one length")
        if not (np.isfinite(x).all() and np.isfinite(w).all() and (w >= 0).all() and w.sum() > 0):
            raise ValueError("calibration needs finite scores and at least one row of positive weight")
        positives, negatives = w[positive].sum(), w[~positive].sum()
        targets = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
        w = w / w.sum()
        centre = (w * x).sum()
        slope, intercept = _newton(x - centre, targets, w)
        return cls(slope, float(intercept - slope * centre))

    def probability(self, scores: ArrayLike) -> np.ndarray:
        """The float64 probability of each score, which depends on that score alone."""
        return logistic(self.slope * np.asarray(scores, np.float64) + self.intercept)


def _newton(x: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Minimise the cross-entropy, halving each Newton step until it helps."""

    def loss(line: np.ndarray) -> float:
        odds = line[0] * x + line[1]
        return float((weights * (np.logaddexp(0, odds) - targets * odds)).sum())

    mean = (weights * targets).sum()
    line = np.array([0.0, np.log(mean / (1 - mean))])
    for _ in range(_MAX_STEPS):
        fitted = logistic(line[0] * x + line[1])
        errors, spread = weights * (fitted - targets), weights * fitted * (1 - fitted)
        cross = (spread * x).sum()
        hessian = np.array([[(spread * x * x).sum(), cross], [cross, spread.sum()]]) + _RIDGE * np.eye(2)
        step = np.linalg.solve(hessian, [(errors * x).sum(), errors.sum()])
        current = loss(line)
        while np.abs(step).max() > 1e-9 and not loss(line - step) < current:
            step /= 2
        if np.abs(step).max() <= 1e-9:
            break
        line -= step
    return float(line[0]), float(line[1])


def logistic(log_odds: np.ndarray) -> np.ndarray:
    values = np.array(log_odds, np.float64, order="C")
    _to_probabilities(values.reshape(-1))
    return values


@kernel
def _to_probabilities(values: np.ndarray) -> None:
    for i in range(len(values)):
        small = _exp(-min(abs(values[i]), 700.0))
        values[i] = (1.0 if values[i] >= 0 else small) / (1 + small)


@shared
def _exp(x: float) -> float:
    """By a series, since the last bit of `exp` depends on which of a processor's instructions compute it."""
    twos = np.rint(x * _INVERSE_LOG_OF_TWO)
    rest, series = x - twos * _LOG_OF_TWO, 1.0
    for term in range(_EXP_TERMS, 0, -1):
        series = 1 + series * rest / term
    return math.ldexp(series, int(twos))
