"""Count votes on the CPU. Twin: `vote.cu`.

One row's walk is a chain of dependent loads and unpredictable branches. So eight rows walk a tree together, in
registers and without a branch, and a row that has reached a leaf steps on the spot until the others have too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapwood.forest.binning import NOT_FINITE, bin_rows, read_only
from tapwood.forest.ensemble import LEAF, Forest
from tapwood.forest.layout import LINK_SHIFT, WIDE, pack
from tapwood.runtime.jit import kernel, shared
from tapwood.runtime.threads import ordered_map

_ROWS_PER_JOB = 4096
_TILE_ROWS = 8
_FEATURE_SHIFT = np.uint64(WIDE.feature_shift)

_Four = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


class _LoopingForest(NamedTuple):
    nodes: np.ndarray
    """Wide nodes, except that a leaf holds only a link to itself. Its lowest byte is 0, which a split's never is."""
    node_votes: np.ndarray
    tree_starts: np.ndarray
    search_trees: np.ndarray


class CpuVoter:
    def __init__(self, forests: Sequence[Forest], threads: int) -> None:
        self._forests = [_loop_leaves(forest) for forest in forests]
        self._threads = threads

    def votes(self, tables: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = [np.empty(len(table), np.int32) for table in tables]
        jobs = [
            (forest, table[start : start + _ROWS_PER_JOB], votes[start : start + _ROWS_PER_JOB])
            for forest, table, votes in zip(self._forests, tables, results, strict=True)
            for start in range(0, len(table), _ROWS_PER_JOB)
        ]
        threads = min(self._threads, sum(len(table) for table in tables) // _ROWS_PER_JOB + 1)
        list(ordered_map(lambda job: _vote(*job), jobs, threads))
        return results


def _loop_leaves(forest: Forest) -> _LoopingForest:
    nodes, tree_starts, search_trees = pack(forest, WIDE)
    leaves = np.flatnonzero(forest.node_features == LEAF)
    nodes[leaves] = (leaves - np.repeat(tree_starts[:-1], forest.tree_sizes // 2 + 1)) << LINK_SHIFT
    node_votes = np.zeros(len(nodes), np.uint16)
    node_votes[leaves] = forest.leaf_votes
    return _LoopingForest(nodes, node_votes, tree_starts, search_trees)


def _vote(forest: _LoopingForest, table: np.ndarray, votes: np.ndarray) -> None:
    n_rows, n_features = table.shape
    n_tiles = -(-n_rows // _TILE_ROWS)
    bins = np.zeros((n_tiles * _TILE_ROWS, n_features), np.uint8)
    if not bin_rows(read_only(table), forest.search_trees, bins[:n_rows]):
        raise ValueError(NOT_FINITE)
    tiles = bins.reshape(n_tiles, _TILE_ROWS, n_features).transpose(0, 2, 1).copy().reshape(n_tiles, -1)
    totals = np.zeros((n_tiles, _TILE_ROWS), np.int32)
    _add_votes(forest, tiles, totals)
    votes[:] = totals.reshape(-1)[:n_rows]


@kernel
def _add_votes(forest: _LoopingForest, tiles: np.ndarray, totals: np.ndarray) -> None:
    """A tile holds its rows' bins feature by feature. The trees are the outer loop, so that each stays in cache."""
    for start in forest.tree_starts[:-1]:
        tree, node_votes = forest.nodes[start:], forest.node_votes[start:]
        for index in range(len(tiles)):
            tile = tiles[index]
            front = back = (tree[0], tree[0], tree[0], tree[0])
            while np.uint8(_union(front) | _union(back)):
                front, back = _step_four(tree, tile, front, 0), _step_four(tree, tile, back, 4)
            for row, leaf in enumerate(front + back):
                totals[index, row] += node_votes[_link(leaf)]


@shared
def _union(nodes: _Four) -> np.uint64:
    return nodes[0] | nodes[1] | nodes[2] | nodes[3]


@shared
def _step_four(tree: np.ndarray, tile: np.ndarray, nodes: _Four, row: int) -> _Four:
    return (
        _step(tree, tile, nodes[0], row),
        _step(tree, tile, nodes[1], row + 1),
        _step(tree, tile, nodes[2], row + 2),
        _step(tree, tile, nodes[3], row + 3),
    )


@shared
def _step(tree: np.ndarray, tile: np.ndarray, node: np.uint64, row: int) -> np.uint64:
    return tree[_link(node + tile[(node >> _FEATURE_SHIFT) * np.uint64(_TILE_ROWS) + np.uint64(row)])]


@shared
def _link(node: np.uint64) -> np.uint32:
    return np.uint32(node >> np.uint64(LINK_SHIFT))
