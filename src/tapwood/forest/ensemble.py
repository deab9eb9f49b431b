"""The trained forest, in the plain form that is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

LEAF = -1
"""The feature of a node that does not split."""
LEAF_SCALE = 1 << 15
"""The vote that means a share of 1, such as that of a leaf whose rows are all positive."""
MAX_TREES = (1 << 16) - 1
"""The most trees in a forest, so that the sum of a row's votes fits an int32."""
MAX_FEATURES = (1 << 23) - 1
"""The most features that a forest can have."""
MAX_CUTS = 255
"""The most cuts that one feature can have, so that a bin's number fits a byte."""
MAX_CLASSES = 1024
"""The most classes that a classifier can have."""
DIGITS = 4
"""The number of votes in a regression leaf.

The leaf's value is stored as a whole count of `Forest.unit`, plus `MIDDLE`. Its votes are the digits of that integer,
lowest first.
"""
DIGIT_BITS = 15
"""The number of bits in each of those digits."""
MIDDLE = 1 << DIGITS * DIGIT_BITS - 1
"""The integer that stands for a leaf value of 0, so that negative values need no sign."""
ABOVE_ALL = np.finfo(np.float32).max
"""The threshold that separates a feature's values from its missing ones."""


@dataclass(frozen=True, eq=False)
class Forest:
    """Binary trees, one after another, each with its nodes in breadth-first order.

    The order implies the links: the children of a tree's k-th split are its nodes 2k + 1 and 2k + 2. A row goes to
    the first when its value is at most the split's threshold. The arrays' names and meanings are a file format.
    """

    tree_sizes: np.ndarray
    """For each tree, its number of nodes."""
    node_features: np.ndarray
    """For each node, the column that it tests, or `LEAF`."""
    split_cuts: np.ndarray
    """For each split, the uint8 index of its threshold among its feature's cuts.

    A forest without bins has the float32 threshold itself here.
    """
    leaf_votes: np.ndarray
    """For each leaf, its share of positive rows, times `LEAF_SCALE`, as uint16.

    With more than two classes the shape is (leaves, classes), with every class's share. For regression it is (leaves,
    `DIGITS`). In each case, voting only adds these up.
    """
    cut_counts: np.ndarray
    """For each feature, its number of cuts."""
    cuts: np.ndarray
    """The float32 cuts of one feature after another, each feature's rising."""
    importance_sums: np.ndarray
    """For each feature, its share of each tree's fall in impurity, in fixed point, summed over the trees."""
    missing_right: np.ndarray | None = None
    """For each split, whether a missing value goes right. If this is None, missing values are refused."""
    unit: float = 0
    """For regression, the power of two in which leaf values are counted. It is 0 for a classifier."""

    def __post_init__(self) -> None:
        for array in self._arrays().values():
            array.setflags(write=False)

    @property
    def is_binned(self) -> bool:
        return self.split_cuts.dtype == np.uint8

    @property
    def n_outputs(self) -> int:
        """The number of votes in one leaf."""
        return self.leaf_votes[0].size

    @property
    def n_trees(self) -> int:
        return len(self.tree_sizes)

    @property
    def n_features(self) -> int:
        return len(self.cut_counts)

    @property
    def full_vote(self) -> int:
        """The vote total that means probability 1."""
        return self.n_trees * LEAF_SCALE

    @property
    def importances(self) -> np.ndarray:
        """Each feature's mean share of the fall in impurity. They sum to 1, or to 0 if no split lowers it."""
        return self.importance_sums / max(self.importance_sums.sum(dtype=np.float64), 1.0)

    def tree_starts(self) -> np.ndarray:
        """Return the index of each tree's first node, followed by the number of nodes."""
        return starts_of(self.tree_sizes)

    def left_children(self) -> np.ndarray:
        """Return, for each split, its left child's index within its tree. The right child follows the left."""
        splits = self.tree_sizes // 2
        return 2 * (np.arange(len(self.split_cuts)) - np.repeat(starts_of(splits)[:-1], splits)) + 1

    def leaf_links(self) -> np.ndarray:
        """Return, for each leaf, its vote if it has only one, and else its number among its tree's leaves."""
        return self.leaf_votes if self.n_outputs == 1 else self.leaf_numbers()

    def leaf_numbers(self) -> np.ndarray:
        """Return each leaf's number among its tree's leaves."""
        leaves = self.tree_sizes // 2 + 1
        return np.arange(len(self.leaf_votes)) - np.repeat(starts_of(leaves)[:-1], leaves)

    def means(self, votes: Any, n_trees: Any) -> Any:
        """Turn rows' votes, summed over `n_trees` trees, into float64 means: a share, each class's share, or a value.

        `n_trees` is one number, or one for each row.
        """
        if not self.unit:
            return votes / ((n_trees if votes.ndim == 1 or np.isscalar(n_trees) else n_trees[:, None]) * LEAF_SCALE)
        total = votes[:, -1] - n_trees * float(MIDDLE >> (DIGITS - 1) * DIGIT_BITS)
        for digit in reversed(range(DIGITS - 1)):
            total = total * (1 << DIGIT_BITS) + votes[:, digit]
        return total / n_trees * self.unit

    def thresholds(self) -> np.ndarray:
        """Return, for each split, the greatest float32 value that goes left."""
        if not self.is_binned:
            return self.split_cuts
        return self.cuts[starts_of(self.cut_counts)[self.node_features[self.node_features != LEAF]] + self.split_cuts]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by name, for a model file, with `node_features` in the smallest type that holds it."""
        return self._arrays() | {"node_features": self.node_features.astype(np.min_scalar_type(-self.n_features))}

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Rebuild a model file's forest, which is binned and has two classes.

        The kernels check no bounds, so every array is checked here, and a fault raises `ValueError`.
        """
        forest = cls(
            tree_sizes=_integers(arrays, "tree_sizes", np.int32, 1, np.iinfo(np.int32).max),
            node_features=_integers(arrays, "node_features", np.int32, LEAF, MAX_FEATURES - 1),
            split_cuts=_integers(arrays, "split_cuts", np.uint8, 0, MAX_CUTS - 1),
            leaf_votes=_integers(arrays, "leaf_votes", np.uint16, 0, LEAF_SCALE),
            cut_counts=_integers(arrays, "cut_counts", np.int32, 0, MAX_CUTS),
            cuts=_vector(arrays, "cuts", "f", itemsize=4).astype(np.float32),
            importance_sums=_integers(arrays, "importance_sums", np.int64, 0, np.iinfo(np.int64).max),
        )
        _check_features(forest)
        _check_trees(forest)
        return forest

    @classmethod
    def merge(cls, parts: Sequence["Forest"]) -> "Forest":
        """Join, in the order given, forests that were grown on the same table with the same bins."""
        if not parts:
            raise ValueError("there are no forests to merge")
        first = parts[0]
        if not all(
            np.array_equal(p.cut_counts, first.cut_counts) and np.array_equal(p.cuts, first.cuts) for p in parts
        ):
            raise ValueError("only forests grown on the same table with the same bins can be merged")
        if sum(part.n_trees for part in parts) > MAX_TREES:
            raise ValueError(f"a forest holds at most {MAX_TREES} trees")
        if len(parts) == 1:
            return first
        of_trees = first._arrays().keys() - {"cut_counts", "cuts", "importance_sums"}
        joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in of_trees}
        return replace(first, **joined, importance_sums=np.sum([part.importance_sums for part in parts], axis=0))


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Return the offset at which each of some consecutive parts begins, followed by the end of the last."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(f"not a valid forest: {problem}")


