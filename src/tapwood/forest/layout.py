"""The packed nodes that the voting kernels walk, derived from the stored forest.

From the top, a node holds a feature, a link and a byte. A split's link is its left child's place in its tree, and
its byte is 255 less its cut. Adding a row's bin to the node therefore carries into the link exactly when the bin
exceeds the cut: one addition compares and steps to the right child. A leaf's feature is all ones, and its link is
its vote.
"""

from typing import NamedTuple

import numpy as np

from tapwood.forest.binning import Cuts
from tapwood.forest.ensemble import LEAF, MAX_CUTS, Forest

LINK_SHIFT = 8
NARROW_LINK_BITS = 16
WIDE_LINK_BITS = 32
TREES_IN_FLIGHT = 3  # a walk is a chain of dependent loads, so a GPU thread interleaves several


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
    is_leaf = forest.node_features == LEAF
    nodes = forest.node_features.astype(form.dtype) << form.feature_shift  # LEAF wraps round to all ones
    nodes[is_leaf] |= forest.leaf_votes.astype(form.dtype) << LINK_SHIFT
    nodes[~is_leaf] |= forest.left_children().astype(form.dtype) << LINK_SHIFT | (MAX_CUTS - forest.split_cuts)
    return PackedForest(nodes, forest.tree_starts(), Cuts(forest.cut_counts, forest.cuts).search_trees())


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
