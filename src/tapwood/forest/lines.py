"""Prepare the leaves' values and the weighted baselines for the kernels that compute integrated gradients.

Those kernels follow the straight *line* from a baseline to a row through each tree, and sum the *jumps* in value where
it passes from one leaf to another.

Attributions are summed in fixed point, so neither the device nor the order of the sum can change a bit of them. A line
crosses each of a feature's 255 cuts at most once, so an attribution is under `2 ** 8` times the range of the leaves,
and fits an int64 with 54 bits after the point. Without bins there are more thresholds, and so fewer such bits.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from tapwood.forest.ensemble import LEAF_SCALE, MAX_CUTS, MIDDLE, Forest
from tapwood.forest.layout import raw_nodes
from tapwood.forest.tables import INFINITE, NotFiniteError, as_array, as_table, on_host

SWITCH_TIME = 0.5
"""The time, from 0 at the baseline to 1 at the row, at which a feature that is missing at one end changes."""


class LineTrees(NamedTuple):
    """A forest in the form that the kernels for integrated gradients walk."""

    nodes: np.ndarray
    """The nodes of all trees, as `RAW_NODE`."""
    starts: np.ndarray
    """The index of each tree's first node, followed by the number of nodes."""
    values: np.ndarray
    """The leaves' float64 values, of shape (leaves, outputs), scaled to a range no wider than `LEAF_SCALE`.

    With two classes it has no rows, since a leaf's link is then its vote.
    """

    @classmethod
    def of(cls, forest: Forest) -> Self:
        values = np.empty((0, 1))
        if forest.n_outputs > 1:
            values = forest.means(forest.leaf_votes, 1).reshape(len(forest.leaf_votes), -1) / _span(forest) * LEAF_SCALE
        return cls(raw_nodes(forest), forest.tree_starts(), values)


def _span(forest: Forest) -> float:
    """Return the widest range that the leaves' values can have: 1 for shares of classes."""
    return MIDDLE * forest.unit or 1


def _last_bit(forest: Forest) -> float:
    """Return what 1 in a sum of jumps is worth, as a share of `_span`."""
    crossings = MAX_CUTS if forest.is_binned else max(int(forest.tree_sizes.max()) // 2, MAX_CUTS)
    return 2.0 ** (crossings.bit_length() - 62)


def unit_of(forest: Forest) -> float:
    """Return what 1 in a sum of jumps is worth in the forest's output."""
    return _last_bit(forest) * _span(forest)


def check_values(table: Any, forest: Forest) -> None:
    """Refuse a table that holds infinity, or that holds NaN if the forest takes no missing values."""
    if forest.missing_right is None and not np.isfinite(table).all():
        raise NotFiniteError
    if np.isinf(table).any():
        raise ValueError(INFINITE)


class Baselines(NamedTuple):
    """The rows that an explanation starts from."""

    rows: np.ndarray
    weights: np.ndarray
    """The weight of each row. The weights are positive, and sum to 1."""

    @classmethod
    def checked(cls, rows: Any, weights: Any, n_features: int) -> Self:
        """Build baselines from a table or a single row, and its weights or None for equal ones.

        Rows of weight 0 are dropped. The result keeps no view of either argument.
        """
        table = on_host(as_table(as_array(rows)[None] if np.ndim(rows) == 1 else rows))
        if not len(table) or table.shape[1] != n_features:
            raise ValueError(f"baselines must be one or more rows of {n_features} features, not {table.shape}")
        if np.isinf(table).any():
            raise ValueError(f"baselines: {INFINITE}")
        shares = np.ones(len(table)) if weights is None else on_host(as_array(weights)).astype(np.float64)
        if shares.shape != (len(table),):
            raise ValueError(f"there are {len(table)} baselines, but the weights have the shape {shares.shape}")
        if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.max() > 0):
            raise ValueError("the baselines' weights must be finite, not negative, and not all zero")
        shares /= shares.max()  # this keeps their sum from overflowing
        return cls(table[shares > 0], shares[shares > 0] / shares.sum())

    def equals(self, other: "Baselines") -> bool:
        return np.array_equal(self.rows, other.rows, equal_nan=True) and np.array_equal(self.weights, other.weights)

    def scales(self, forest: Forest) -> np.ndarray:
        """Return, for each baseline, what a jump of one vote in one tree adds to a fixed-point sum."""
        return self.weights / (forest.full_vote * _last_bit(forest))