def _vector(arrays: Mapping[str, np.ndarray], name: str, kinds: str, itemsize: int | None = None) -> np.ndarray:
    _require(name in arrays, f"the array {name!r} is missing")
    array = np.asarray(arrays[name])
    well_typed = array.dtype.kind in kinds and itemsize in (None, array.itemsize)
    _require(array.ndim == 1 and well_typed, f"{name!r} has the wrong shape or type")
    return array


def _integers(arrays: Mapping[str, np.ndarray], name: str, dtype: type, least: int, most: int) -> np.ndarray:
    array = _vector(arrays, name, "iu")
    _require(not array.size or least <= int(array.min()) <= int(array.max()) <= most, f"{name!r} is out of range")
    return array.astype(dtype)


def _check_features(forest: Forest) -> None:
    _require(1 <= forest.n_features <= MAX_FEATURES, f"it must have from 1 to {MAX_FEATURES} features")
    _require(len(forest.importance_sums) == forest.n_features, "there is not one importance for each feature")
    _require(forest.cut_counts.sum(dtype=np.int64) == len(forest.cuts), "the cuts do not match their counts")
    _require(np.isfinite(forest.cuts).all(), "a cut is not finite")
    owners = np.repeat(np.arange(forest.n_features), forest.cut_counts)
    _require(((forest.cuts[1:] > forest.cuts[:-1]) | (owners[1:] != owners[:-1])).all(), "the cuts do not rise")


def _check_trees(forest: Forest) -> None:
    _require(1 <= forest.n_trees <= MAX_TREES, f"it must have from 1 to {MAX_TREES} trees")
    starts = forest.tree_starts()
    _require(starts[-1] == len(forest.node_features), "the nodes do not match the trees' sizes")
    splits = np.flatnonzero(forest.node_features != LEAF)
    splits_per_tree = np.diff(np.searchsorted(splits, starts))
    _require(np.array_equal(2 * splits_per_tree + 1, forest.tree_sizes), "a split does not have two children")
    _require(len(forest.split_cuts) == len(splits), "there is not one cut for each split")
    _require(len(forest.leaf_votes) == starts[-1] - len(splits), "there is not one vote for each leaf")
    places = splits - np.repeat(starts[:-1], splits_per_tree)
    _require((forest.left_children() > places).all(), "a node comes before its parent")
    features = forest.node_features[splits]
    _require((features < forest.n_features).all(), "a split tests a feature that does not exist")
    _require((forest.split_cuts < forest.cut_counts[features]).all(), "a split uses a cut that does not exist")
