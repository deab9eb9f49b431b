"""What the CPU's and the GPU's growers share: the plan, and the step from grown trees to a stored forest.

Both follow the same rules, in integers or in float64 operations of a fixed order:

- A tree holds each row that it drew as one *sample*, with the number of times that it was drawn.
- A node's *size* is its draws, for classification. For regression it is its samples, since otherwise one outlier that
  was drawn often could fill a leaf.
- A histogram's bin holds several integer sums, each in a *channel*. `Task.n_sums` says what they are.
- A node may split if its targets differ, it is above the depth limit, and it is large enough.
- It tries `max_features` features, then as many again until one offers a split that leaves enough on both sides.
- The highest score wins. A tie goes to the feature drawn first, then to the lowest bin, then to missing values going
  right. At a node that has none, they will go to the larger side.
- The cut is the middle one of those that part the node's samples in the same way.
"""

from typing import Any, NamedTuple

import numpy as np

from tapwood.forest.binning import Cuts
from tapwood.forest.ensemble import LEAF, Forest, starts_of
from tapwood.forest.targets import CLASSES, Task
from tapwood.runtime.jit import kernel, shared
from tapwood.runtime.threads import ordered_map

# A sample is a uint32. From the highest bit, it holds the row, its draws, and its label if there are two classes.
LABEL_MASK = 1
DRAWS_SHIFT = 1
ROW_SHIFT = 5
MAX_ROWS = 1 << (32 - ROW_SHIFT)
"""The most rows in a training table, so that a row's number fits in a sample."""
NO_CUT = -1
"""The entry of `Plan.missing_cuts` for a feature that has no missing values."""
NODES_A_THREAD = 1 << 19
"""The number of finished nodes for which one more thread is worth starting, to download or to sum them."""

_IMPORTANCE_SCALE = 1 << 40
"""The integer that stands for all of one tree's fall in impurity, in `Forest.importance_sums`."""


class Form(NamedTuple):
    """The choices that the GPU's grower is compiled for. The first three are those of the `Task`."""

    kind: int
    n_sums: int
    n_outputs: int
    is_weighted: bool
    per_node: bool
    """Whether the table holds values, which each node bins anew, rather than bins."""
    has_missing: bool
    by_entropy: bool

    @property
    def cell(self) -> type[np.signedinteger]:
        """The integer type of a sum in a histogram."""
        return np.int32 if self.kind == CLASSES and not self.is_weighted else np.int64

    @property
    def n_channels(self) -> int:
        """The number of channels in a bin: its sums, and perhaps its size."""
        return self.n_sums + counts_apart(self)


@shared
def counts_apart(form: Form) -> bool:
    """Return whether a bin's size differs from its weight, and so has a channel of its own after the sums."""
    return form.is_weighted or form.kind != CLASSES


class Plan(NamedTuple):
    """The settings, resolved for one table."""

    form: Form
    seed: np.uint64
    n_draws: int
    """The number of rows that each tree draws."""
    replace: bool
    max_depth: int
    min_leaf: int
    min_split: int
    max_features: int
    n_bins: int
    least_fall: float
    """The least fall in impurity that a split must bring, in the scale of `fall_of`, per unit of the root's weight."""
    least_share: float
    """The least share of the root's weight that a leaf must hold."""
    missing_cuts: np.ndarray
    """For each feature, the cut that separates its values from its missing ones, or `NO_CUT`."""
    x_log_x: np.ndarray
    """For entropy without weights, x·ln(x) at each whole x up to `n_draws`. Otherwise it is empty."""

    def max_nodes(self) -> int:
        """Return the most nodes that one tree can have."""
        leaves = max(self.n_draws // self.min_leaf, 1)
        return 2 * min(leaves, 1 << min(self.max_depth, leaves.bit_length())) - 1


class Trees(NamedTuple):
    """What a grower gives: arrays as in `Forest`, and each split's fall in impurity."""

    sizes: Any
    features: Any
    cuts: Any
    missing_right: Any
    falls: Any
    votes: Any


def store(trees: Trees, cuts: Cuts, task: Task, takes_missing: bool, threads: int) -> Forest:
    """Return grown trees as a `Forest`, with their splits' falls in impurity summed into feature importances."""
    starts = starts_of(trees.sizes)

    def shares_of(some: np.ndarray) -> np.ndarray:
        first, shares = some[0], np.zeros(len(cuts.counts), np.int64)
        nodes = trees.features[starts[first] :], trees.falls[(starts[first] - first) // 2 :]
        _add_shares(trees.sizes[some], *nodes, np.zeros(len(shares)), shares)
        return shares

    jobs = min(threads, len(trees.sizes), 1 + int(starts[-1]) // NODES_A_THREAD)
    shares = np.sum(list(ordered_map(shares_of, np.array_split(np.arange(len(trees.sizes)), jobs), jobs)), axis=0)
    votes = trees.votes[:, 0] if task.n_outputs == 1 else trees.votes
    sides = trees.missing_right if takes_missing else None
    return Forest(trees.sizes, trees.features, trees.cuts, votes, *cuts, shares, sides, task.unit)


@kernel
def _add_shares(
    sizes: np.ndarray, features: np.ndarray, falls: np.ndarray, sums: np.ndarray, shares: np.ndarray
) -> None:
    """Add each feature's share of each tree's fall in impurity to `shares`. `sums` is zeroed scratch by feature."""
    first = split = 0
    for size in sizes if len(falls) else sizes[:0]:
        total = 0.0
        for feature in features[first : first + size]:
            fall = falls[min(split, len(falls) - 1)] * (feature != LEAF)  # a branch here would be unpredictable
            sums[max(feature, 0)] += fall
            total, split = total + fall, split + (feature != LEAF)
        for feature in range(len(sums)):
            shares[feature] += int(sums[feature] / total * _IMPORTANCE_SCALE) if total > 0 else 0
            sums[feature] = 0
        first += size
