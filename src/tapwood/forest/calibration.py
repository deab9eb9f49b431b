"""Turn a forest's score into a probability with a logistic curve, by Platt scaling (Platt 1999)."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tapwood.runtime.jit import kernel, shared

_MAX_STEPS = 100
"""The most Newton steps in a fit."""
_RIDGE = 1e-12
"""The amount added to the Hessian's diagonal. It keeps the Newton step defined when all scores are equal."""
_INVERSE_LOG_OF_TWO = 1.4426950408889634
_LOG_OF_TWO = 0.6931471805599453
_EXP_TERMS = 14
"""The degree of the Taylor series in `_exp`."""


@dataclass(frozen=True)
class Platt:
    """A fitted curve. The log-odds are `slope * score + intercept`, for any score that rises with a forest's votes."""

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
        """Return the float64 probability of each score. It depends on that score alone, and not on the others."""
        return logistic(self.slope * np.asarray(scores, np.float64) + self.intercept)


def _newton(x: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the slope and intercept that minimise the cross-entropy. Each Newton step is halved until it helps."""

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
    """Return 1 / (1 + exp(-x)) for each value, in float64, with the same bits on every processor."""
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
    """Return exp(x) by a series, since the last bit of a library's `exp` depends on the processor's instructions."""
    twos = np.rint(x * _INVERSE_LOG_OF_TWO)
    rest, series = x - twos * _LOG_OF_TWO, 1.0
    for term in range(_EXP_TERMS, 0, -1):
        series = 1 + series * rest / term
    return math.ldexp(series, int(twos))
