"""Encode each row's target and weight in the integers that the growers sum.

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
MAX_DRAWS = 15
"""The most times that one tree counts one row. A bootstrap draws fewer than one row in 10^13 more often."""
BUCKETS = 16
"""For absolute error, a node's rows count as this many classes, by the rank of their targets."""
TOP_VALUE = MIDDLE // 2
"""The bound on a regression target's absolute value, in the forest's units."""

_SUM_BITS = 58
"""Scaled values sum to under 2 to this power, so that `MAX_DRAWS` times such a sum is under 2 ** 62."""
_ROUGH_BITS = 32
"""The bits of each value in the first, rough sum from which the scale is chosen."""
_LEAST_EXPONENT = -1000
"""Targets that are all below 2 to this power get the same unit as if they reached it."""
_NO_INTEGERS = np.empty(0, np.int64)


class Targets(NamedTuple):
    """The targets and weights of the training rows. An array that a kind of forest does not need is empty."""

    labels: np.ndarray
    """Each row's class number, as uint16."""
    weights: np.ndarray
    """Each row's weight, as a positive int64. The array is empty if all weights are equal."""
    values: np.ndarray
    """Each row's float64 target in the forest's units, and so within `TOP_VALUE` of 0. For `MEDIANS` they rise."""
    moments: np.ndarray
    """For `MEANS`, each row's weight, times its value less `centre`, times `moment_scale`, as int64."""
    centre: float
    """For `MEANS`, the median of `values`."""
    moment_scale: float


class Task(NamedTuple):
    """What all parts of one forest must agree on, whichever rows they are grown on."""

    kind: int
    """One of `CLASSES`, `MEANS` and `MEDIANS`."""
    n_classes: int = 0
    unit: float = 0
    """For regression, the power of two in which targets are counted. It becomes `Forest.unit`."""

    @classmethod
    def for_values(cls, kind: int, largest: float) -> "Task":
        """Return the task of a regression whose greatest absolute target is `largest`."""
        return cls(kind, unit=math.ldexp(1 / TOP_VALUE, max(math.frexp(largest)[1], _LEAST_EXPONENT)))

    @property
    def n_sums(self) -> int:
        """The number of sums in a bin: every class's weight; the weight and the moment; or every bucket's weight."""
        return (self.n_classes, 2, BUCKETS)[self.kind]

    @property
    def n_outputs(self) -> int:
        """The number of votes in one leaf."""
        return DIGITS if self.kind != CLASSES else 1 if self.n_classes == 2 else self.n_classes


def choose_rows(task: Task, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
    """Return the indexes of the rows that have any weight, or None to keep all rows as they are.

    For `MEDIANS` the indexes are sorted by target, as the growers need.
    """
    rows = None if weights is None or weights.all() else np.flatnonzero(weights)
    if task.kind != MEDIANS:
        return rows
    return np.argsort(y, kind="stable") if rows is None else rows[np.argsort(y[rows], kind="stable")]


def make_targets(task: Task, y: np.ndarray, weights: np.ndarray | None) -> Targets:
    """Encode the targets and weights of the rows that `choose_rows` gave."""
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
    """Return the values as int64, and the power of two by which they were multiplied.

    That scale comes from a sum of integers, so it is the same on every machine.
    """
    sizes = np.abs(values)
    rough = _ROUGH_BITS - max(math.frexp(sizes.max())[1], 0)
    total = int(np.ceil(np.ldexp(sizes, rough)).astype(np.int64).sum())
    scale = math.ldexp(1, rough + _SUM_BITS - total.bit_length())
    return np.rint(values * scale).astype(np.int64), scale
