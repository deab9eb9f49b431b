"""The packed nodes that the voting kernels walk, derived from the stored forest.

From the top, a node holds a feature, a link and a byte. A split's link is its left child's place in its tree, and
its byte is 255 less its cut. Adding a row's bin to the node therefore carries into the link exactly when the bin
exceeds the cut: one addition compares and steps to the right child. A leaf's feature is all ones, and its link is
its vote, or its number in a table of leaves.

A raw node is compared with the value itself. It serves forests that have no bins, rows with missing values, and wgpu.
"""

from typing import Any, NamedTuple

import numpy as np

from tapwood.forest.binning import Cuts
from tapwood.forest.ensemble import LEAF, MAX_CUTS, Forest
from tapwood.runtime.jit import shared

LINK_SHIFT = 8
NARROW_LINK_BITS = 16
WIDE_LINK_BITS = 32
TREES_IN_FLIGHT = 3  # a walk is a chain of dependent loads, so a GPU thread interleaves several
RAW_NODE = np.dtype([("feature", "i4"), ("link", "i4"), ("threshold", "f4"), ("missing_right", "i4")])
HAS_NAN, HAS_INFINITY = 1, 2
"""What a voter may report of its tables. From bins it cannot tell the two apart, and reports the first."""

_OUTPUTS_A_LOAD, _MOST_OUTPUTS = 4, 16


class NodeFormat(NamedTuple):
    dtype: type[np.unsignedinteger]
    link_bits: int

    @property
    def feature_shift(self) -> int:
        return LINK_SHIFT + self.link_bits

    @property
    def leaf_feature(self) -> int:
        return int(np.iinfo(self.dtype).max) >> self.feature_shift

    def holds(self, forest: Forest) -> bool:
        return forest.n_features <= self.leaf_feature and int(forest.tree_sizes.max()) <= 1 << self.link_bits


NARROW = NodeFormat(np.uint32, NARROW_LINK_BITS)
WIDE = NodeFormat(np.uint64, WIDE_LINK_BITS)


class PackedForest(NamedTuple):
    nodes: np.ndarray
    tree_starts: np.ndarray
    search_trees: np.ndarray


def pack(forest: Forest, form: NodeFormat) -> PackedForest:
    is_leaf, nodes = forest.node_features == LEAF, np.empty(len(forest.node_features), form.dtype)
    leaves, splits = np.flatnonzero(is_leaf), np.flatnonzero(~is_leaf)  # several times as fast as masks
    nodes[leaves] = forest.leaf_links().astype(form.dtype) << LINK_SHIFT
    nodes[splits] = forest.left_children().astype(form.dtype) << LINK_SHIFT | (MAX_CUTS - forest.split_cuts)
    nodes |= forest.node_features.astype(form.dtype) << form.feature_shift  # LEAF wraps round to all ones
    return PackedForest(nodes, forest.tree_starts(), Cuts(forest.cut_counts, forest.cuts).search_trees())


def raw_nodes(forest: Forest) -> np.ndarray:
    is_leaf = forest.node_features == LEAF
    nodes = np.zeros(len(is_leaf), RAW_NODE)
    nodes["feature"] = forest.node_features
    nodes["link"][is_leaf], nodes["link"][~is_leaf] = forest.leaf_links(), forest.left_children()
    nodes["threshold"][~is_leaf] = forest.thresholds()
    nodes["missing_right"][~is_leaf] = True if forest.missing_right is None else forest.missing_right
    return nodes


@shared
def sends_right(node: np.void, value: float) -> bool:
    return (value > node["threshold"]) | ((value != value) & (node["missing_right"] != 0))


@shared
def first_leaf(tree_starts: np.ndarray, tree: int) -> int:
    """A tree has one more leaf than it has splits."""
    return (tree_starts[tree] + tree) // 2


def outputs_at_once(n_outputs: int) -> int:
    """How many votes of a leaf a GPU thread sums in its registers. For more, it walks the trees again."""
    walks = -(-n_outputs // _MOST_OUTPUTS)
    return 1 if n_outputs == 1 else -(-n_outputs // (walks * _OUTPUTS_A_LOAD)) * _OUTPUTS_A_LOAD


def leaf_table(forest: Forest) -> np.ndarray:
    """For a GPU, each leaf's votes, padded to whole walks. It is a dummy where the nodes hold the votes."""
    if forest.n_outputs == 1:
        return np.zeros((1, _OUTPUTS_A_LOAD), np.uint16)
    return np.pad(forest.leaf_votes, ((0, 0), (0, -forest.n_outputs % outputs_at_once(forest.n_outputs))))


def empty_votes(forest: Forest, n_rows: int, xp: Any = np) -> Any:
    """Zeros, in NumPy or CuPy."""
    return xp.zeros((n_rows, *forest.leaf_votes.shape[1:]), np.int32)


def plan_stages(tree_sizes: np.ndarray, capacity: int) -> np.ndarray:
    """Part the trees into runs of at most `capacity` nodes: the first tree of each, and lastly the number of trees.

    A run's length is a multiple of `TREES_IN_FLIGHT` where it can be, since a GPU thread walks that many at once.
    """
    ends = np.cumsum(tree_sizes, dtype=np.int64)
    starts = [0]
    while (first := starts[-1]) < len(tree_sizes):
        count = int(np.searchsorted(ends, ends[first] - tree_sizes[first] + capacity, side="right")) - first
        if count > TREES_IN_FLIGHT and first + count < len(tree_sizes):
            count -= count % TREES_IN_FLIGHT
        starts.append(first + count)
    return np.array(starts, np.int32)
