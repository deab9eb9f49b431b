"""What a forest learns from each row, in the integers that the growers sum.

Sums of floats depend on their order. So weights and targets are scaled once, each by a power of two, as far as any
tree's sums then still fit an int64.
"""

import math
from typing import NamedTuple

import numpy as np

from tapwood.forest.ensemble import DIGITS, MIDDLE

CLASSES, MEANS, MEDIANS = range(3)
"""The kinds of forest, by what a leaf holds."""
CRITERIA = {"gini": CLASSES, "entropy": CLASSES, "squared_error": MEANS, "absolute_error": MEDIANS}
MAX_DRAWS = 15  # of one row for one tree; a bootstrap draws fewer than one row in 10^13 more often
BUCKETS = 16
"""For absolute error, a node's rows count as this many classes, by the rank of their targets."""
TOP_VALUE = MIDDLE // 2

_SUM_BITS, _ROUGH_BITS, _LEAST_EXPONENT = 58, 32, -1000  # MAX_DRAWS times such a sum is under 2 ** 62
_NO_INTEGERS = np.empty(0, np.int64)


class Targets(NamedTuple):
    """An array that a kind of forest does not need is empty."""

    labels: np.ndarray
    weights: np.ndarray
    """Positive. Empty if all are equal."""
    values: np.ndarray
    """In the forest's units, and so within `TOP_VALUE` of 0. For `MEDIANS` they rise."""
    moments: np.ndarray
    """Each row's weight, times its value less `centre`, times `moment_scale`."""
    centre: float
    moment_scale: float


class Task(NamedTuple):
    """What all parts of one forest must agree on, whichever rows they are grown on."""

    kind: int
    n_classes: int = 0
    unit: float = 0

    @classmethod
    def for_values(cls, kind: int, largest: float) -> "Task":
        """`largest` is the greatest absolute target."""
        return cls(kind, unit=math.ldexp(1 / TOP_VALUE, max(math.frexp(largest)[1], _LEAST_EXPONENT)))

    @property
    def n_sums(self) -> int:
        """For each bin: every class's weight; the weight and the moment; or every bucket's weight."""
        return (self.n_classes, 2, BUCKETS)[self.kind]

    @property
    def n_outputs(self) -> int:
        return DIGITS if self.kind != CLASSES else 1 if self.n_classes == 2 else self.n_classes


def choose_rows(task: Task, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
    """The rows that have any weight, in the order that the growers need; or None for all as they are."""
    rows = None if weights is None or weights.all() else np.flatnonzero(weights)
    if task.kind != MEDIANS:
        return rows
    return np.argsort(y, kind="stable") if rows is None else rows[np.argsort(y[rows], kind="stable")]


def make_targets(task: Task, y: np.ndarray, weights: np.ndarray | None) -> Targets:
    """Of the rows that `choose_rows` gave."""
    whole = _NO_INTEGERS
    if weights is not None and weights.min() < weights.max():
        whole = np.maximum(_fixed_point(np.ldexp(weights, -math.frexp(weights.max())[1]))[0], 1)
    if task.kind == CLASSES:
        return Targets(y.astype(np.uint16), whole, np.empty(0), _NO_INTEGERS, 0.0, 1.0)
    values, moments, centre, scale = y / task.unit + 0.0, _NO_INTEGERS, 0.0, 1.0
    if task.kind == MEANS:
        centre = float(np.partition(values, len(values) // 2)[len(values) // 2])
        moments, scale = _fixed_point((values - centre) * (whole if len(whole) else 1))
    return Targets(np.empty(0, np.uint16), whole, values, moments, centre, scale)


def _fixed_point(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Whole numbers, and their scale. It comes from a sum of integers, so is the same on every machine."""
    sizes = np.abs(values)
    rough = _ROUGH_BITS - max(math.frexp(sizes.max())[1], 0)
    total = int(np.ceil(np.ldexp(sizes, rough)).astype(np.int64).sum())
    scale = math.ldexp(1, rough + _SUM_BITS - total.bit_length())
    return np.rint(values * scale).astype(np.int64), scale
