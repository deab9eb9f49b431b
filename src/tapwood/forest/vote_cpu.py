"""Count votes on the CPU. Twin: `vote.cu`.

One row's walk is a chain of dependent loads and unpredictable branches. So eight rows walk a tree together, in
registers and without a branch, and a row that has reached a leaf steps on the spot until the others have too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapwood.forest.binning import bin_rows
from tapwood.forest.ensemble import LEAF, Forest
from tapwood.forest.layout import (
    HAS_INFINITY,
    HAS_NAN,
    LINK_SHIFT,
    WIDE,
    empty_votes,
    first_leaf,
    pack,
    raw_nodes,
    sends_right,
)
from tapwood.forest.tables import read_only
from tapwood.runtime.jit import kernel, shared, unsigned
from tapwood.runtime.threads import ordered_map

_ROWS_PER_JOB = 4096
"""The number of rows that a thread scores at a time."""
_TILE_ROWS = 8
"""The number of rows that walk a tree together. `_add_votes` is written for exactly eight."""
_FEATURE_SHIFT = np.uint64(WIDE.feature_shift)

_Four = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


class _LoopingForest(NamedTuple):
    """A packed forest whose leaves link to themselves, so that a row can go on stepping after it has reached one."""

    nodes: np.ndarray
    """The `WIDE` nodes, except that a leaf holds only a link to itself. Its lowest byte is 0, and no split's is."""
    leaf_links: np.ndarray
    """For each node that is a leaf, its entry of `Forest.leaf_links`. A split has 0."""
    leaves: np.ndarray
    tree_starts: np.ndarray
    search_trees: np.ndarray

    def vote(self, table: np.ndarray, votes: np.ndarray) -> int:
        """Write the table's votes into `votes`, and return 0. If a value is not finite, only return `HAS_NAN`."""
        n_rows, n_features = table.shape
        n_tiles = -(-n_rows // _TILE_ROWS)
        bins = np.zeros((n_tiles * _TILE_ROWS, n_features), np.uint8)
        if not bin_rows(read_only(table), self.search_trees, bins[:n_rows]):
            return HAS_NAN
        tiles = bins.reshape(n_tiles, _TILE_ROWS, n_features).transpose(0, 2, 1).copy().reshape(n_tiles, -1)
        totals = np.zeros((n_tiles * _TILE_ROWS, votes.shape[1]), np.int32)
        _add_votes(self, tiles, totals)
        votes[:] = totals[:n_rows]
        return 0


class _RawForest(NamedTuple):
    """A forest of raw nodes, which are compared with values rather than with bins."""

    nodes: np.ndarray
    leaves: np.ndarray
    tree_starts: np.ndarray

    def vote(self, table: np.ndarray, votes: np.ndarray) -> int:
        """Add the table's votes to `votes`, and return its flaws: the bits `HAS_NAN` and `HAS_INFINITY`."""
        _add_raw_votes(self, read_only(table), votes)
        return HAS_NAN * bool(np.isnan(table).any()) | HAS_INFINITY * bool(np.isinf(table).any())


class CpuVoter:
    def __init__(self, forests: Sequence[Forest], threads: int, is_raw: bool) -> None:
        self._forests, self._threads = forests, threads
        self._packed = [(_raw if is_raw else _loop_leaves)(forest) for forest in forests]

    def votes(self, tables: Sequence[np.ndarray]) -> tuple[list[np.ndarray], set[int]]:
        """Return each forest's votes for its table, and the set of flaws that the jobs reported."""
        results = [empty_votes(forest, len(table)) for forest, table in zip(self._forests, tables, strict=True)]
        jobs = [
            (forest, table[start : start + _ROWS_PER_JOB], _as_rows(votes[start : start + _ROWS_PER_JOB]))
            for forest, table, votes in zip(self._packed, tables, results, strict=True)
            for start in range(0, len(table), _ROWS_PER_JOB)
        ]
        threads = min(self._threads, sum(len(table) for table in tables) // _ROWS_PER_JOB + 1)
        return results, set(ordered_map(lambda job: job[0].vote(*job[1:]), jobs, threads))


def _as_rows(votes: np.ndarray) -> np.ndarray:
    return votes.reshape(len(votes), -1)


def _raw(forest: Forest) -> _RawForest:
    leaves = read_only(_as_rows(forest.leaf_votes))
    return _RawForest(raw_nodes(forest), leaves, forest.tree_starts())


def _loop_leaves(forest: Forest) -> _LoopingForest:
    nodes, tree_starts, search_trees = pack(forest, WIDE)
    leaves = np.flatnonzero(forest.node_features == LEAF)
    nodes[leaves] = (leaves - np.repeat(tree_starts[:-1], forest.tree_sizes // 2 + 1)) << LINK_SHIFT
    links = np.zeros(len(nodes), np.uint32)
    links[leaves] = forest.leaf_links()
    return _LoopingForest(nodes, links, read_only(_as_rows(forest.leaf_votes)), tree_starts, search_trees)


@kernel
def _add_votes(forest: _LoopingForest, tiles: np.ndarray, totals: np.ndarray) -> None:
    """Add every tree's votes to `totals`, of shape (rows, outputs).

    A tile holds the bins of `_TILE_ROWS` rows, feature by feature. The trees are the outer loop, so that each stays in
    cache.
    """
    for number, start in enumerate(forest.tree_starts[:-1]):
        tree, links = forest.nodes[start:], forest.leaf_links[start:]
        leaves = forest.leaves[first_leaf(forest.tree_starts, number) :]
        for index in range(len(tiles)):
            tile = tiles[index]
            front = back = (tree[0], tree[0], tree[0], tree[0])
            while np.uint8(_union(front) | _union(back)):
                front, back = _step_four(tree, tile, front, 0), _step_four(tree, tile, back, 4)
            for row, leaf in enumerate(front + back):
                _add_leaf(leaves, links[_link(leaf)], totals, unsigned(index * _TILE_ROWS + row))


@kernel
def _add_raw_votes(forest: _RawForest, table: np.ndarray, totals: np.ndarray) -> None:
    for number, start in enumerate(forest.tree_starts[:-1]):
        tree, leaves = forest.nodes[start:], forest.leaves[first_leaf(forest.tree_starts, number) :]
        for row in range(len(table)):
            node = tree[0]
            while node["feature"] != LEAF:
                node = tree[unsigned(node["link"] + sends_right(node, table[row, unsigned(node["feature"])]))]
            _add_leaf(leaves, node["link"], totals, row)


@shared
def _add_leaf(leaves: np.ndarray, link: int, totals: np.ndarray, row: int) -> None:
    if totals.shape[1] == 1:
        totals[row, 0] += link
        return
    for output in range(totals.shape[1]):
        totals[row, output] += leaves[unsigned(link), output]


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
    """Return the node to which one row of a tile moves from `node`. `layout.py` explains the addition."""
    return tree[_link(node + tile[(node >> _FEATURE_SHIFT) * np.uint64(_TILE_ROWS) + np.uint64(row)])]


@shared
def _link(node: np.uint64) -> np.uint32:
    return np.uint32(node >> np.uint64(LINK_SHIFT))
