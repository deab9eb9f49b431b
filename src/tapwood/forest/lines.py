"""What the kernels that follow lines through trees work on: nodes with raw thresholds, and weighted baselines.

Attributions are summed in fixed point, so neither the device nor the order of the sum can change a bit of them. A
line crosses each of a feature's 255 cuts at most once, so an attribution is under 2 ** 8, and fits an int64 with 54
bits after the point.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from tapwood.forest.binning import NOT_FINITE, on_host
from tapwood.forest.ensemble import LEAF, Forest
from tapwood.forest.tables import as_array, as_table

UNIT = 2.0**-54
NODE = np.dtype([("feature", np.int32), ("link", np.int32), ("threshold", np.float32), ("padding", np.int32)])
"""A split's link is its left child's place in its tree. A leaf's link is its vote."""


class Baselines(NamedTuple):
    """The rows that an explanation starts from."""

    rows: np.ndarray
    weights: np.ndarray
    """They are positive, and sum to 1."""

    @classmethod
    def checked(cls, rows: Any, weights: Any, n_features: int) -> Self:
        """From a table or a single row, and its weights or None for equal ones. It keeps no view of either."""
        table = on_host(as_table(as_array(rows)[None] if np.ndim(rows) == 1 else rows))
        if not len(table) or table.shape[1] != n_features:
            raise ValueError(f"baselines must be one or more rows of {n_features} features, not {table.shape}")
        if not np.isfinite(table).all():
            raise ValueError(f"baselines: {NOT_FINITE}")
        shares = np.ones(len(table)) if weights is None else on_host(as_array(weights)).astype(np.float64)
        if shares.shape != (len(table),):
            raise ValueError(f"there are {len(table)} baselines, but the weights have the shape {shares.shape}")
        if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.max() > 0):
            raise ValueError("the baselines' weights must be finite, not negative, and not all zero")
        shares /= shares.max()  # so that their sum cannot overflow
        return cls(table[shares > 0], shares[shares > 0] / shares.sum())

    def equals(self, other: "Baselines") -> bool:
        return np.array_equal(self.rows, other.rows) and np.array_equal(self.weights, other.weights)

    def scales(self, forest: Forest) -> np.ndarray:
        """For each baseline, how many times `UNIT` one vote is worth."""
        return self.weights / (forest.full_vote * UNIT)


def raw_nodes(forest: Forest) -> np.ndarray:
    """A `NODE` for each of the forest's."""
    is_leaf = forest.node_features == LEAF
    nodes = np.zeros(len(is_leaf), NODE)
    nodes["feature"] = forest.node_features
    nodes["link"][is_leaf], nodes["link"][~is_leaf] = forest.leaf_votes, forest.left_children()
    nodes["threshold"][~is_leaf] = forest.thresholds()
    return nodes
