"""Score a split, and give a leaf its votes. Twin: `impurity.cu`.

The criteria are those of CART (Breiman et al. 1984). A split's score is built up channel by channel (see `growth.py`),
over the channels that its node has. For Gini and squared error it is the fall in weighted impurity times the node's
weight, and half of that with two classes. For entropy and absolute error it is the fall itself.

The absolute error about a median is the integral, over all values, of the weight on the lighter side of that value.
Here each bucket's rows stand at the value of its middle one, so the integral is a sum over the gaps between buckets.
"""

import math
from typing import NamedTuple

import numpy as np

from tapwood.forest.ensemble import DIGIT_BITS, DIGITS, LEAF_SCALE, MIDDLE
from tapwood.forest.growth import Form, Plan
from tapwood.forest.targets import CLASSES, MEANS, MEDIANS, TOP_VALUE
from tapwood.runtime.jit import kernel, shared, wide

LOG_OF_TWO = 0.6931471805599453
LAST_ODD = 33
"""The highest power in the series of odd powers by which `x_log_x` takes a logarithm."""


class Survey(NamedTuple):
    """The totals of a node's samples. `weight` and `size` are the node's, and `root_weight` is its tree's."""

    totals: np.ndarray
    """The node's sum in each channel."""
    present: np.ndarray
    """The channels whose sums are not zero. Where there are only two sums, both are listed."""
    gaps: np.ndarray
    """For `MEDIANS`, the distance from the value of each bucket in `present` to that of the next."""
    weight: int
    size: int
    root_weight: int


@shared
def x_log_x(whole: int) -> float:
    """Return x·ln(x) for a whole x, and 0 for 0.

    It uses a series, since the last bit of a library's logarithm differs between processors.
    """
    mantissa, exponent = math.frexp(float(max(whole, 1)))
    ratio = (2 * mantissa - 1) / (2 * mantissa + 1)
    square, series = ratio * ratio, 0.0
    for odd in range(LAST_ODD, 0, -2):
        series = series * square + 1 / odd
    return float(whole) * (2 * ratio * series + (exponent - 1) * LOG_OF_TWO)


def x_log_x_table(most: int) -> np.ndarray:
    """Return x·ln(x) for each whole x from 0 to `most`, inclusive."""
    _fill_table(table := np.empty(most + 1))
    return table


@kernel
def _fill_table(table: np.ndarray) -> None:
    for whole in range(len(table)):
        table[whole] = x_log_x(whole)


@shared
def n_present(node: Survey, form: Form) -> int:
    """Return the length of `node.present`, as a constant where the form fixes it."""
    return 2 if form.n_sums == 2 else len(node.present)


@shared
def channel_of(node: Survey, index: int, form: Form) -> int:
    """Return `node.present[index]`, without reading the array where the form fixes it."""
    return index if form.n_sums == 2 else wide(node.present[index])


@shared
def split_score(lefts: np.ndarray, left_weight: int, node: Survey, form: Form, plan: Plan) -> float:
    """Return the score of a split, where higher is better. `lefts` holds the left side's sums, by channel."""
    right_weight, one, other, whole = node.weight - left_weight, 0.0, 0.0, 0.0
    left_below = below = 0
    for index in range(n_present(node, form)):
        channel = channel_of(node, index, form)
        left, total = wide(lefts[channel]), wide(node.totals[channel])
        if form.kind == MEDIANS:
            left_below, below = left_below + left, below + total
            sides = _lighter(left_below, left_weight) + _lighter(below - left_below, right_weight)
            one += node.gaps[index] * float(_lighter(below, node.weight) - sides)
        elif form.by_entropy:
            one, other = one + _look_up(left, form, plan), other + _look_up(total - left, form, plan)
            whole += _look_up(total, form, plan)
        elif index or form.n_sums > 2:
            contrast = float(left) * float(right_weight) - float(total - left) * float(left_weight)
            one += contrast * contrast
    if form.by_entropy:
        one, other = _look_up(left_weight, form, plan) - one, _look_up(right_weight, form, plan) - other
        return (_look_up(node.weight, form, plan) - whole) - (one + other)
    return one if form.kind == MEDIANS else one / (float(left_weight) * float(right_weight))


@shared
def fall_of(score: float, node: Survey, form: Form) -> float:
    """Return the fall in weighted impurity that a split's score stands for, or half of it for Gini with two classes."""
    return max(score, 0.0) if form.by_entropy or form.kind == MEDIANS else score / float(node.weight)


def least_fall(decrease: float, form: Form, unit: float, moment_scale: float) -> float:
    """Convert scikit-learn's `min_impurity_decrease` to the scale of `fall_of`."""
    if form.kind == CLASSES:
        return decrease * (LOG_OF_TWO if form.by_entropy else 0.5 if form.n_sums == 2 else 1)
    return decrease / unit * moment_scale / unit * moment_scale if form.kind == MEANS else decrease / unit


@shared
def _lighter(below: int, weight: int) -> int:
    return min(below, weight - below)


@shared
def _look_up(whole: int, form: Form, plan: Plan) -> float:
    return x_log_x(whole) if form.is_weighted else plan.x_log_x[whole]


@shared
def put_shares(votes: np.ndarray, node: Survey, form: Form) -> None:
    """Write a leaf's shares of the classes into `votes`. With two classes, only the second's is written.

    Running totals are rounded, from the last class down, so that the votes of all classes sum to `LEAF_SCALE`.
    """
    weight = given = 0
    for output in range(form.n_outputs - 1, -1, -1):
        weight += node.totals[output + form.n_sums - form.n_outputs]
        rounded = int(float(weight) * LEAF_SCALE / float(node.weight) + 0.5)
        votes[output], given = rounded - given, rounded


@shared
def put_digits(votes: np.ndarray, value: float) -> None:
    """Write a regression leaf's `value`, which is in the forest's units, into `votes` as `DIGITS` digits."""
    whole = int(min(max(value, -float(TOP_VALUE)), float(TOP_VALUE))) + MIDDLE
    for digit in range(DIGITS):
        votes[digit] = whole >> digit * DIGIT_BITS & (1 << DIGIT_BITS) - 1
