"""Count votes on the CPU. Twin: `vote.cu`."""

from collections.abc import Sequence

import numpy as np

from tapwood.forest.binning import NOT_FINITE, bin_rows, read_only
from tapwood.forest.ensemble import Forest
from tapwood.forest.layout import LINK_SHIFT, WIDE, PackedForest, pack
from tapwood.jit import kernel, shared
from tapwood.threads import ordered_map

_ROWS_PER_JOB = 4096
_FEATURE_SHIFT = np.uint64(WIDE.feature_shift)
_FIRST_LEAF = np.uint64(WIDE.leaf_feature << WIDE.feature_shift)


class CpuVoter:
    def __init__(self, forests: Sequence[Forest], threads: int) -> None:
        self._forests = [pack(forest, WIDE) for forest in forests]
        self._threads = threads

    def votes(self, tables: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = [np.zeros(len(table), np.int32) for table in tables]
        jobs = [
            (forest, table[start : start + _ROWS_PER_JOB], votes[start : start + _ROWS_PER_JOB])
            for forest, table, votes in zip(self._forests, tables, results, strict=True)
            for start in range(0, len(table), _ROWS_PER_JOB)
        ]
        list(ordered_map(lambda job: _vote(*job), jobs, min(self._threads, len(jobs))))
        return results


def _vote(forest: PackedForest, table: np.ndarray, votes: np.ndarray) -> None:
    bins = np.empty(table.shape, np.uint8)
    if not bin_rows(read_only(table), forest.search_trees, bins):
        raise ValueError(NOT_FINITE)
    reached, walking = np.empty(len(table), np.uint64), np.empty(len(table), np.uint32)
    _add_votes(forest.nodes, forest.tree_starts, bins, reached, walking, votes)


@kernel
def _add_votes(
    nodes: np.ndarray,
    tree_starts: np.ndarray,
    bins: np.ndarray,
    reached: np.ndarray,
    walking: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Move all rows down one tree together, a level a pass, dropping those that reach a leaf.

    A row's walk is a chain of dependent loads and unpredictable branches. A pass has neither.
    """
    for index in range(len(tree_starts) - 1):
        tree = nodes[tree_starts[index] :]
        for row in range(len(bins)):
            reached[row], walking[row] = tree[0], row
        n_walking = len(bins) if tree[0] < _FIRST_LEAF else 0
        while n_walking:
            n_walking = _descend(tree, bins, reached, walking, n_walking)
        for row in range(len(bins)):
            votes[row] += np.int32(_link(reached[row]))


@shared
def _descend(tree: np.ndarray, bins: np.ndarray, reached: np.ndarray, walking: np.ndarray, n_walking: int) -> int:
    kept = 0
    for index in range(n_walking):
        row = walking[index]
        node = reached[row]
        node = tree[_link(node + bins[row, node >> _FEATURE_SHIFT])]
        reached[row] = node
        walking[np.uint64(kept)] = row
        kept += node < _FIRST_LEAF
    return kept


@shared
def _link(node: np.uint64) -> np.uint32:
    return np.uint32(node >> np.uint64(LINK_SHIFT))
