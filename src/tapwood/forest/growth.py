"""What the CPU's and the GPU's growers share: the plan, the records, and the step from a grown tree to a stored one.

Both follow the same rules, in integers or in float64 operations of a fixed order:

- A tree holds each row that it drew as one *sample*, whose weight is the number of times it was drawn.
- A node may split if it holds both classes, is above the depth limit, and is heavy enough for two leaves.
- It tries `max_features` features, then as many again until one offers a split that leaves both sides heavy enough.
- The highest score wins. A tie goes to the feature drawn first, then to the lowest bin.
- The cut is the middle one of those that part the node's samples in the same way.
"""

from typing import NamedTuple

import numpy as np

from tapwood.forest.binning import Cuts
from tapwood.forest.ensemble import LEAF, LEAF_SCALE, Forest
from tapwood.runtime.jit import kernel, shared

# A sample is a uint32: from the top, the row, the weight and the label.
LABEL_MASK = 1
WEIGHT_SHIFT = 1
MAX_WEIGHT = 15  # a bootstrap draws fewer than one row in 10^13 more often
ROW_SHIFT = 5
MAX_ROWS = 1 << (32 - ROW_SHIFT)

NODE = np.dtype([(name, np.int32) for name in ("feature", "cut", "left", "weight", "positives")])
"""A node of a growing tree. The right child follows the left."""

_IMPORTANCE_SCALE = 1 << 40
_LOG_OF_TWO = 0.6931471805599453


class Plan(NamedTuple):
    """The settings, resolved for one table."""

    seed: np.uint64
    n_draws: int
    replace: bool
    max_depth: int
    min_leaf: int
    max_features: int
    x_log_x: np.ndarray
    """For the entropy criterion, x·ln(x) at each whole x up to `n_draws`. For Gini, empty."""

    def max_nodes(self) -> int:
        """The most nodes that one tree can have."""
        leaves = max(self.n_draws // self.min_leaf, 1)
        return 2 * min(leaves, 1 << min(self.max_depth, leaves.bit_length())) - 1


def x_log_x_table(most: int) -> np.ndarray:
    """x·ln(x) for x from 0 to `most`, by a series, since the last bit of `np.log` differs between processors."""
    x = np.arange(most + 1, dtype=np.float64)
    mantissa, exponent = np.frexp(np.maximum(x, 1))
    ratio = (2 * mantissa - 1) / (2 * mantissa + 1)
    square, series = ratio * ratio, np.zeros_like(x)
    for odd in range(33, 0, -2):
        series *= square
        series += 1 / odd
    return x * (2 * ratio * series + (exponent - 1) * _LOG_OF_TWO)


@shared
def split_score(left_weight: int, left_positives: int, weight: int, positives: int, x_log_x: np.ndarray) -> float:
    """The fall in weighted impurity that a split brings. For Gini it is scaled by half the node's weight."""
    right_weight = weight - left_weight
    if len(x_log_x) == 0:
        contrast = float(left_positives * weight - positives * left_weight)
        return contrast * contrast / float(left_weight * right_weight)
    left = _entropy(left_weight, left_positives, x_log_x)
    right = _entropy(right_weight, positives - left_positives, x_log_x)
    return _entropy(weight, positives, x_log_x) - (left + right)


@shared
def _entropy(weight: int, positives: int, x_log_x: np.ndarray) -> float:
    return x_log_x[weight] - (x_log_x[positives] + x_log_x[weight - positives])


def store_tree(nodes: np.ndarray, root: int, size: int, plan: Plan, cuts: Cuts) -> Forest:
    """The tree of `size` nodes that hangs from `nodes[root]`, as a forest of one."""
    features = np.empty(size, np.int32)
    split_cuts, votes = np.empty(size // 2, np.uint8), np.empty(size - size // 2, np.uint16)
    shares = np.zeros(len(cuts.counts), np.int64)
    queue, falls = np.full(size, root, np.int32), np.zeros(len(shares))
    _flatten(nodes, queue, plan.x_log_x, features, split_cuts, votes, falls, shares)
    return Forest(np.array([size], np.int32), features, split_cuts, votes, cuts.counts, cuts.values, shares)


@kernel
def _flatten(
    nodes: np.ndarray,
    queue: np.ndarray,
    x_log_x: np.ndarray,
    features: np.ndarray,
    split_cuts: np.ndarray,
    votes: np.ndarray,
    falls: np.ndarray,
    shares: np.ndarray,
) -> None:
    splits, total_fall = 0, 0.0
    for place in range(len(queue)):
        node = nodes[queue[place]]
        features[place] = node.feature
        if node.feature == LEAF:
            votes[place - splits] = (node.positives * LEAF_SCALE + node.weight // 2) // node.weight
            continue
        split_cuts[splits] = node.cut
        queue[2 * splits + 1], queue[2 * splits + 2] = node.left, node.left + 1
        splits += 1
        left = nodes[node.left]
        score = split_score(left.weight, left.positives, node.weight, node.positives, x_log_x)
        fall = max(score, 0.0) if len(x_log_x) else score / node.weight
        falls[node.feature] += fall
        total_fall += fall
    if total_fall > 0:
        for feature in range(len(falls)):
            shares[feature] = int(falls[feature] / total_fall * _IMPORTANCE_SCALE)
