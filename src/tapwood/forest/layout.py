"""The packed nodes that the voting kernels walk, derived from the stored forest.

From its highest bit, a node holds a feature, a link and a byte. A split's link is its left child's index in its tree,
and its byte is 255 less its cut. Adding a row's bin to the node therefore carries into the link exactly when the bin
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
"""The number of bits below a packed node's link."""
NARROW_LINK_BITS = 16
"""The bits of the link in a 32-bit node."""
WIDE_LINK_BITS = 32
"""The bits of the link in a 64-bit node."""
TREES_IN_FLIGHT = 3
"""The number of trees that a GPU thread walks at once, since each walk is a chain of dependent loads."""
RAW_NODE = np.dtype([("feature", "i4"), ("link", "i4"), ("threshold", "f4"), ("missing_right", "i4")])
HAS_NAN = 1
"""The flaw that a voter reports for a table with NaN. A voter that works on bins reports infinity as this too."""
HAS_INFINITY = 2
"""The flaw that a voter on raw nodes reports for a table with infinity."""

_OUTPUTS_A_LOAD = 4
"""The number of a leaf's uint16 votes that a GPU thread reads in one load."""
_MOST_OUTPUTS = 16
"""The most votes of a leaf that a GPU thread sums in one walk."""


class NodeFormat(NamedTuple):
    """The integer type of a packed node, and the number of bits in its link."""

    dtype: type[np.unsignedinteger]
    link_bits: int

    @property
    def feature_shift(self) -> int:
        return LINK_SHIFT + self.link_bits

    @property
    def leaf_feature(self) -> int:
        return int(np.iinfo(self.dtype).max) >> self.feature_shift

    def holds(self, forest: Forest) -> bool:
        """Return whether all of a forest's features and links fit this format."""
        return forest.n_features <= self.leaf_feature and int(forest.tree_sizes.max()) <= 1 << self.link_bits


NARROW = NodeFormat(np.uint32, NARROW_LINK_BITS)
WIDE = NodeFormat(np.uint64, WIDE_LINK_BITS)


class PackedForest(NamedTuple):
    """A forest's packed nodes, with the results of `Forest.tree_starts` and `Cuts.search_trees`."""

    nodes: np.ndarray
    tree_starts: np.ndarray
    search_trees: np.ndarray


def pack(forest: Forest, form: NodeFormat) -> PackedForest:
    is_leaf, nodes = forest.node_features == LEAF, np.empty(len(forest.node_features), form.dtype)
    leaves, splits = np.flatnonzero(is_leaf), np.flatnonzero(~is_leaf)  # indexes are several times as fast as masks
    nodes[leaves] = forest.leaf_links().astype(form.dtype) << LINK_SHIFT
    nodes[splits] = forest.left_children().astype(form.dtype) << LINK_SHIFT | (MAX_CUTS - forest.split_cuts)
    nodes |= forest.node_features.astype(form.dtype) << form.feature_shift  # LEAF wraps round to all ones
    return PackedForest(nodes, forest.tree_starts(), Cuts(forest.cut_counts, forest.cuts).search_trees())


def raw_nodes(forest: Forest) -> np.ndarray:
    """Return a forest's nodes as an array of `RAW_NODE`."""
    is_leaf = forest.node_features == LEAF
    nodes = np.zeros(len(is_leaf), RAW_NODE)
    nodes["feature"] = forest.node_features
    nodes["link"][is_leaf], nodes["link"][~is_leaf] = forest.leaf_links(), forest.left_children()
    nodes["threshold"][~is_leaf] = forest.thresholds()
    nodes["missing_right"][~is_leaf] = True if forest.missing_right is None else forest.missing_right
    return nodes


@shared
def sends_right(node: np.void, value: float) -> bool:
    """Return whether a raw node sends a value, which may be NaN, to its right child."""
    return (value > node["threshold"]) | ((value != value) & (node["missing_right"] != 0))


@shared
def first_leaf(tree_starts: np.ndarray, tree: int) -> int:
    """Return the number of leaves before a tree, given that each tree has one more leaf than it has splits."""
    return (tree_starts[tree] + tree) // 2


def outputs_at_once(n_outputs: int) -> int:
    """Return how many votes of a leaf a GPU thread sums in its registers. For more, it walks the trees again."""
    walks = -(-n_outputs // _MOST_OUTPUTS)
    return 1 if n_outputs == 1 else -(-n_outputs // (walks * _OUTPUTS_A_LOAD)) * _OUTPUTS_A_LOAD


def leaf_table(forest: Forest) -> np.ndarray:
    """Return each leaf's votes for a GPU, padded to whole walks. It is a dummy where the nodes hold the votes."""
    if forest.n_outputs == 1:
        return np.zeros((1, _OUTPUTS_A_LOAD), np.uint16)
    return np.pad(forest.leaf_votes, ((0, 0), (0, -forest.n_outputs % outputs_at_once(forest.n_outputs))))


def empty_votes(forest: Forest, n_rows: int, xp: Any = np) -> Any:
    """Return int32 zeros in the shape of the votes for `n_rows` rows. `xp` is NumPy or CuPy."""
    return xp.zeros((n_rows, *forest.leaf_votes.shape[1:]), np.int32)


def plan_stages(tree_sizes: np.ndarray, capacity: int) -> np.ndarray:
    """Divide the trees into stages: runs of at most `capacity` nodes, which fit in shared memory together.

    Return the first tree of each stage, followed by the number of trees. A stage's length is a multiple of
    `TREES_IN_FLIGHT` where it can be, since a GPU thread walks that many at once.
    """
    ends = np.cumsum(tree_sizes, dtype=np.int64)
    starts = [0]
    while (first := starts[-1]) < len(tree_sizes):
        count = int(np.searchsorted(ends, ends[first] - tree_sizes[first] + capacity, side="right")) - first
        if count > TREES_IN_FLIGHT and first + count < len(tree_sizes):
            count -= count % TREES_IN_FLIGHT
        starts.append(first + count)
    return np.array(starts, np.int32)
